//! The fits that fill a table, one column at a time, so that only one model is ever held.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{FitOptions, Impute};

use super::{Granted, exclude_keys, options};
use crate::call::Call;
use crate::compute::compute;
use crate::errors::{at_execution, at_planning};
use crate::session::TabPfn;

/// Each column is a target in turn, so none of these could suit them all.
const OF_ONE_TARGET: [&str; 5] = ["target", "task", "positive", "balance", "tune"];

#[derive(Debug)]
pub(crate) struct Imputing {
    columns: Option<Vec<String>>,
    options: FitOptions,
    pub weights: String,
}

impl Imputing {
    /// Takes the last of a call's options.
    pub fn parse(mut call: Call, tabpfn: &TabPfn, data: &LogicalPlan) -> Result<Self> {
        if let Some(option) = OF_ONE_TARGET.into_iter().find(|option| call.has(option)) {
            return plan_err!(
                "there is no single target, and so no option {option}; choose what to fill with columns => ['a', 'b'], and mark \
                 codes with categorical"
            );
        }
        let columns = call.option::<Vec<String>>("columns")?;
        let (mut options, weights) = options::parse(&mut call, String::new())?;
        exclude_keys(&mut options, &mut call, tabpfn, data);
        call.finish()?;
        Impute::new(data.schema().as_arrow(), columns.as_deref(), options.clone()).map_err(at_planning)?;
        Ok(Self { columns, options, weights })
    }

    pub async fn fill(
        &self,
        tabpfn: &TabPfn,
        data: RecordBatch,
        context: &TaskContext,
    ) -> Result<RecordBatch> {
        let mut options = self.options.clone();
        options.weights = tabpfn.weights.open(&self.weights, context).await?;
        let impute =
            Impute::new(data.schema_ref(), self.columns.as_deref(), options).map_err(at_execution)?;
        let mut columns = data.columns().to_vec();
        let work = Arc::new((impute, data));
        let own = work.clone();
        let incomplete = compute(&tabpfn.start(), move |job| own.0.incomplete(&own.1, job)).await?;
        for position in incomplete {
            let (running, own) = (tabpfn.start(), work.clone());
            let filling = compute(&running, move |job| own.0.plan(&own.1, position, job)).await?;
            let memory = MemoryConsumer::new("TabPFN model").register(context.memory_pool());
            let granted = Granted::new(filling.bytes(), filling, memory, running, context)?;
            columns[position] = granted.run(|filling, job| filling.run(job)).await?.0;
        }
        Ok(RecordBatch::try_new(work.1.schema(), columns)?)
    }
}
