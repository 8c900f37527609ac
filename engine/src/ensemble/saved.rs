//! A member as a saved model holds it.

use serde::{Deserialize, Serialize};

use super::member::{Member, Readout};
use crate::Result;
use crate::network::{Network, SavedCache};
use crate::preprocess::Pipeline;

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedMember {
    rows: Vec<usize>,
    pipeline: Pipeline,
    readout: Readout,
    pub cache: SavedCache,
}

impl SavedMember {
    pub fn new(member: &Member, network: &Network) -> Result<Self> {
        let Member { rows, pipeline, readout, cache } = member;
        let cache = network.export(cache)?;
        Ok(Self { rows: rows.clone(), pipeline: pipeline.clone(), readout: readout.clone(), cache })
    }

    pub fn open(self, network: &Network) -> Result<Member> {
        let Self { rows, pipeline, readout, cache } = self;
        Ok(Member { rows, pipeline, readout, cache: network.import(cache)? })
    }
}
