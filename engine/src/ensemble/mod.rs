//! The ensemble: members that each see the table differently, and the average of their answers.

pub(crate) mod bars;
mod decode;
#[cfg(test)]
mod gpu_tests;
pub(crate) mod member;
mod needs;
pub(crate) mod plan;
pub(crate) mod region;
pub(crate) mod saved;

use std::sync::Arc;

use candle_core::Tensor;
use rayon::prelude::*;

use crate::stats::{softmax, temper};
use crate::table::{Table, pick};
use crate::weights::Pretrained;
use crate::{Job, Result, memory};
use bars::Bars;
use decode::Decoder;
use member::{Member, Prepared, Readout};
use plan::MemberPlan;

pub(crate) struct Ensemble {
    pub pretrained: Arc<Pretrained>,
    pub members: Vec<Member>,
    /// Divides each member's logits, beside the recipe's own temperature.
    pub member_temperature: Option<f64>,
}

/// Batches of members run a few at a time, so that memory does not grow with their number. On a CPU a
/// batch is one member, which also spreads its own blocks over idle threads.
fn wave() -> usize {
    rayon::current_num_threads()
}

/// Neighbours that are alike, up to `most` at a time.
fn batches<T>(members: &[T], alike: impl Fn(&T, &T) -> bool, most: impl Fn(&T) -> usize) -> Vec<&[T]> {
    members.chunk_by(alike).flat_map(|alike| alike.chunks(most(&alike[0]))).collect()
}

impl Ensemble {
    pub fn fit(
        pretrained: Arc<Pretrained>,
        table: &Table,
        mut plans: Vec<MemberPlan>,
        int8: bool,
        job: &Job,
        share: f64,
    ) -> Result<Self> {
        let network = &pretrained.network;
        if network.on_gpu() {
            memory::check_device(&*network.backend, Self::gpu_bytes(&pretrained, &plans, int8))?;
        }
        let most = |plan: &MemberPlan| network.members_at_once(plan.rows.len());
        let batches = batches(&plans, |a, b| a.rows.len() == b.rows.len(), most);
        let sizes = Vec::from_iter(batches.iter().map(|batch| batch.len()));
        let (share, mut members) = (share / plans.len() as f64, Vec::new());
        for sizes in sizes.chunks(wave()) {
            let fit = |batch: Vec<MemberPlan>| {
                let prepared = batch.into_par_iter().map(|plan| Prepared::new(&pretrained, table, plan));
                Prepared::fit_each(prepared.collect(), &pretrained, int8, job, share)
            };
            let batches = Vec::from_iter(sizes.iter().map(|&size| Vec::from_iter(plans.drain(..size))));
            members
                .extend(batches.into_par_iter().map(fit).collect::<Result<Vec<_>>>()?.into_iter().flatten());
        }
        Ok(Self { pretrained, members, member_temperature: None })
    }

    /// For each of one block of rows: the probability of each class, or the statistics of the
    /// standardised target at `levels`.
    pub fn answers(
        &self,
        columns: &[&[f64]],
        levels: &[Option<f64>],
        temperature: f64,
        job: &Job,
    ) -> Result<Vec<Vec<f64>>> {
        if self.decodes_on_gpu() && temperature == 1.0 {
            return self.statistics_on_gpu(columns, levels, job);
        }
        let distributions = self.distributions(columns, job)?.into_iter();
        Ok(distributions.map(|masses| self.decode(masses, levels, temperature)).collect())
    }

    /// From one row's distribution to its answers.
    pub fn decode(&self, mut masses: Vec<f64>, levels: &[Option<f64>], temperature: f64) -> Vec<f64> {
        let bars = Bars(&self.pretrained.network.borders);
        if bars.0.is_empty() {
            temper(&mut masses, temperature);
            return masses;
        }
        if temperature != 1.0 {
            bars.temper(&mut masses, temperature);
        }
        bars.statistics(&masses, levels)
    }

    /// The members' average distribution for each of one block of rows.
    pub fn distributions(&self, columns: &[&[f64]], job: &Job) -> Result<Vec<Vec<f64>>> {
        let mut average = Average::default();
        let in_logs = self.pretrained.recipe.average_before_softmax;
        for batches in self.batches(columns).chunks(wave()) {
            let ask = |batch: &&[Member]| {
                let rows = (0..columns[0].len()).filter(|&row| batch[0].region.holds(columns, row));
                let rows = Vec::from_iter(rows);
                Ok((self.ask(batch, columns, &rows, job)?, rows))
            };
            for (answers, rows) in batches.par_iter().map(ask).collect::<Result<Vec<_>>>()? {
                answers.into_iter().for_each(|answer| average.add_at(&rows, answer, in_logs));
            }
        }
        Ok(average.finish(in_logs))
    }

    /// Each member's distributions for some of a block's rows.
    fn ask(
        &self,
        batch: &[Member],
        columns: &[&[f64]],
        rows: &[usize],
        job: &Job,
    ) -> Result<Vec<Vec<Vec<f64>>>> {
        let matrices = match rows.len() {
            0 => return Ok(Vec::new()),
            all if all == columns[0].len() => matrices(batch, columns),
            _ => {
                let own = Vec::from_iter(columns.iter().map(|column| pick(column, rows)));
                matrices(batch, &Vec::from_iter(own.iter().map(Vec::as_slice)))
            }
        };
        let logits = self.logits(batch, &matrices, job)?.to_vec3()?;
        batch.par_iter().zip(logits).map(|(member, logits)| member.read(&self.pretrained, logits)).collect()
    }

    /// Averaged logarithms, like a tuned temperature, need small masses more exactly than f32 sums give them,
    /// and the device's sums take every row from every member.
    fn decodes_on_gpu(&self) -> bool {
        let Pretrained { network, recipe, .. } = &*self.pretrained;
        let whole = || self.members.iter().all(|member| member.region.is_whole());
        network.on_gpu() && !network.borders.is_empty() && !recipe.average_before_softmax && whole()
    }

    fn statistics_on_gpu(
        &self,
        columns: &[&[f64]],
        levels: &[Option<f64>],
        job: &Job,
    ) -> Result<Vec<Vec<f64>>> {
        let Pretrained { network, recipe, .. } = &*self.pretrained;
        let mut matrices = matrices(&self.members, columns).into_iter();
        network.in_turn(|| {
            let mut decoder = Decoder::new(Bars(&network.borders), levels);
            for batch in self.batches(columns) {
                let own = &Vec::from_iter(matrices.by_ref().take(batch.len()));
                let rebinnings = batch.iter().filter_map(|member| match &member.readout {
                    Readout::Buckets(rebinning) => Some(rebinning),
                    Readout::Classes(_) => None,
                });
                decoder.add(
                    &(self.logits(batch, own, job)? / recipe.temperature)?,
                    &Vec::from_iter(rebinnings),
                )?;
            }
            decoder.finish()
        })
    }

    fn batches(&self, columns: &[&[f64]]) -> Vec<&[Member]> {
        let most = self.pretrained.network.members_at_once(columns[0].len());
        batches(&self.members, |a, b| a.rows.len() == b.rows.len() && a.region == b.region, |_| most)
    }

    fn logits(&self, batch: &[Member], matrices: &[Vec<Vec<f64>>], job: &Job) -> Result<Tensor> {
        let members = batch.iter().zip(matrices).map(|(member, matrix)| (&member.cache, &**matrix));
        let logits = self.pretrained.network.predict_each(&Vec::from_iter(members), job)?;
        Ok(self.member_temperature.map_or(Ok(logits.clone()), |temperature| logits / temperature)?)
    }
}

/// Each member's view of some rows.
fn matrices(members: &[Member], columns: &[&[f64]]) -> Vec<Vec<Vec<f64>>> {
    members.par_iter().map(|member| member.pipeline.apply(columns)).collect()
}

/// Adds members in their own order, whichever thread ran them, so that rounding is always the same.
#[derive(Default)]
pub(crate) struct Average {
    /// For each row: the sums, and how many members answered.
    rows: Vec<(Vec<f64>, usize)>,
}

impl Average {
    pub fn add(&mut self, answer: Vec<Vec<f64>>, in_logs: bool) {
        self.add_at(&Vec::from_iter(0..answer.len()), answer, in_logs);
    }

    fn add_at(&mut self, rows: &[usize], answer: Vec<Vec<f64>>, in_logs: bool) {
        for (&row, masses) in rows.iter().zip(answer) {
            self.rows.resize_with(self.rows.len().max(row + 1), || (vec![0.0; masses.len()], 0));
            let (sums, count) = &mut self.rows[row];
            for (sum, p) in sums.iter_mut().zip(masses) {
                *sum += if in_logs { p.max(f64::MIN_POSITIVE).ln() } else { p };
            }
            *count += 1;
        }
    }

    pub fn finish(self, in_logs: bool) -> Vec<Vec<f64>> {
        let average = |(mut sums, count): (Vec<f64>, usize)| {
            sums.iter_mut().for_each(|sum| *sum /= count as f64);
            if in_logs {
                softmax(&mut sums);
            }
            sums
        };
        self.rows.into_iter().map(average).collect()
    }
}
