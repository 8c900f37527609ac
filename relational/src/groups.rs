//! Sorts a child table by parent and time.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, make_comparator};
use arrow::compute::SortOptions;
use rayon::prelude::*;

use crate::Result;
use crate::database::{Database, Times, is_known};
use crate::keys::DANGLING;
use crate::time::Instant;

/// A child table's rows, by parent and then by time.
pub(crate) struct Groups {
    /// Where each parent's rows start, and where the last one's end.
    starts: Vec<u32>,
    pub rows: Vec<u32>,
    pub times: Vec<Instant>,
}

impl Groups {
    pub fn parents(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn of(&self, parent: usize) -> Range<usize> {
        self.starts[parent] as usize..self.starts[parent + 1] as usize
    }
}

impl Database<'_> {
    /// Sorts the rows of `child` that have a time and a row of `parent`.
    pub(crate) fn group(
        &mut self,
        child: usize,
        parent: usize,
        parents: &[u32],
        times: &Times,
    ) -> Result<Groups> {
        self.hold(20 * parents.len() + 8 * self.rows(parent))?;
        let time = |row: u32| times.as_ref().map_or(Instant::ALWAYS, |times| times[row as usize]);
        let counts =
            |&row: &u32| parents[row as usize] < DANGLING && (times.is_none() || is_known(time(row)));
        let counted =
            || (0..parents.len() as u32).filter(counts).map(|row| (parents[row as usize] as usize, row));

        let mut starts = vec![0; self.rows(parent) + 1];
        counted().for_each(|(parent, _)| starts[parent + 1] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let (mut next, mut rows) = (starts.clone(), vec![0; starts[starts.len() - 1] as usize]);
        for (parent, row) in counted() {
            rows[next[parent] as usize] = row;
            next[parent] += 1;
        }

        let mut ties = Vec::new();
        for name in self.schema.tables()[child].tie_breakers() {
            let column = self.column(child, name)?;
            if !column.data_type().is_null() {
                // With NULL last, a hidden date sorts as a missing one does.
                ties.push(make_comparator(column, column, SortOptions::default().nulls_last())?);
            }
        }
        let order = |&a: &u32, &b: &u32| {
            let mut ties = ties.iter().map(|compare| compare(a as usize, b as usize));
            time(a).cmp(&time(b)).then_with(|| ties.find(|order| order.is_ne()).unwrap_or(Ordering::Equal))
        };
        let mut rest = &mut rows[..];
        let each = starts.windows(2).filter_map(|ends| rest.split_off_mut(..(ends[1] - ends[0]) as usize));
        let each: Vec<_> = each.filter(|group| group.len() > 1).collect();
        each.into_par_iter().for_each(|group| group.par_sort_unstable_by(order));
        Ok(Groups { starts, times: rows.par_iter().map(|&row| time(row)).collect(), rows })
    }
}
