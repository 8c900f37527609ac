//! The operator that streams rows against a model.

use std::fmt::Formatter;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, Time,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream,
};
use futures::TryFutureExt;
use tokio::sync::{Mutex, OnceCell};

use super::Fixed;
use super::partition::Partition;
use super::scorer::{Ready, Trainer, WithModel};
use super::scoring::ScoringCall;
use crate::errors::{at_execution, blame};
use crate::spread::ModelTasks;

#[derive(Clone, Debug)]
pub(super) enum Provider {
    Kept(String, WithModel),
    Fitted { trainer: Arc<dyn Trainer>, train: Arc<dyn ExecutionPlan> },
}

type Outcome = Result<Arc<dyn Ready>, Arc<DataFusionError>>;

#[derive(Clone, Debug)]
pub(super) struct ScoringExec {
    call: Fixed<ScoringCall>,
    provider: Provider,
    data: Arc<dyn ExecutionPlan>,
    /// The outcome of the one fit that all partitions share.
    fitted: Arc<OnceCell<Outcome>>,
    /// One partition uses every core, so partitions take turns and memory does not grow with their number.
    turn: Arc<Mutex<()>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScoringExec {
    pub fn new(call: Fixed<ScoringCall>, provider: Provider, data: Arc<dyn ExecutionPlan>) -> Result<Self> {
        let (input, from) = (data.schema(), data.properties());
        let fields: Vec<_> = input.fields().iter().chain(&call.fields).cloned().collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, input.metadata().clone()));
        // The input's columns keep their places, so all that is known of their order still holds.
        let mut order = EquivalenceProperties::new(schema).extend(from.eq_properties.clone())?;
        if call.repeats_rows {
            order = order.with_constraints(Default::default());
        }
        let properties =
            PlanProperties::new(order, from.partitioning.clone(), from.emission_type, from.boundedness);
        Ok(Self {
            call,
            provider,
            data,
            fitted: Arc::default(),
            turn: Arc::default(),
            properties: properties.into(),
            metrics: Default::default(),
        })
    }

    async fn ready(&self, context: &Arc<TaskContext>, fit_time: &Time) -> Result<Arc<dyn Ready>> {
        let (function, data) = (self.call.function, self.data.schema());
        let (trainer, train) = match &self.provider {
            Provider::Kept(_, ready) => {
                ready.kept.model.feature_positions(&data).map_err(|e| blame(function, at_execution(e)))?;
                return Ok(Arc::new(ready.clone()));
            }
            Provider::Fitted { trainer, train } => (trainer, train),
        };
        let fit = async || {
            let _timer = fit_time.timer();
            let rows = execute_stream(train.clone(), context.clone())?;
            trainer.fit(&self.call.tabpfn, rows, &data, context).await.map_err(|error| blame(function, error))
        };
        self.fitted.get_or_init(|| fit().map_err(Arc::new)).await.clone().map_err(DataFusionError::Shared)
    }
}

impl DisplayAs for ScoringExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> std::fmt::Result {
        let arguments = match &self.provider {
            Provider::Fitted { trainer, .. } => trainer.arguments(),
            Provider::Kept(name, WithModel { kept, .. }) => {
                let summary = kept.model.summary();
                let (rows, members, device) = (summary.context_rows, summary.estimators, &summary.device);
                format!("model={name}, context_rows={rows}, estimators={members}, device={device}")
            }
        };
        super::display(self.name(), self.call.function, &arguments, format, f)
    }
}

impl ExecutionPlan for ScoringExec {
    fn name(&self) -> &str {
        "TabPfnScoreExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    /// The training plan is already optimised, and is kept from a second pass.
    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.data]
    }

    /// One partition already uses every core.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        if self.call.repeats_rows { CardinalityEffect::GreaterEqual } else { CardinalityEffect::Equal }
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
        Ok(Arc::new(Self::new(self.call.clone(), self.provider.clone(), children.remove(0))?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        // A recursive query runs its plans again, and the training plan has only one run in it.
        let fresh = Self::new(self.call.clone(), self.provider.clone(), self.data.clone())?;
        Ok(Arc::new(Self { fitted: self.fitted.clone(), ..fresh }))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let this = self.clone();
        let metric = || MetricBuilder::new(&self.metrics);
        let fit_time = match self.provider {
            Provider::Fitted { .. } => metric().subset_time("fit_time", partition),
            Provider::Kept(..) => Time::new(),
        };
        let (metrics, peak_memory) =
            (BaselineMetrics::new(&self.metrics, partition), metric().gauge("peak_mem_used", partition));
        let worker_tasks = match self.call.tabpfn.workers.get() {
            Some(_) => metric().counter("worker_tasks", partition),
            None => Count::new(),
        };
        let input = self.data.execute(partition, context.clone())?;
        let start = async move {
            let ready = this.ready(&context, &fit_time).await?;
            let scoring = Partition {
                running: this.call.tabpfn.start_predicting(),
                tasks: ready.with_model().and_then(|ready| ModelTasks::new(&this.call.tabpfn, ready)),
                schema: this.schema(),
                function: this.call.function,
                turn: this.turn,
                ready,
                context,
                metrics,
                peak_memory,
                worker_tasks,
            };
            Ok(scoring.answers(input))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), start.try_flatten_stream())))
    }
}
