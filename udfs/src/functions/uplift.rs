//! `tabpfn_uplift`: how much a treatment would change each row's outcome.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{Job, Uplift};

use super::Function;
use crate::call::Call;
use crate::errors::at_execution;
use crate::fitting::{Fitting, UpliftFitting};
use crate::plan::{Ready, Trainer};
use crate::serving::OneCall;
use crate::session::TabPfn;

pub(super) const UPLIFT: Function = Function {
    name: "tabpfn_uplift",
    usage: "tabpfn_uplift(train, data, target => 'column', treatment => 'column')",
    plan,
};

#[derive(Debug)]
struct FitFirst {
    uplift: UpliftFitting,
    schema: SchemaRef,
}

#[derive(Debug)]
struct Effects {
    uplift: Uplift,
    schema: SchemaRef,
    _memory: MemoryReservation,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let prefix: String = call.option("prefix")?.unwrap_or_default();
    let (given, data) = (call.table()?, call.table()?);
    let (uplift, train) = UpliftFitting::parse(call, UPLIFT.name, tabpfn, given.clone())?;
    let schema = Arc::new(Schema::new(vec![Field::new(format!("{prefix}effect"), DataType::Float64, false)]));
    let fields = schema.fields().clone();
    OneCall { given, train, data }.score(FitFirst { uplift, schema }, fields, tabpfn)
}

#[async_trait]
impl Trainer for FitFirst {
    fn function(&self) -> &'static str {
        UPLIFT.name
    }

    fn fitting(&self) -> &Fitting {
        &self.uplift.fitting
    }

    fn arguments(&self) -> String {
        self.uplift.to_string()
    }

    async fn fit(
        &self,
        tabpfn: &TabPfn,
        train: SendableRecordBatchStream,
        data: &Schema,
        context: &TaskContext,
    ) -> Result<Arc<dyn Ready>> {
        let granted = self.uplift.prepare(tabpfn, train, context).await?;
        granted.fit.feature_positions(data).map_err(at_execution)?;
        let (uplift, memory) = granted.run(|fit, job| fit.run(job)).await?;
        memory.resize(uplift.bytes());
        Ok(Arc::new(Effects { uplift, schema: self.schema.clone(), _memory: memory }))
    }
}

impl Ready for Effects {
    fn rows_per_call(&self) -> usize {
        self.uplift.rows_per_call()
    }

    fn bytes(&self, rows: usize) -> usize {
        self.uplift.predict_bytes(rows)
    }

    fn score(&self, rows: &RecordBatch, job: &Job) -> tabpfn_engine::Result<RecordBatch> {
        Ok(RecordBatch::try_new(self.schema.clone(), vec![Arc::new(self.uplift.effects(job, rows)?)])?)
    }
}
