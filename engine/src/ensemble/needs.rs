//! How much memory an ensemble needs, known before it runs.

use super::plan::MemberPlan;
use super::{Ensemble, wave};
use crate::preprocess::Pipeline;
use crate::weights::Pretrained;

const F64: usize = size_of::<f64>();
/// What the host holds of a cell on its way to a GPU: its value in three stages, and the network's inputs.
const HOST_CELL_BYTES: usize = 8 * F64;

/// Upper bounds of a member's rows and columns, and of the bytes of its pipeline.
fn sizes(pretrained: &Pretrained, plan: &MemberPlan) -> (usize, usize, usize) {
    let (recipe, rows) = (&pretrained.recipe, plan.rows.len());
    let derived = plan.derivations.iter().map(|derivation| derivation.columns(plan.class_codes.len()));
    let inputs = plan.features.len() + derived.sum::<usize>();
    let (columns, fitted) = Pipeline::estimate(recipe, &recipe.views[plan.view], rows, inputs);
    (rows, columns, fitted)
}

impl Ensemble {
    /// The peak of [`Self::fit`] in the host's memory, with what it keeps there.
    pub fn fit_bytes(pretrained: &Pretrained, plans: &[MemberPlan], int8: bool) -> usize {
        let network = &pretrained.network;
        let (mut kept, mut working, mut per_thread) = (0, 0, 0);
        for plan in plans {
            let (rows, columns, fitted) = sizes(pretrained, plan);
            kept += fitted + size_of_val(&*plan.rows) + 2 * size_of_val(&*network.borders);
            if network.on_gpu() {
                working = working.max(network.members_at_once(rows) * rows * columns * HOST_CELL_BYTES);
            } else {
                kept += network.cache_bytes(rows, columns, plan.class_codes.len(), int8);
                working = working.max(network.fit_bytes(rows, columns) + 3 * rows * columns * F64);
                per_thread = per_thread.max(network.thread_bytes(rows, columns));
            }
        }
        kept + working * wave().min(plans.len()) + per_thread * rayon::current_num_threads()
    }

    /// The same on a GPU, which fits one batch at a time.
    pub(super) fn gpu_bytes(pretrained: &Pretrained, plans: &[MemberPlan], int8: bool) -> usize {
        let (network, mut kept, mut working) = (&pretrained.network, 0, 0);
        for plan in plans {
            let (rows, columns, _) = sizes(pretrained, plan);
            kept += network.cache_bytes(rows, columns, plan.class_codes.len(), int8);
            let together = network.members_at_once(rows).min(plans.len());
            working = working.max(network.gpu_fit_bytes(rows, columns, together));
        }
        kept + working
    }

    /// What the host holds while one block of rows is predicted.
    pub fn block_bytes(&self, outputs: usize) -> usize {
        let network = &self.pretrained.network;
        let columns = self.members.iter().map(|member| member.pipeline.columns()).max().unwrap_or(0);
        let answers = network.block_rows() * outputs * F64 * (wave().min(self.members.len()) + 2);
        match network.on_gpu() {
            false => network.thread_bytes(0, columns) + answers,
            true if self.decodes_on_gpu() => network.block_rows() * columns * HOST_CELL_BYTES,
            true => network.block_rows() * columns * HOST_CELL_BYTES + answers,
        }
    }
}
