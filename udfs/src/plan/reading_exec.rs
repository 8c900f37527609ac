//! The operator that streams rows against tables of the session. Its one partition uses every core.

use std::fmt::Formatter;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::{TryFutureExt, TryStreamExt};

use super::Fixed;
use super::reading::{ReadingCall, Rows};
use crate::errors::blame;

#[derive(Debug)]
pub(super) struct ReadingExec {
    call: Fixed<ReadingCall>,
    input: Arc<dyn ExecutionPlan>,
    /// Already optimised, and so not children.
    tables: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ReadingExec {
    pub fn new(
        call: Fixed<ReadingCall>,
        input: Arc<dyn ExecutionPlan>,
        tables: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Self {
        let kept = if matches!(call.rows, Rows::Consumed) { Schema::empty().into() } else { input.schema() };
        let fields: Vec<_> = kept.fields().iter().chain(&call.fields).cloned().collect();
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Schema::new_with_metadata(fields, kept.metadata().clone()).into()),
            Partitioning::UnknownPartitioning(1),
            input.properties().emission_type,
            input.properties().boundedness,
        );
        Self { call, input, tables, properties: properties.into(), metrics: Default::default() }
    }
}

impl DisplayAs for ReadingExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> std::fmt::Result {
        super::display(self.name(), self.call.reader.function(), &self.call.reader.arguments(), format, f)
    }
}

impl ExecutionPlan for ReadingExec {
    fn name(&self) -> &str {
        "TabPfnReadExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(self.call.clone(), children.remove(0), self.tables.clone())))
    }

    /// A recursive query runs its plans again.
    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        let tables = self.tables.iter().cloned().map(reset_plan_states).collect::<Result<_>>()?;
        Ok(Arc::new(Self::new(self.call.clone(), self.input.clone(), tables)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = execute_stream(self.input.clone(), context.clone())?;
        let (call, tables, schema) = (self.call.clone(), self.tables.clone(), self.schema());
        let (function, metrics) = (call.reader.function(), BaselineMetrics::new(&self.metrics, partition));
        let batches = async move { call.reader.run(rows, tables, schema, context).await }
            .try_flatten_stream()
            .map_ok(move |batch| batch.record_output(&metrics))
            .map_err(move |error| blame(function, error));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
