//! A regressor's statistics, worked out where its logits are: a GPU would take longer to send back
//! thousands of buckets for each row and member than to compute them. `bars` is the same in f64.

use candle_core::{D, DType, Device, Tensor};

use super::bars::{Bars, Rebinning};
use super::member::check_finite;
use crate::Result;

/// Running sums are two small matrix products: within runs of this many buckets, and across the runs.
const RUN: usize = 64;

/// Sums over members for one block of rows.
pub(super) struct Decoder<'a> {
    bars: Bars<'a>,
    levels: &'a [Option<f64>],
    members: usize,
    /// `[rows]`
    means: Option<Tensor>,
    /// `[rows, buckets - 1]`: the mass below each inner common border. Only quantiles need it.
    below: Option<Tensor>,
}

fn add_to(sum: &mut Option<Tensor>, term: Tensor) -> Result<()> {
    *sum = Some(sum.take().map_or(Ok(term.clone()), |sum| sum + term)?);
    Ok(())
}

impl<'a> Decoder<'a> {
    pub fn new(bars: Bars<'a>, levels: &'a [Option<f64>]) -> Self {
        Self { bars, levels, members: 0, means: None, below: None }
    }

    /// `logits` are `[members, rows, buckets]`, after the temperature.
    pub fn add(&mut self, logits: &Tensor, members: &[&Rebinning]) -> Result<()> {
        let (buckets, device) = (logits.dim(2)?, logits.device());
        let (mut broken, mut centres) = (Vec::new(), Vec::new());
        for member in members {
            broken.extend(
                (0..buckets).map(|at| if member.usable.contains(&at) { 0.0 } else { f32::NEG_INFINITY }),
            );
            centres.extend(member.centres(self.bars).into_iter().map(|centre| centre as f32));
        }
        let broken = Tensor::from_vec(broken, (members.len(), 1, buckets), device)?;
        let masses = candle_nn::ops::softmax_last_dim(&logits.broadcast_add(&broken)?)?;
        let centres = Tensor::from_vec(centres, (members.len(), buckets, 1), device)?;
        add_to(&mut self.means, masses.matmul(&centres)?.squeeze(2)?.sum(0)?)?;
        self.members += members.len();

        if self.levels.iter().any(Option::is_some) {
            let before = sums_before(&masses.flatten_to(1)?)?.reshape(masses.shape())?;
            for (index, member) in members.iter().enumerate() {
                let cut = Tensor::from_iter(member.cuts.iter().map(|&(bucket, _)| bucket as u32), device)?;
                let shares = Tensor::from_iter(member.cuts.iter().map(|&(_, share)| share as f32), device)?;
                let within = masses.get(index)?.index_select(&cut, 1)?.broadcast_mul(&shares)?;
                add_to(&mut self.below, (before.get(index)?.index_select(&cut, 1)? + within)?)?;
            }
        }
        Ok(())
    }

    /// For each row, the statistic at each level.
    pub fn finish(self) -> Result<Vec<Vec<f64>>> {
        let average = |sum: Option<Tensor>| sum.map(|sum| sum / self.members as f64).transpose();
        let Some(means) = average(self.means)? else { return Ok(Vec::new()) };
        let (means, below) = (means.to_vec1::<f32>()?, average(self.below)?);
        check_finite(means.iter())?;
        let statistic = |level: &Option<f64>| match (level, &below) {
            (&Some(level), Some(below)) => quantiles(self.bars, below, level),
            _ => Ok(means.iter().map(|&mean| mean.into()).collect()),
        };
        let columns = self.levels.iter().map(statistic).collect::<Result<Vec<_>>>()?;
        Ok((0..means.len()).map(|row| columns.iter().map(|column| column[row]).collect()).collect())
    }
}

/// The device finds each row's bucket, and the host the point within it.
fn quantiles(bars: Bars, below: &Tensor, level: f64) -> Result<Vec<f64>> {
    let inner = below.dim(1)?;
    let buckets = below.lt(level)?.to_dtype(DType::F32)?.sum_keepdim(1)?;
    let ends = Tensor::cat(&[&(&buckets - 1.0)?, &buckets], 1)?.clamp(0f32, (inner - 1) as f32)?;
    let found = Tensor::cat(&[&buckets, &below.gather(&ends.to_dtype(DType::U32)?, 1)?], 1)?;
    let quantile = |row: Vec<f32>| {
        let bucket = row[0] as usize;
        let low = if bucket == 0 { 0.0 } else { f64::from(row[1]) };
        let high = if bucket == inner { 1.0 } else { f64::from(row[2]) };
        bars.within(bucket, high - low, (level - low).max(0.0))
    };
    Ok(found.to_vec2()?.into_iter().map(quantile).collect())
}

/// For each number of `[rows, buckets]`, the sum of those before it in its row.
fn sums_before(x: &Tensor) -> Result<Tensor> {
    let (rows, buckets) = x.dims2()?;
    let runs = buckets.div_ceil(RUN);
    let padded = x.pad_with_zeros(1, 0, runs * RUN - buckets)?.reshape((rows * runs, RUN))?;
    let within = padded.matmul(&before(RUN, x.device())?)?;
    let across = padded.sum(D::Minus1)?.reshape((rows, runs))?.matmul(&before(runs, x.device())?)?;
    Ok(within.broadcast_add(&across.reshape(((), 1))?)?.reshape((rows, ()))?.narrow(1, 0, buckets)?)
}

/// Ones above the diagonal.
fn before(size: usize, device: &Device) -> Result<Tensor> {
    let ones = (0..size * size).map(|at| f32::from(at / size < at % size)).collect();
    Ok(Tensor::from_vec(ones, (size, size), device)?)
}
