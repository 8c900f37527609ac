//! From a model's answers to values that a column could hold.

use arrow::array::{ArrayRef, Float64Array, RecordBatch, UInt64Array};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;

use crate::stats::argmax;
use crate::{Job, Model, Result, Task};

/// From here on, the f64 nearest to an integer may lie outside its type.
const INEXACT_INTEGERS: f64 = (1u64 << 53) as f64;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Takes the likeliest value.
    Category,
    /// Few whole numbers, which may be counts or codes. Their median suits the first, and is the likeliest of
    /// the second whenever that is more likely than not.
    Level,
    /// Takes the mean, within the range of the known values.
    Amount { low: f64, high: f64, whole: bool },
}

impl Kind {
    pub fn task(self) -> Task {
        if matches!(self, Self::Amount { .. }) { Task::Regression } else { Task::Classification }
    }

    /// A value for each of `rows`, of a type that casts to the column's.
    pub fn answers(self, model: &Model, rows: &RecordBatch, job: &Job) -> Result<ArrayRef> {
        let labelling = &model.training.labelling;
        let answers =
            model.predictor.answers(&model.training.encoder.encode_as(job, rows)?, &[None], job)?.into_iter();
        let Some(classes) = labelling.classes() else {
            let amounts = answers.map(|row| self.plausible(labelling.restore(row[0])));
            let amounts = Float64Array::from_iter_values(amounts);
            // A column of text would otherwise get 83.0 beside its 82.
            let exact = |x: &f64| x.abs() < INEXACT_INTEGERS;
            let integers =
                matches!(self, Self::Amount { whole: true, low, high } if [low, high].iter().all(exact));
            return Ok(cast(&amounts, if integers { &DataType::Int64 } else { &DataType::Float64 })?);
        };
        let class = |row: Vec<f64>| if matches!(self, Self::Level) { median(&row) } else { argmax(row) };
        Ok(take(&classes.labels, &UInt64Array::from_iter_values(answers.map(|row| class(row) as u64)), None)?)
    }

    fn plausible(self, amount: f64) -> f64 {
        let Self::Amount { low, high, whole } = self else { return amount };
        match amount.clamp(low, high) {
            x if x.abs() >= INEXACT_INTEGERS => x * (1.0 - 2.0 * f64::EPSILON),
            x if whole => x.round(),
            x => x,
        }
    }
}

fn median(probabilities: &[f64]) -> usize {
    let below_half = probabilities.iter().scan(0.0, |sum, p| {
        *sum += p;
        (*sum < 0.5).then_some(())
    });
    below_half.count().min(probabilities.len() - 1)
}
