//! Refuses a file whose checksum is right but whose parts do not fit one another.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::compute::take_record_batch;

use crate::predictor::Core;
use crate::stats::spaced;
use crate::table::indices;
use crate::table::target::Classes;
use crate::training::Training;
use crate::{Error, Job, Model, Result};

/// A missing value skips some steps, so one row would not do.
const TRIED_ROWS: usize = 6;

/// The parts index one another in too many ways to check each, so the model must also answer a few of its rows.
pub(super) fn checked(assemble: impl FnOnce() -> Result<Model>) -> Result<Model> {
    let tried = AssertUnwindSafe(|| -> Result<_> {
        let model = assemble()?;
        if !counts_agree(&model) {
            return Ok(None);
        }
        let (job, Training { encoder, rows, .. }) = (&Job::default(), &*model.training);
        let few =
            take_record_batch(rows, &indices(&spaced(&Vec::from_iter(0..rows.num_rows()), TRIED_ROWS)))?;
        model.predictor.answers(&encoder.encode_as(job, &few)?, &[None], job)?;
        Ok(Some(model))
    });
    let model = catch_unwind(tried).unwrap_or(Ok(None))?;
    model.ok_or_else(|| Error::Saved("its parts do not fit one another; save it again".into()))
}

fn counts_agree(model: &Model) -> bool {
    let Training { encoder, labelling, rows, labels, .. } = &*model.training;
    let count = labelling.classes().map(|classes| classes.names.len());
    let classes_fit = |Classes { labels: values, names, positive }: &Classes| {
        values.len() == names.len()
            && positive.is_none_or(|at| at < names.len())
            && labels.iter().all(|label| (0.0..names.len() as f64).contains(label))
    };
    let members = model.predictor.ensemble().map_or(&[][..], |ensemble| &ensemble.members);
    (model.summary.classes, model.summary.features) == (count, encoder.len())
        && !labels.is_empty()
        && members.iter().flat_map(|member| &member.rows).all(|&row| row < labels.len())
        && labels.len() == rows.num_rows()
        && labelling.classes().is_none_or(classes_fit)
        && !matches!(model.predictor.core, Core::Constant { classes, .. } if classes != count.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Float64Array, RecordBatch};

    use super::*;
    use crate::FitOptions;
    use crate::preprocess::derived::{Derived, Operation, Pair};

    #[test]
    fn parts_that_disagree_are_refused_with_no_panic() {
        let column =
            Arc::new(Float64Array::from_iter_values((0..20).map(|x| f64::from(x) / 7.0))) as ArrayRef;
        let table = RecordBatch::try_from_iter([("x", column.clone()), ("y", column)]).unwrap();
        let spoilers: [fn(&mut Model); 4] = [
            |model| {
                let Core::Ensemble(ensemble) = &mut model.predictor.core else { unreachable!() };
                ensemble.members[1].rows[0] = 20;
            },
            |model| model.summary.features = 9,
            |model| model.predictor.core = Core::Constant { label: 0.0, classes: 1 << 40 },
            |model| {
                let Core::Ensemble(ensemble) = &mut model.predictor.core else { unreachable!() };
                let pair = Pair { left: 9, operation: Operation::Ratio, right: 9 };
                ensemble.members[0].pipeline.derived = vec![Derived::Pair(pair)];
            },
        ];
        for spoil in spoilers {
            let mut model = checked(|| Model::fit(&table, &FitOptions::new("y"))).unwrap();
            spoil(&mut model);
            assert!(matches!(checked(|| Ok(model)), Err(Error::Saved(_))));
        }
    }
}
