//! A fit in two steps, so that its memory can be granted or refused before the long part.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use crate::ensemble::Ensemble;
use crate::ensemble::plan::{self, MemberPlan};
use crate::error::refuse;
use crate::model::Labelling;
use crate::ops::Cpu;
use crate::preprocess::target::Standardizer;
use crate::stats::varies;
use crate::table::target::Target;
use crate::table::{self, Typed};
use crate::weights::Pretrained;
use crate::{Error, FitOptions, Job, Model, Result, Summary};

/// Smaller fits skip the look at the machine's free memory, which takes a moment.
const SMALL_FIT_BYTES: usize = 256 << 20;

/// A fit whose table is read and whose members are chosen. [`Self::run`] does the network's work.
pub struct Fit {
    pretrained: Arc<Pretrained>,
    typed: Typed,
    labelling: Labelling,
    plans: Vec<MemberPlan>,
    summary: Summary,
}

impl Fit {
    /// An upper bound on what [`Self::plan`] allocates for a table of this size.
    pub fn planning_bytes(rows: usize, columns: usize) -> usize {
        rows * (columns + 4 + 3 * rayon::current_num_threads().min(columns)) * size_of::<f64>()
    }

    /// Reads `batches`, which have `schema`, and loads the weights if this is their first use.
    pub fn plan(schema: &Schema, batches: &[RecordBatch], options: &FitOptions, job: &Job) -> Result<Self> {
        let selection = options.select(schema)?;
        let same_types = |batch: &RecordBatch| {
            let mut read = schema.fields().iter().enumerate().filter(|(column, _)| selection.reads(*column));
            read.all(|(at, field)| {
                batch.columns().get(at).is_some_and(|column| column.data_type() == field.data_type())
            })
        };
        if !batches.iter().all(same_types) {
            refuse!("the training batches differ in their columns' types; give them all one schema");
        }
        let field = schema.field(selection.target);
        let target = Target::read(field, &table::gather(schema, batches, selection.target)?, options)?;
        let cpu = Cpu::fastest(options.precision);
        let pretrained = options.weights.load(target.task(), cpu)?;
        let Pretrained { network, recipe, .. } = &*pretrained;

        let (rows, classes) = (target.values.len(), target.classes.as_ref().map_or(0, |c| c.names.len()));
        let (name, max_classes) = (field.name(), network.config.max_classes());
        if classes > max_classes {
            let numeric =
                target.classes.iter().flat_map(|c| &c.names).all(|label| label.trim().parse::<f64>().is_ok());
            let advice =
                if numeric { "for a numeric label use task => 'regression'" } else { "merge the rare ones" };
            refuse!(
                "the target '{name}' has {classes} classes and the weights allow {max_classes}; {advice}"
            );
        }
        let limit = options.max_context_rows.unwrap_or(pretrained.context_rows.max(classes));
        if limit < classes {
            refuse!("max_context_rows is {limit}, but each of the {classes} classes needs a row; raise it");
        }

        let mut typed = table::read((schema, batches), (options, &selection), &target, recipe.typing, job)?;
        let width = typed.table.columns.len();
        let context_rows = plan::context_rows(recipe, rows, classes, limit);
        let members = options.estimators.unwrap_or_else(|| plan::default_members(recipe, width));
        let members = if varies(&typed.table.labels) { members } else { 0 };
        let plans = plan::deal(recipe, &typed.table, classes, members, context_rows, options.seed);

        let mut notes = Vec::from_iter(target.note.clone());
        if let Some(classes) = &target.classes {
            notes.extend(classes.positive.map(|at| format!("the positive label is '{}'", classes.names[at])));
        }
        if rows < target.labelled.len() {
            notes.push(format!("rows left out for having no label: {}", target.labelled.len() - rows));
        }
        notes.append(&mut typed.notes);
        notes.extend(sampling_notes(&plans, rows, width));
        let summary = Summary {
            task: target.task(),
            rows,
            context_rows,
            features: typed.encoder.len(),
            classes: target.classes.as_ref().map(|_| classes),
            estimators: members,
            weights: options.weights.name().to_owned(),
            device: cpu.to_string(),
            notes,
        };
        let labelling = target.classes.map(Labelling::Classes).unwrap_or_else(|| {
            let scale = Standardizer::fit(&typed.table.labels);
            typed.table.labels = scale.apply(&typed.table.labels);
            Labelling::Numbers(scale)
        });
        Ok(Self { pretrained, typed, labelling, plans, summary })
    }

    /// What the model will be.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// As [`Model::feature_positions`] will give them.
    pub fn feature_positions(&self, schema: &Schema) -> Result<Vec<usize>> {
        self.typed.encoder.locate(schema)
    }

    /// The estimated peak of [`Self::run`], including the model that it leaves but not the weights.
    pub fn bytes(&self) -> usize {
        let table = self.summary.rows * (self.typed.table.columns.len() + 1) * size_of::<f64>();
        table + self.typed.encoder.bytes() + Ensemble::fit_bytes(&self.pretrained, &self.plans)
    }

    /// Runs the training rows through the network on rayon's current pool. It refuses at once if the
    /// machine has less than [`Self::bytes`] free.
    pub fn run(self, job: &Job) -> Result<Model> {
        let needed = self.bytes();
        if let Some(available) =
            (needed > SMALL_FIT_BYTES).then(free_memory).flatten().filter(|&free| free < needed)
        {
            return Err(Error::OutOfMemory { needed, available });
        }
        let Typed { encoder, table, reports, .. } = self.typed;
        let ensemble = Ensemble::fit(self.pretrained, &table, self.plans, job)?;
        Ok(Model { encoder, ensemble, labelling: self.labelling, summary: self.summary, columns: reports })
    }
}

fn sampling_notes(plans: &[MemberPlan], rows: usize, width: usize) -> Vec<String> {
    let Some(first) = plans.first() else {
        return vec!["the target has one value, which is always predicted".into()];
    };
    let mut notes = Vec::new();
    if first.rows.len() < rows {
        let taken = first.rows.len();
        notes.push(format!(
            "each member takes its own stratified sample of {taken} rows (see max_context_rows)"
        ));
    }
    if plans.iter().any(|plan| plan.features.len() < width) {
        let used: std::collections::HashSet<_> = plans.iter().flat_map(|plan| &plan.features).collect();
        notes.push(match width - used.len() {
            0 => "the members share out the features".into(),
            unused => format!("{unused} of {width} features go unused; raise estimators to cover them"),
        });
    }
    notes
}

/// What the machine, or its container, has left.
fn free_memory() -> Option<usize> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let contained =
        system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    Some(system.available_memory().min(contained) as usize).filter(|_| system.total_memory() > 0)
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Float64Array};

    use super::*;

    fn plan(rows: usize) -> Fit {
        let column = |step: f64| {
            Arc::new(Float64Array::from_iter_values((0..rows).map(|row| (row as f64 * step).sin())))
                as ArrayRef
        };
        let table =
            RecordBatch::try_from_iter([("a", column(1.0)), ("b", column(2.0)), ("y", column(3.0))]).unwrap();
        Fit::plan(&table.schema(), &[table], &FitOptions::new("y"), &Job::default()).unwrap()
    }

    #[test]
    fn a_fit_larger_than_the_machine_is_refused_before_any_work() {
        let (mut fit, job) = (plan(10), Job::default());
        // A million rows by a million features, which are never looked at.
        (fit.plans[0].rows, fit.plans[0].features) = (vec![0; 1 << 20], vec![0; 1 << 20]);
        assert!(
            matches!(fit.run(&job), Err(Error::OutOfMemory { needed, available }) if needed > available && available > 0)
        );
        assert_eq!(job.progress(), 0.0);
    }

    #[test]
    fn the_estimate_covers_the_model_without_being_far_above_it() {
        let fit = plan(1000);
        let on_one_thread =
            rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| fit.bytes());
        let kept = fit.run(&Job::default()).unwrap().bytes();
        assert!(kept < on_one_thread && on_one_thread < 3 * kept, "{on_one_thread} for {kept}");
    }
}
