//! `tabpfn_embed`: each row as the network sees it, under a kept model or out of fold.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::memory::MemoryStream;
use tabpfn_engine::{Job, Model, Weights, embedding_field};

use super::Function;
use super::evaluate::folds;
use crate::call::Call;
use crate::errors::at_planning;
use crate::fitting::Fitting;
use crate::memory::reserve_for;
use crate::plan::{Command, Scorer, USE_A_PREFIX, check_names, command};
use crate::rows::collect_one;
use crate::serving::{Serving, without};
use crate::session::TabPfn;

pub(super) const EMBED: Function = Function {
    name: "tabpfn_embed",
    usage: "tabpfn_embed('model', data) or tabpfn_embed(data, target => 'column', folds => 5)",
    plan,
};

#[derive(Debug)]
struct Embed {
    prefix: String,
}

#[derive(Debug)]
struct OutOfFold {
    tabpfn: Arc<TabPfn>,
    fitting: Fitting,
    folds: usize,
    width: usize,
    field: FieldRef,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let prefix: String = call.option("prefix")?.unwrap_or_default();
    if call.starts_with_kept_model()? {
        return Serving::parse(call, EMBED.name, tabpfn)?.score(Embed { prefix }, tabpfn);
    }
    let (data, folds, width) = (call.table()?, folds(&mut call)?, call.option("dimensions")?);
    if let Some(option) =
        ["tune", "balance", "estimators", "thinking"].into_iter().find(|option| call.has(option))
    {
        return plan_err!("{option} does not change embeddings, which come from one member; remove it");
    }
    let own = data.schema().fields().len();
    let (fitting, data) = Fitting::parse(call, EMBED.name, tabpfn, data)?;
    let width = match width {
        Some(width @ 1..=0xffff) => width,
        Some(_) => return plan_err!("dimensions must be the width of the weights' embeddings, such as 512"),
        // The column's type is needed now, and planning cannot wait for a download.
        None if fitting.weights.contains("://") => {
            return plan_err!(
                "weights at a URL need dimensions => the width of their embeddings, such as 512"
            );
        }
        None => {
            let task = fitting.planned_task()?;
            Weights::open(&fitting.weights)
                .and_then(|weights| weights.embedding_width(task))
                .map_err(at_planning)?
        }
    };
    let fields = Fields::from(vec![embedding_field(&prefix, width)]);
    check_names(&data, &fields, USE_A_PREFIX)?;
    let schema = Arc::new(Schema::new([&data.schema().fields()[..], &fields[..]].concat()));
    let added = own..data.schema().fields().len();
    let embed = OutOfFold { tabpfn: tabpfn.clone(), fitting, folds, width, field: fields[0].clone() };
    without(command(embed, schema, vec![data])?, added)
}

impl Scorer for Embed {
    fn function(&self) -> &'static str {
        EMBED.name
    }

    fn fields(&self, model: &Model) -> tabpfn_engine::Result<Fields> {
        Ok(vec![embedding_field(&self.prefix, model.embedding_width()?)].into())
    }

    fn score(&self, model: &Model, rows: &RecordBatch, job: &Job) -> tabpfn_engine::Result<RecordBatch> {
        Ok(RecordBatch::try_new(Schema::new(self.fields(model)?).into(), vec![model.embed(job, rows)?])?)
    }
}

#[async_trait]
impl Command for OutOfFold {
    fn function(&self) -> &'static str {
        EMBED.name
    }

    fn arguments(&self) -> String {
        format!("{}, folds={}", self.fitting, self.folds)
    }

    fn keeps_input(&self) -> bool {
        true
    }

    async fn run(
        &self,
        mut inputs: Vec<SendableRecordBatchStream>,
        context: &TaskContext,
    ) -> Result<RecordBatch> {
        let ((rows, _held), folds) = (collect_one(inputs.remove(0), context).await?, self.folds);
        let _result = reserve_for("embedding", 2 * rows.num_rows() * self.width * size_of::<f32>(), context)?;
        let again = Box::pin(MemoryStream::try_new(vec![rows.clone()], rows.schema(), None)?);
        let granted = self.fitting.prepare(&self.tabpfn, again, context).await?;
        let width = granted.fit.embedding_width();
        if width != self.width {
            return exec_err!("the weights give embeddings of {width} numbers; add dimensions => {width}");
        }
        let schema =
            Schema::new([&rows.schema_ref().fields()[..], std::slice::from_ref(&self.field)].concat());
        let mut columns = rows.columns().to_vec();
        columns.push(granted.run(move |fit, job| fit.embed(job, &rows, folds)).await?.0);
        Ok(RecordBatch::try_new(schema.into(), columns)?)
    }
}
