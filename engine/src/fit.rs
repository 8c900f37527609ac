//! A fit in two steps, so that its memory can be granted or refused before the long part.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};

use crate::ensemble::Ensemble;
use crate::ensemble::plan::Request;
use crate::error::refuse;
use crate::learner::{Learner, Plan};
use crate::predictor::Core;
use crate::preprocess::derived::Derivation;
use crate::preprocess::target::Standardizer;
use crate::stats::spaced;
use crate::table::target::Target;
use crate::table::{self, Encoder, Reader, Split, Typed, pick};
use crate::training::{Labelling, Training, copy_rows};
use crate::validation::leaks;
use crate::weights::Pretrained;
use crate::{Attachment, ColumnReport, FitOptions, Job, Model, Result, Summary, Thinking, memory};

/// A fit whose table is read and whose members are chosen. [`Self::run`] does the network's work.
pub struct Fit {
    pub(crate) learner: Learner,
    pub(crate) training: Training,
    pub(crate) plan: Plan,
    /// For each of the learner's rows, its number among all that were given.
    pub(crate) origins: Vec<usize>,
    /// The learner's rows that the model keeps.
    kept: Vec<usize>,
    summary: Summary,
}

impl Fit {
    /// An upper bound on what [`Self::plan`] allocates for a table of this size.
    pub fn planning_bytes(rows: usize, columns: usize) -> usize {
        rows * (columns + 6 + 3 * rayon::current_num_threads().min(columns)) * size_of::<f64>()
            + crate::screening::bytes(rows, columns)
    }

    /// Reads `batches`, which have `schema`, and loads the weights if this is their first use. Columns
    /// that the options leave out may be of the type Null in all batches.
    pub fn plan(schema: &Schema, batches: &[RecordBatch], options: &FitOptions, job: &Job) -> Result<Self> {
        Self::plan_with(schema, batches, options, true, job)
    }

    /// Unless it is `aided`, the built-in model stays plain, as forecasts and effects want it.
    pub(crate) fn plan_with(
        schema: &Schema,
        batches: &[RecordBatch],
        options: &FitOptions,
        aided: bool,
        job: &Job,
    ) -> Result<Self> {
        let selection = options.select(schema)?;
        let reader = Reader { schema, batches, options, selection: &selection };
        reader.check_types()?;
        let field = schema.field(selection.target);
        let target = Target::read(field, &table::gather(schema, batches, selection.target)?, options)?;
        options.check_task(target.task())?;
        let pretrained = options.pretrained(target.task())?;
        let request = request(field, &target, options, &pretrained)?;

        let Typed { encoder, mut table, corpora, origins, mut reports, notes: typing_notes } =
            reader.read(&target, pretrained.recipe.typing, job)?;
        let split = Split::read(&reader, &origins)?;
        let mut notes = target.notes();
        notes.extend(typing_notes);
        if matches!(split, Split::Forward { .. }) {
            notes.extend(leaks::note(&table, &encoder, request.classes));
        }
        let (task, classes) = (target.task(), target.classes.as_ref().map(|_| request.classes));
        let labelling = target.classes.map(Labelling::Classes).unwrap_or_else(|| {
            let scale = Standardizer::fit(&table.labels);
            table.labels = scale.apply(&table.labels);
            Labelling::Numbers(scale)
        });
        let positive = labelling.classes().and_then(|classes| classes.positive);
        let FitOptions { int8_cache: int8, balance, tune, thinking, .. } = *options;
        let learner = Learner {
            aided: aided && pretrained.is_builtin(),
            pretrained,
            table,
            corpora,
            split,
            request,
            positive,
            int8,
            balance,
            tune,
            thinking,
            pinned: None,
        };

        let plan = learner.plan(learner.all_rows(), job)?;
        notes.extend_from_slice(&plan.notes);
        mark_unselected(&mut reports, &encoder, &plan);
        let mut kept: Vec<_> = plan.members.iter().flat_map(|member| member.rows.iter().copied()).collect();
        kept.sort_unstable();
        kept.dedup();
        if kept.is_empty() {
            kept = spaced(&plan.rows, request.row_limit);
        }
        let summary = Summary {
            task,
            rows: origins.len(),
            context_rows: plan.members.first().map_or(kept.len(), |member| member.rows.len()),
            features: encoder.len(),
            classes,
            estimators: plan.members.len(),
            weights: options.weights.name().to_owned(),
            device: learner.pretrained.network.backend.to_string(),
            notes,
        };
        let training = Training {
            encoder,
            target: field.name().clone(),
            labelling,
            columns: reports,
            rows: copy_rows(batches, pick(&origins, &kept))?,
            labels: pick(&learner.table.labels, &kept),
            attachment: None,
            typical_row: OnceLock::new(),
        };
        Ok(Self { learner, training, plan, origins, kept, summary })
    }

    /// Gives the model something to keep, and a note for its summary.
    pub fn attach(&mut self, attachment: Attachment, note: String) {
        self.training.attachment = Some(attachment);
        self.summary.notes.insert(0, note);
    }

    /// What the model will be.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// As [`Model::columns`] will give them.
    pub fn columns(&self) -> &[ColumnReport] {
        &self.training.columns
    }

    /// As [`Model::feature_positions`] will give them.
    pub fn feature_positions(&self, schema: &Schema) -> Result<Vec<usize>> {
        self.training.encoder.locate(schema)
    }

    /// The estimated peak of [`Self::run`], including the model that it leaves but not the weights.
    pub fn bytes(&self) -> usize {
        let Learner { pretrained, table, corpora, int8, thinking, .. } = &self.learner;
        let table = table.labels.len() * (table.columns.len() + 3) * size_of::<f64>();
        // With prose, each fold that is in use has a copy of the table with scores of its own.
        let copies = if corpora.0.is_empty() { 0 } else { 1 + thinking.map_or(0, Thinking::folds) };
        let members = match thinking {
            Some(level) => level.bytes(&self.learner, &self.plan),
            None => Ensemble::fit_bytes(pretrained, &self.plan.members, *int8),
        };
        (1 + copies) * table + corpora.bytes() + self.training.bytes() + members
    }

    /// Runs the training rows through the network on rayon's current pool. It refuses at once if the
    /// machine has less than [`Self::bytes`] free.
    pub fn run(mut self, job: &Job) -> Result<Model> {
        memory::check_free(self.bytes())?;
        let (mut predictor, notes) = self.learner.learn(self.plan, job, 1.0)?;
        if let Core::Ensemble(ensemble) = &mut predictor.core {
            for row in ensemble.members.iter_mut().flat_map(|member| &mut member.rows) {
                *row = self.kept.partition_point(|kept| kept < row);
            }
        }
        self.summary.notes.extend(notes);
        Ok(Model { training: Arc::new(self.training), predictor, summary: self.summary })
    }
}

fn mark_unselected(reports: &mut [ColumnReport], encoder: &Encoder, plan: &Plan) {
    let mut selected = vec![plan.members.is_empty(); encoder.width()];
    for member in &plan.members {
        let sources = member.derivations.iter().flat_map(Derivation::sources);
        member.features.iter().copied().chain(sources).for_each(|column| selected[column] = true);
    }
    let features = reports.iter_mut().filter(|report| report.read_as.is_some()).zip(encoder.spans());
    for (report, _) in features.filter(|(_, (_, span))| !selected[span.clone()].contains(&true)) {
        report.detail = Some("not selected".into());
    }
}

fn request(field: &Field, target: &Target, options: &FitOptions, pretrained: &Pretrained) -> Result<Request> {
    let names = target.classes.as_ref().map_or(&[][..], |classes| &classes.names);
    let (name, classes, most) = (field.name(), names.len(), pretrained.network.config.max_classes());
    if classes > most {
        let numeric = names.iter().all(|label| label.trim().parse::<f64>().is_ok());
        let advice =
            if numeric { "for a numeric label use task => 'regression'" } else { "merge the rare ones" };
        refuse!("the target '{name}' has {classes} classes and the weights allow {most}; {advice}");
    }
    let row_limit = options.max_context_rows.unwrap_or(pretrained.context_rows.max(classes));
    if row_limit < classes {
        refuse!("max_context_rows is {row_limit}, but each of the {classes} classes needs a row; raise it");
    }
    let least_members = options.thinking.map_or(0, Thinking::members);
    Ok(Request { classes, members: options.estimators, least_members, row_limit, seed: options.seed })
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Float64Array};

    use super::*;
    use crate::Error;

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
        (fit.plan.members[0].rows, fit.plan.members[0].features) = (vec![0; 1 << 20], vec![0; 1 << 20]);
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
