//! `tabpfn_evaluate`: measures a kept model on held-out rows, or a fit of outcomes or effects by folds.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{EvaluateOptions, FOLDS, Score, check_folds};

use super::Function;
use super::predict::POINTS;
use crate::call::Call;
use crate::compute::compute;
use crate::errors::at_planning;
use crate::fitting::{Fitting, UpliftFitting};
use crate::memory::reserve_for;
use crate::plan::{Command, command};
use crate::rows::collect_one;
use crate::serving::{Named, Serving};
use crate::session::TabPfn;

pub(super) const EVALUATE: Function = Function {
    name: "tabpfn_evaluate",
    usage: "tabpfn_evaluate('model', data) or tabpfn_evaluate(data, target => 'column', folds => 5)",
    plan,
};

#[derive(Debug)]
struct Evaluate {
    tabpfn: Arc<TabPfn>,
    subject: Subject,
    options: EvaluateOptions,
}

#[derive(Debug)]
enum Subject {
    Kept(Named),
    Folds(Box<Fitting>, usize),
    Effects(Box<UpliftFitting>, usize),
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let mut options = EvaluateOptions::default();
    options.quantiles = call.option("quantiles")?.unwrap_or_default();
    options.point = call.choice("point", &POINTS)?;
    let (subject, data) = if call.starts_with_kept_model()? {
        if call.has("folds") {
            return plan_err!("a kept model takes no folds; to fit on each, call it as {}", EVALUATE.usage);
        }
        if call.has("treatment") {
            return plan_err!(
                "a kept model takes no treatment; measure effects with tabpfn_evaluate(data, target => 'column', \
                 treatment => 'column')"
            );
        }
        let serving = Serving::parse(call, EVALUATE.name, tabpfn)?;
        options.check(serving.model.summary().task).map_err(at_planning)?;
        serving.model.target_position(serving.data.schema().as_arrow()).map_err(at_planning)?;
        (Subject::Kept(serving.named), serving.data)
    } else if call.has("treatment") {
        if options.point.is_some() || !options.quantiles.is_empty() {
            return plan_err!("an effect is a difference of means, so it takes no quantiles or point");
        }
        let (data, folds) = (call.table()?, folds(&mut call)?);
        let (uplift, data) = UpliftFitting::parse(call, EVALUATE.name, tabpfn, data)?;
        let data = measured(&uplift.fitting, data)?;
        (Subject::Effects(uplift.into(), folds), data)
    } else {
        let (data, folds) = (call.table()?, folds(&mut call)?);
        let (fitting, data) = Fitting::parse(call, EVALUATE.name, tabpfn, data)?;
        let data = measured(&fitting, data)?;
        (Subject::Folds(fitting.into(), folds), data)
    };
    command(Evaluate { tabpfn: tabpfn.clone(), subject, options }, table(&[])?.schema(), vec![data])
}

/// The rows that are cut into folds.
fn measured(fitting: &Fitting, data: LogicalPlan) -> Result<LogicalPlan> {
    if fitting.related.as_ref().is_some_and(|related| related.chooses_depth) {
        return plan_err!("depth => 'auto' would choose on the rows that are measured; evaluate each depth");
    }
    fitting.pruned(data)
}

pub(super) fn folds(call: &mut Call) -> Result<usize> {
    check_folds(call.option("folds")?.unwrap_or(FOLDS)).map_err(at_planning)
}

#[async_trait]
impl Command for Evaluate {
    fn function(&self) -> &'static str {
        EVALUATE.name
    }

    fn arguments(&self) -> String {
        match &self.subject {
            Subject::Kept(named) => format!("model={}", named.name),
            Subject::Folds(fitting, folds) => format!("{fitting}, folds={folds}"),
            Subject::Effects(fitting, folds) => format!("{fitting}, folds={folds}"),
        }
    }

    async fn run(
        &self,
        mut inputs: Vec<SendableRecordBatchStream>,
        context: &TaskContext,
    ) -> Result<RecordBatch> {
        let (rows, options) = (inputs.remove(0), self.options.clone());
        table(&match &self.subject {
            &Subject::Folds(ref fitting, folds) => {
                let granted = fitting.prepare(&self.tabpfn, rows, context).await?;
                granted.run(move |fit, job| fit.cross_validate(folds, &options, job)).await?.0
            }
            &Subject::Effects(ref fitting, folds) => {
                let granted = fitting.prepare(&self.tabpfn, rows, context).await?;
                vec![granted.run(move |fit, job| fit.qini(folds, job)).await?.0]
            }
            Subject::Kept(named) => {
                let (kept, (rows, held)) = (named.current(&self.tabpfn)?, collect_one(rows, context).await?);
                let memory = reserve_for("evaluating", kept.model.predict_bytes(rows.num_rows()), context)?;
                compute(&self.tabpfn.start(), move |job| {
                    let _held = (held, memory);
                    kept.model.evaluate(job, &rows, &options)
                })
                .await?
            }
        })
    }
}

fn table(scores: &[Score]) -> Result<RecordBatch> {
    let numbers = |number: fn(&Score) -> Option<f64>| -> ArrayRef {
        Arc::new(scores.iter().map(number).collect::<Float64Array>())
    };
    let names = StringArray::from_iter_values(scores.iter().map(|score| score.metric.name()));
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("metric", Arc::new(names) as ArrayRef, false),
        ("value", numbers(|score| score.value), true),
        ("baseline", numbers(|score| score.baseline), true),
    ])?)
}
