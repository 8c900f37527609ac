//! Asks a teacher about real and made-up rows.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::perturb::Perturber;
use crate::boosting::Examples;
use crate::ensemble::Ensemble;
use crate::predictor::{block, in_blocks};
use crate::table::Table;
use crate::{Job, Result};

/// Each block of rows has random numbers of its own, so threads cannot change them.
pub(super) const BLOCK_ROWS: usize = 192;

pub(super) struct Lesson<'a> {
    table: &'a Table,
    /// The columns that the student reads.
    sources: &'a [usize],
    perturber: Perturber<'a>,
}

impl<'a> Lesson<'a> {
    pub fn new(table: &'a Table, sources: &'a [usize]) -> Self {
        Self { table, sources, perturber: Perturber::new(table, sources) }
    }

    /// Runs `work` on blocks of `count` rows, given column by column: the table's `real` rows, and for the
    /// rest made-up ones. That is `share` of the job.
    pub fn for_rows<T: Send>(
        &self,
        (real, count): (&[usize], usize),
        rng: &mut ChaCha8Rng,
        (job, share): (&Job, f64),
        work: impl Fn(&[Vec<f64>]) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<T>> {
        let seed = rng.random();
        in_blocks(count, BLOCK_ROWS, |rows| {
            let mut rng = ChaCha8Rng::from_seed(seed);
            rng.set_stream(rows.start as u64);
            let real = &real[rows.start.min(real.len())..rows.end.min(real.len())];
            let mut columns = self.perturber.rows(rows.len() - real.len(), &mut rng);
            for (column, values) in columns.iter_mut().zip(&self.table.columns) {
                column.extend(real.iter().map(|&row| values[row]));
            }
            let done = work(&columns)?;
            job.advance(share * rows.len() as f64 / count as f64)?;
            Ok(done)
        })
    }

    /// What the student sees of one row.
    pub fn cells(&self, columns: &[Vec<f64>], row: usize) -> impl Iterator<Item = f64> {
        self.sources.iter().map(move |&source| columns[source][row])
    }

    /// The ensemble's answers for the rows of [`Self::for_rows`].
    pub fn examples(
        &self,
        (ensemble, temperature): (&Ensemble, f64),
        (real, count): (&[usize], usize),
        rng: &mut ChaCha8Rng,
        (job, share): (&Job, f64),
    ) -> Result<Examples> {
        let ask = |columns: &[Vec<f64>]| {
            let rows = 0..columns[0].len();
            let answers = ensemble.answers(&block(columns, rows.clone()), &[None], temperature, job)?;
            Ok(vec![(rows.flat_map(|row| self.cells(columns, row)).collect(), answers.concat())])
        };
        let (cells, answers): (Vec<Vec<_>>, Vec<_>) =
            self.for_rows((real, count), rng, (job, share), ask)?.into_iter().unzip();
        let (cells, answers) = (cells.concat(), answers.concat());
        Ok(Examples { width: self.sources.len(), outputs: answers.len() / count, cells, answers })
    }
}
