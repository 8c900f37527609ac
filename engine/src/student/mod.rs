//! A small model that imitates a teacher.

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Student {}

impl Student {
    pub fn answer(&self, _: &[Vec<f64>], _: usize) -> Vec<f64> {
        match *self {}
    }

    pub fn bytes(&self) -> usize {
        match *self {}
    }

    pub fn is_sound(&self, _: usize, _: usize) -> bool {
        match *self {}
    }
}
