//! The fit of a treatment's effects, which `tabpfn_uplift` and `tabpfn_evaluate` share.

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{MetaLearner, UpliftFit, UpliftOptions};

use super::{Fitting, Granted};
use crate::call::{Call, Label};
use crate::compute::compute;
use crate::errors::at_planning;
use crate::session::TabPfn;

#[derive(Debug)]
pub(crate) struct UpliftFitting {
    /// Of the outcome.
    pub fitting: Fitting,
    options: UpliftOptions,
}

impl UpliftFitting {
    /// As [`Fitting::parse`].
    pub fn parse(
        mut call: Call,
        function: &'static str,
        tabpfn: &TabPfn,
        train: LogicalPlan,
    ) -> Result<(Self, LogicalPlan)> {
        let Some(treatment) = call.option::<String>("treatment")? else { return call.missing("treatment") };
        let mut options = UpliftOptions::new(treatment);
        options.treated = call.option("treated")?.map(|Label(label)| label);
        options.learner = call.choice("learner", &MetaLearner::ALL)?.unwrap_or_default();
        let (mut fitting, train) = Fitting::parse(call, function, tabpfn, train)?;
        fitting.treatment = Some(options.check(&fitting.table, &fitting.options).map_err(at_planning)?);
        Ok((Self { fitting, options }, train))
    }

    /// As [`Fitting::prepare`].
    pub async fn prepare(
        &self,
        tabpfn: &TabPfn,
        rows: SendableRecordBatchStream,
        context: &TaskContext,
    ) -> Result<Granted<UpliftFit>> {
        let (running, uplift) = (tabpfn.start(), self.options.clone());
        let (rows, options, _) = self.fitting.read(tabpfn, rows, context).await?;
        let memory = rows.memory.new_empty();
        let fit = compute(&running, move |job| {
            UpliftFit::plan(&rows.schema, &rows.batches, &options, &uplift, job)
        })
        .await?;
        Granted::new(fit.bytes(), fit, memory, running, context)
    }
}

impl std::fmt::Display for UpliftFitting {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let UpliftOptions { treatment, learner, .. } = &self.options;
        write!(f, "{}, treatment={treatment}, learner={learner:?}", self.fitting)
    }
}
