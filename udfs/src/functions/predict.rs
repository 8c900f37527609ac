//! `tabpfn_predict`: predicts rows with a kept model, or with one fitted for this call alone.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Fields;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{Job, Model, Point, PredictOptions, Task};

use super::Function;
use crate::call::Call;
use crate::compute::at_planning;
use crate::fitting::Fitting;
use crate::plan::{ModelSource, Scorer, scoring};
use crate::session::TabPfn;

pub(super) const PREDICT: Function = Function {
    name: "tabpfn_predict",
    usage: "tabpfn_predict('model', data) or tabpfn_predict(train, data, target => 'column')",
    plan,
};

#[derive(Debug)]
struct Predict(PredictOptions);

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let mut options = PredictOptions::default();
    options.probabilities = call.option("probabilities")?.unwrap_or(false);
    options.quantiles = call.option("quantiles")?.unwrap_or_default();
    options.point = call.choice("point", &[("mean", Point::Mean), ("median", Point::Median)])?;
    options.prefix = call.option("prefix")?.unwrap_or_default();

    if call.starts_with_model() && !call.has("target") {
        let (name, data) = (call.model()?, call.table()?);
        call.finish()?;
        let model = tabpfn.get(&name)?.model.clone();
        let fields = model.output_fields(&options).map_err(at_planning)?;
        model.feature_positions(data.schema().as_arrow()).map_err(at_planning)?;
        return scoring(Predict(options), tabpfn, ModelSource::Kept(name), data, fields);
    }

    if call.starts_with_model() {
        return plan_err!(
            "a kept model takes no target; to fit in this call, give a table or a bracketed query first"
        );
    }
    let (train, data) = (call.table()?, call.table()?);
    let fitting = Fitting::parse(call, &train)?;
    let (train, target) = (fitting.pruned(train)?, fitting.target());
    if target.data_type().is_null() {
        return plan_err!("no row has a value in '{}', and at least 2 are needed", target.name());
    }
    let Some(task) = fitting.options.task_by_type(target).map_err(at_planning)? else {
        return plan_err!(
            "the target '{}' is {}, which could hold classes or amounts; add task => 'classification' or \
             task => 'regression'",
            target.name(),
            target.data_type()
        );
    };
    let fields =
        options.fields((task == Task::Classification).then_some(target.data_type())).map_err(at_planning)?;
    scoring(
        Predict(options),
        tabpfn,
        ModelSource::Fitted { fitting: Arc::new(fitting), task, train },
        data,
        fields,
    )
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
