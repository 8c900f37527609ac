//! The ensemble: members that each see the table differently, and the average of their answers.

pub(crate) mod bars;
pub(crate) mod member;
pub(crate) mod plan;
pub(crate) mod saved;

use std::sync::Arc;

use rayon::prelude::*;

use crate::preprocess::Pipeline;
use crate::stats::{softmax, temper};
use crate::table::Table;
use crate::weights::Pretrained;
use crate::{Job, Result};
use bars::Bars;
use member::{Member, Prepared};
use plan::MemberPlan;

pub(crate) struct Ensemble {
    pub pretrained: Arc<Pretrained>,
    pub members: Vec<Member>,
}

/// Members run a few at a time, so that memory does not grow with their number. Each also spreads
/// its own blocks over idle threads.
fn wave() -> usize {
    rayon::current_num_threads()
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
        let (share, mut members) = (share / plans.len() as f64, Vec::new());
        while !plans.is_empty() {
            let fit = |plan| Prepared::new(&pretrained, table, plan).fit(&pretrained, int8, job, share);
            members.extend(plans.par_drain(..wave().min(plans.len())).map(fit).collect::<Result<Vec<_>>>()?);
        }
        Ok(Self { pretrained, members })
    }

    /// The peak of [`Self::fit`], with what it keeps.
    pub fn fit_bytes(pretrained: &Pretrained, plans: &[MemberPlan], int8: bool) -> usize {
        let Pretrained { network, recipe, .. } = pretrained;
        let (mut kept, mut working, mut per_thread) = (0, 0, 0);
        for plan in plans {
            let rows = plan.rows.len();
            let (columns, fitted) =
                Pipeline::estimate(recipe, &recipe.views[plan.view], rows, plan.features.len());
            kept += network.cache_bytes(rows, columns, plan.class_codes.len(), int8)
                + fitted
                + size_of_val(&*plan.rows)
                + 2 * size_of_val(&*network.borders);
            working = working.max(network.fit_bytes(rows, columns) + 3 * rows * columns * size_of::<f64>());
            per_thread = per_thread.max(network.thread_bytes(rows, columns));
        }
        kept + working * wave().min(plans.len()) + per_thread * rayon::current_num_threads()
    }

    /// What is held while one block of rows is predicted.
    pub fn block_bytes(&self, outputs: usize) -> usize {
        let network = &self.pretrained.network;
        let columns = self.members.iter().map(|member| member.pipeline.columns()).max().unwrap_or(0);
        let answers =
            network.block_rows() * outputs * size_of::<f64>() * (wave().min(self.members.len()) + 2);
        network.thread_bytes(0, columns) + answers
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
        for members in self.members.chunks(wave()) {
            let ask = |member: &Member| {
                member.distributions(&self.pretrained, &member.pipeline.apply(columns), job)
            };
            for answer in members.par_iter().map(ask).collect::<Result<Vec<_>>>()? {
                average.add(answer, in_logs);
            }
        }
        Ok(average.finish(in_logs))
    }
}

/// Adds members in their own order, whichever thread ran them, so that rounding is always the same.
#[derive(Default)]
pub(crate) struct Average {
    sums: Vec<Vec<f64>>,
    count: usize,
}

impl Average {
    pub fn add(&mut self, answer: Vec<Vec<f64>>, in_logs: bool) {
        self.sums.resize_with(answer.len(), || vec![0.0; answer[0].len()]);
        for (sum, p) in self.sums.iter_mut().flatten().zip(answer.into_iter().flatten()) {
            *sum += if in_logs { p.max(f64::MIN_POSITIVE).ln() } else { p };
        }
        self.count += 1;
    }

    pub fn finish(mut self, in_logs: bool) -> Vec<Vec<f64>> {
        self.sums.iter_mut().flatten().for_each(|sum| *sum /= self.count as f64);
        if in_logs {
            self.sums.iter_mut().for_each(|row| softmax(row));
        }
        self.sums
    }
}
