//! `tabpfn_predict`: predicts rows with a kept model, or with one fitted for this call alone.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{Fit, Job, Model, Point, PredictOptions, Task};

use super::Function;
use crate::call::Call;
use crate::errors::{at_execution, at_planning};
use crate::fitting::Fitting;
use crate::plan::{Ready, Scorer, Trainer, WithModel};
use crate::serving::{OneCall, Serving};
use crate::session::TabPfn;
use crate::spread::Question;

pub(super) const PREDICT: Function = Function {
    name: "tabpfn_predict",
    usage: "tabpfn_predict('model', data) or tabpfn_predict(train, data, target => 'column')",
    plan,
};

pub(super) const POINTS: [(&str, Point); 2] = [("mean", Point::Mean), ("median", Point::Median)];

#[derive(Debug)]
pub(crate) struct Predict(pub PredictOptions);

#[derive(Debug)]
struct FitFirst {
    fitting: Fitting,
    task: Task,
    options: PredictOptions,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let mut options = PredictOptions::default();
    options.probabilities = call.option("probabilities")?.unwrap_or(false);
    options.quantiles = call.option("quantiles")?.unwrap_or_default();
    options.point = call.choice("point", &POINTS)?;
    options.prefix = call.option("prefix")?.unwrap_or_default();
    if call.starts_with_kept_model()? {
        return Serving::parse(call, PREDICT.name, tabpfn)?.score(Predict(options), tabpfn);
    }

    let (given, data) = (call.table()?, call.table()?);
    let (fitting, train) = Fitting::parse(call, PREDICT.name, tabpfn, given.clone())?;
    let task = fitting.planned_task()?;
    let labels = (task == Task::Classification).then_some(fitting.target().data_type());
    let fields = options.fields(labels).map_err(at_planning)?;
    OneCall { given, train, data }.score(FitFirst { fitting, task, options }, fields, tabpfn)
}

#[async_trait]
impl Trainer for FitFirst {
    fn function(&self) -> &'static str {
        PREDICT.name
    }

    fn fitting(&self) -> &Fitting {
        &self.fitting
    }

    async fn fit(
        &self,
        tabpfn: &TabPfn,
        train: SendableRecordBatchStream,
        data: &Schema,
        context: &TaskContext,
    ) -> Result<Arc<dyn Ready>> {
        let as_planned = |fit: &Fit| match fit.summary().task == self.task {
            true => fit.feature_positions(data).map(|_| ()).map_err(at_execution),
            false => exec_err!(
                "the target '{}' is text that holds numbers; add task => 'regression' or task => 'classification'",
                self.fitting.options.target
            ),
        };
        let kept = self.fitting.run(tabpfn, train, context, as_planned).await?;
        Ok(Arc::new(WithModel { scorer: Arc::new(Predict(self.options.clone())), kept: kept.into() }))
    }
}

impl Scorer for Predict {
    fn function(&self) -> &'static str {
        PREDICT.name
    }

    fn fields(&self, model: &Model) -> tabpfn_engine::Result<Fields> {
        model.output_fields(&self.0)
    }

    fn question(&self) -> Option<Question> {
        Some(Question::Predict(self.0.clone()))
    }

    fn score(&self, model: &Model, rows: &RecordBatch, job: &Job) -> tabpfn_engine::Result<RecordBatch> {
        model.predict_as(job, rows, &self.0)
    }
}
