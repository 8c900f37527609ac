//! A distillation in two steps, so that its memory can be granted or refused before the long part.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::lesson::{BLOCK_ROWS, Lesson};
use super::{Body, Fidelity, Student, descent, fidelity};
use crate::boosting::{Boosting, Examples};
use crate::ensemble::Ensemble;
use crate::error::refuse;
use crate::predictor::{Core, Predictor};
use crate::stats::{best, spaced};
use crate::table::{Table, pick};
use crate::{Job, Model, Result, Summary, memory, screening};

const ROWS: std::ops::RangeInclusive<usize> = 100..=1_000_000;
/// By default a lesson has this many rows more than the teacher keeps, up to a limit.
const EXTRA_ROWS: usize = 8_000;
const MAX_DEFAULT_ROWS: usize = 20_000;
/// These bound the time that one row takes: the columns read, the trees, and the leaf values added.
const MAX_COLUMNS: usize = 200;
const MAX_TREES: usize = 400;
const MAX_LEAF_VALUES: usize = 12_000;

/// What a student is made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StudentKind {
    /// A network with two hidden layers, which usually follows its teacher more closely.
    #[default]
    Mlp,
    /// Gradient-boosted decision trees.
    Trees,
}

impl std::fmt::Display for StudentKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Mlp => "mlp",
            Self::Trees => "trees",
        })
    }
}

/// The options of a distillation. Start from the default and set the fields that you need.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct DistillOptions {
    /// What the student is made of.
    pub kind: StudentKind,
    /// How many rows the teacher is asked about. By default from 8,000 to 20,000, by the table's size.
    pub rows: Option<usize>,
    /// Seeds the made-up rows and the training.
    pub seed: u64,
}

/// A distillation that is checked and sized. [`Self::run`] does the work.
pub struct Distill<'a> {
    teacher: &'a Model,
    ensemble: &'a Ensemble,
    /// The encoded columns that can change the teacher's answer.
    used: Vec<usize>,
    kind: StudentKind,
    rows: usize,
    seed: u64,
}

impl Model {
    /// Teaches a small, fast model to answer like this one. This blocks, and uses rayon's current pool;
    /// see [`Distill`] for progress and cancellation.
    pub fn distill(&self, options: &DistillOptions) -> Result<(Self, Fidelity)> {
        Distill::plan(self, options)?.run(&Job::default())
    }
}

impl<'a> Distill<'a> {
    /// Checks the options and the teacher, and returns at once.
    pub fn plan(teacher: &'a Model, options: &DistillOptions) -> Result<Self> {
        let DistillOptions { kind, rows, seed } = *options;
        let rows = rows.unwrap_or((EXTRA_ROWS + teacher.training.labels.len()).min(MAX_DEFAULT_ROWS));
        if !ROWS.contains(&rows) {
            refuse!("rows must be from {} to {}", ROWS.start(), ROWS.end());
        }
        let ensemble = match &teacher.predictor.core {
            Core::Ensemble(ensemble) => ensemble,
            Core::Student(_) => refuse!("the teacher is a student itself; distil the model that taught it"),
            Core::Constant { .. } => refuse!("the teacher always predicts one value; use it as it is"),
        };
        let used = teacher.predictor.used_columns(teacher.training.encoder.width());
        let used = (0..used.len()).filter(|&column| used[column]).collect();
        Ok(Self { teacher, ensemble, used, kind, rows, seed })
    }

    /// The estimated peak of [`Self::run`], without the teacher.
    pub fn bytes(&self) -> usize {
        let (training, outputs) = (&self.teacher.training, self.outputs());
        let (kept, width, read) =
            (training.labels.len(), training.encoder.width(), self.used.len().min(MAX_COLUMNS));
        let at_once = BLOCK_ROWS * rayon::current_num_threads();
        let asking = (kept + at_once) * width * size_of::<f64>() + self.teacher.predict_bytes(at_once);
        let learning = match self.kind {
            StudentKind::Mlp => {
                let mut categorical = pick(&training.encoder.categorical(), &self.used);
                categorical.sort_unstable();
                descent::bytes(self.rows, &categorical[categorical.len() - read..], outputs)
            }
            StudentKind::Trees => self.boosting().bytes(self.rows, read, outputs),
        };
        let examples = 2 * Examples::bytes(self.rows, read + 8, outputs);
        asking + screening::bytes(kept, self.used.len()).max(examples + learning)
    }

    /// Returns the student, which shares the teacher's training rows but needs neither it nor its weights.
    pub fn run(self, job: &Job) -> Result<(Model, Fidelity)> {
        memory::check_free(self.bytes())?;
        let Model { training, predictor: teacher, .. } = self.teacher;
        let (table, rng) = (training.table()?, &mut ChaCha8Rng::seed_from_u64(self.seed));
        let kept = Vec::from_iter(0..table.labels.len());
        let sources = self.sources(&table, &kept, rng, job)?;
        let lesson = Lesson::new(&table, &sources);

        // On its own rows the teacher leans towards their labels, so made-up rows must not be outnumbered.
        let real = spaced(&kept, self.rows / 2);
        // A student inherits the calibration, but has no histogram to which a temperature could apply.
        let temperature = if self.outputs() == 1 { teacher.calibration.temperature } else { 1.0 };
        let examples = lesson.examples((self.ensemble, temperature), (&real, self.rows), rng, (job, 0.55))?;
        let body = match self.kind {
            StudentKind::Mlp => {
                Body::Mlp(descent::train(&examples, &pick(&table.categorical, &sources), rng, (job, 0.4))?)
            }
            StudentKind::Trees => Body::Trees(self.boosting().run(&examples, rng, (job, 0.4))?.0),
        };
        let core = Core::Student(Student { sources: sources.clone(), body });
        let predictor = Predictor { core, calibration: teacher.calibration.clone() };
        let fidelity = fidelity::measure((&lesson, &examples), [teacher, &predictor], rng, (job, 0.05))?;
        Ok((Model { training: training.clone(), predictor, summary: self.summary(&fidelity) }, fidelity))
    }

    fn outputs(&self) -> usize {
        self.teacher.summary.classes.unwrap_or(1)
    }

    fn sources(&self, table: &Table, rows: &[usize], rng: &mut ChaCha8Rng, job: &Job) -> Result<Vec<usize>> {
        if self.used.len() <= MAX_COLUMNS {
            return Ok(self.used.clone());
        }
        let gains =
            screening::gains(table, rows, &self.used, self.teacher.summary.classes.unwrap_or(0), rng, job)?;
        Ok(pick(&self.used, &best(&gains, MAX_COLUMNS)))
    }

    fn boosting(&self) -> Boosting {
        let rounds = (MAX_LEAF_VALUES / self.outputs()).min(MAX_TREES).min(self.rows / 4).max(1);
        let learning_rate = (40.0 / rounds as f64).clamp(0.15, 0.4);
        Boosting { rounds, depth: 6, bins: 64, learning_rate, column_share: 0.5 }
    }

    fn summary(&self, fidelity: &Fidelity) -> Summary {
        let mut summary = self.teacher.summary.clone();
        let mut note = format!("distilled into {} on {} rows", self.kind, self.rows);
        note.extend(fidelity.r2.map(|r2| format!(", with a fidelity of {r2:.3}")));
        if self.used.len() > MAX_COLUMNS {
            note += &format!(
                ", reading the {MAX_COLUMNS} most important of the teacher's {} features",
                self.used.len()
            );
        }
        summary.notes.insert(0, note);
        Summary { estimators: 0, device: "cpu".into(), ..summary }
    }
}
