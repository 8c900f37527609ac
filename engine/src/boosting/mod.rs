//! Gradient boosting on soft targets, and the one place that calls the tree crate.
//!
//! The crate finds each tree's splits. The loop is ours, because the crate's own cannot be stopped, and
//! grows a tree for each class in each round. Here all classes share a tree, whose leaves are vectors.

mod examples;
mod trees;

use rand::Rng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use sequoia_boost::data::{GHistIndex, HistCuts};
use sequoia_boost::tree::builder::HistTreeBuilder;
use sequoia_boost::tree::sampler::ColumnSampler;
use sequoia_boost::{DMatrix, GradPair, RegTree, TrainingParams};

use crate::stats::{levels, quantile, sorted};
use crate::{Error, Job, Result};
pub(crate) use examples::{Examples, to_answer};
pub(crate) use trees::Trees;
use trees::{Split, Tree};

/// The crate adds gradients in an order that depends on the number of threads. Multiples of this add up
/// exactly, so the order cannot matter.
const GRAIN: f32 = 1.0 / (1 << 20) as f32;
/// Shrinks the leaves that have few rows.
const RIDGE: f64 = 1.0;
/// In logits. Newton's step overshoots for a class that is nearly absent.
const MAX_STEP: f64 = 4.0;

#[derive(Clone, Copy)]
pub(crate) struct Boosting {
    pub rounds: usize,
    pub depth: usize,
    pub bins: usize,
    pub learning_rate: f64,
    /// The share of the columns that each split may choose from.
    pub column_share: f64,
}

struct Bins {
    lower_edges: Vec<f64>,
    /// The median, if no row was missing and so the trees cannot learn where such a row belongs.
    stand_in: Option<f64>,
}

impl Boosting {
    /// What [`Self::run`] allocates.
    pub fn bytes(self, rows: usize, columns: usize, outputs: usize) -> usize {
        let (cells, leaves) = (rows * columns * 16, 1 << self.depth);
        let histograms = columns * (self.bins + 2) * 16 * leaves;
        let trees = self.rounds * leaves * (size_of::<Split>() + outputs * size_of::<f32>());
        cells + histograms + trees + rows * (3 * outputs + 4) * size_of::<f64>()
    }

    /// Also returns how much each column's splits gained. The work is `share` of the job's.
    pub fn run(
        self,
        examples: &Examples,
        rng: &mut ChaCha8Rng,
        (job, share): (&Job, f64),
    ) -> Result<(Trees, Vec<f64>)> {
        let (width, outputs) = (examples.width, examples.outputs);
        let (bins, index) = self.bin(examples)?;
        let params = TrainingParams { max_depth: self.depth, lambda: RIDGE, ..Default::default() };
        let builder = HistTreeBuilder::new(&params);
        let all_rows: Vec<_> = (0..examples.len() as u32).collect();
        let mut sampler =
            ColumnSampler::new((0..width as u32).collect(), 1.0, self.column_share, rng.random());

        let mut model = Trees { base: examples.constant_scores(), trees: Vec::new() };
        let mut scores =
            model.base.iter().map(|&score| f64::from(score)).collect::<Vec<_>>().repeat(examples.len());
        let (mut answers, mut gains) = (scores.clone(), vec![0.0; width]);
        for _ in 0..self.rounds {
            answers.copy_from_slice(&scores);
            answers.par_chunks_mut(outputs).with_min_len(1024).for_each(to_answer);
            let gradients = projected_gradients(examples, &answers, rng);
            let grown = builder.build(&index, &gradients, &all_rows, &mut sampler);
            for node in grown.nodes().iter().filter(|node| !node.is_leaf()) {
                gains[node.split_feature as usize] += f64::from(node.split_gain);
            }
            let mut tree = Tree { splits: self.splits(&grown, &bins), leaves: Vec::new() };
            let reached: Vec<_> =
                examples.cells.par_chunks(width).with_min_len(1024).map(|row| tree.leaf(row)).collect();
            tree.leaves = self.leaves(examples, &answers, &reached);
            for (scores, leaf) in scores.chunks_mut(outputs).zip(reached) {
                scores
                    .iter_mut()
                    .zip(&tree.leaves[leaf * outputs..])
                    .for_each(|(sum, &x)| *sum += f64::from(x));
            }
            model.trees.push(tree);
            job.advance(share / self.rounds as f64)?;
        }
        Ok((model, gains))
    }

    /// Each column's bins, and the rows by bin. The crate sees only the bins' numbers, since
    /// its f32 would merge close values and overflow on large ones.
    fn bin(self, examples: &Examples) -> Result<(Vec<Bins>, GHistIndex)> {
        let bins_of = |column: usize| {
            let values = sorted(&examples.column(column));
            let steps = 0..if values.is_empty() { 0 } else { self.bins };
            let mut edges: Vec<_> = steps.map(|step| quantile(&values, step, self.bins - 1)).collect();
            // A rare lowest value gets a bin of its own, as the highest does.
            edges.extend(values.iter().find(|&&x| x > values[0]));
            let mut edges = levels(&edges);
            edges.iter_mut().take(1).for_each(|lowest| *lowest = f64::MIN);
            Bins {
                lower_edges: edges,
                stand_in: (values.len() == examples.len()).then(|| quantile(&values, 1, 2)),
            }
        };
        let columns: Vec<_> = (0..examples.width).into_par_iter().map(bins_of).collect();
        let bin = |(&x, bins): (&f64, &Bins)| match x.is_nan() {
            true => f32::NAN,
            false => bins.lower_edges.partition_point(|&edge| edge <= x) as f32 - 1.0,
        };
        let bins: Vec<_> = examples.cells.iter().zip(columns.iter().cycle()).map(bin).collect();
        let matrix = DMatrix::from_dense(&bins, examples.len(), examples.width)
            .map_err(|error| Error::Input(format!("cannot grow trees: {error}")))?;
        drop(bins);
        Ok((columns, GHistIndex::from_dmatrix(&matrix, HistCuts::from_dmatrix(&matrix, self.bins + 1))))
    }

    /// The crate's tree as a complete one. Below an early leaf every row goes left.
    fn splits(self, grown: &RegTree, bins: &[Bins]) -> Vec<Split> {
        let mut splits =
            vec![Split { column: 0, threshold: f64::MAX, missing_right: false }; (1 << self.depth) - 1];
        let mut waiting = vec![(grown.node(0), 0)];
        while let Some((node, at)) = waiting.pop() {
            if !node.is_leaf() {
                let (column, bins) = (node.split_feature, &bins[node.split_feature as usize]);
                let threshold = bins.lower_edges[node.split_cond as usize];
                let missing_right = bins.stand_in.map_or(!node.default_left, |median| median >= threshold);
                splits[at] = Split { column, threshold, missing_right };
                waiting.push((grown.node(node.left as usize), 2 * at + 1));
                waiting.push((grown.node(node.right as usize), 2 * at + 2));
            }
        }
        splits
    }

    /// A Newton step for each leaf and output.
    fn leaves(self, examples: &Examples, answers: &[f64], reached: &[usize]) -> Vec<f32> {
        let outputs = examples.outputs;
        let mut sums = vec![(0.0, RIDGE); outputs << self.depth];
        for ((leaf, answers), targets) in reached.iter().zip(answers.chunks(outputs)).zip(examples.targets())
        {
            for ((sum, &answer), target) in sums[leaf * outputs..].iter_mut().zip(answers).zip(targets) {
                *sum = (sum.0 + target - answer, sum.1 + curvature(answer, outputs));
            }
        }
        let limit = if outputs == 1 { f64::INFINITY } else { MAX_STEP };
        let step =
            |(pull, weight): (f64, f64)| (self.learning_rate * (pull / weight).clamp(-limit, limit)) as f32;
        sums.into_iter().map(step).collect()
    }
}

/// The loss's second derivative. All classes step at once, so each takes less than its own best step.
fn curvature(answer: f64, outputs: usize) -> f64 {
    if outputs == 1 { 1.0 } else { answer * (1.0 - answer) * outputs as f64 / (outputs - 1) as f64 }
}

/// The crate splits on one gradient for each row, so each round takes the classes' in a new random mix.
fn projected_gradients(examples: &Examples, answers: &[f64], rng: &mut ChaCha8Rng) -> Vec<GradPair> {
    let outputs = examples.outputs;
    let mut signs: Vec<_> = (0..outputs).map(|at| if at % 2 == 0 { 1.0 } else { -1.0 }).collect();
    signs.shuffle(rng);
    let exact = |x: f64| ((x as f32 / GRAIN) as i32) as f32 * GRAIN;
    let project = |(answers, targets): (&[f64], &[f64])| {
        let slope =
            answers.iter().zip(targets).zip(&signs).map(|((answer, target), sign)| sign * (answer - target));
        GradPair::new(
            exact(slope.sum()),
            exact(answers.iter().map(|&answer| curvature(answer, outputs)).sum()),
        )
    };
    answers.chunks(outputs).zip(examples.targets()).map(project).collect()
}
