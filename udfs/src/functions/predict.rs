//! `tabpfn_predict`: predicts rows with a kept model, or with one fitted for this call alone.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Fields;
use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{Job, Model, Point, PredictOptions, Task};

use super::Function;
use crate::call::Call;
use crate::compute::at_planning;
use crate::fitting::Fitting;
use crate::plan::{ModelSource, Scorer, scoring};
use crate::serving::{Serving, without};
use crate::session::TabPfn;

pub(super) const PREDICT: Function = Function {
    name: "tabpfn_predict",
    usage: "tabpfn_predict('model', data) or tabpfn_predict(train, data, target => 'column')",
    plan,
};

pub(super) const POINTS: [(&str, Point); 2] = [("mean", Point::Mean), ("median", Point::Median)];

#[derive(Debug)]
struct Predict(PredictOptions);

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let mut options = PredictOptions::default();
    options.probabilities = call.option("probabilities")?.unwrap_or(false);
    options.quantiles = call.option("quantiles")?.unwrap_or_default();
    options.point = call.choice("point", &POINTS)?;
    options.prefix = call.option("prefix")?.unwrap_or_default();
    if call.starts_with_kept_model()? {
        return Serving::parse(call, PREDICT.name, tabpfn)?.score(Predict(options), tabpfn);
    }

    let (given, mut data) = (call.table()?, call.table()?);
    let (fitting, train) = Fitting::parse(call, PREDICT.name, tabpfn, given.clone())?;
    let (train, task, own) = (fitting.pruned(train)?, fitting.planned_task()?, data.schema().fields().len());
    if let Some(related) = &fitting.related {
        data = related.flattening.predicting_after(PREDICT.name, data, given)?;
    }
    let labels = (task == Task::Classification).then_some(fitting.target().data_type());
    let (fields, added) = (options.fields(labels).map_err(at_planning)?, own..data.schema().fields().len());
    let source = ModelSource::Fitted { fitting: Arc::new(fitting), task, train };
    without(scoring(Predict(options), tabpfn, source, data, fields)?, added)
}

impl Scorer for Predict {
    fn function(&self) -> &'static str {
        PREDICT.name
    }

    fn fields(&self, model: &Model) -> tabpfn_engine::Result<Fields> {
        model.output_fields(&self.0)
    }

    fn score(&self, model: &Model, rows: &RecordBatch, job: &Job) -> tabpfn_engine::Result<RecordBatch> {
        model.predict_as(job, rows, &self.0)
    }
}
