//! The shape "read whole tables, if any, and emit one".

use std::fmt::{Debug, Formatter};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchemaRef, Result, ToDFSchema};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};

use super::Fixed;
use crate::errors::blame;
use crate::functions::check_allowed;
use crate::settings::Settings;

#[async_trait]
pub(crate) trait Command: Debug + Send + Sync + 'static {
    fn function(&self) -> &'static str;

    /// What EXPLAIN shows.
    fn arguments(&self) -> String {
        String::new()
    }

    /// Whether the result starts with the columns of the one input. Their types are not final at planning, since
    /// those of a CASE or a UNION are coerced later.
    fn keeps_input(&self) -> bool {
        false
    }

    async fn run(&self, inputs: Vec<SendableRecordBatchStream>, context: &TaskContext)
    -> Result<RecordBatch>;
}

/// Plans a command. It runs when the plan is executed, so never under EXPLAIN.
pub(crate) fn command(
    command: impl Command,
    schema: SchemaRef,
    inputs: Vec<LogicalPlan>,
) -> Result<LogicalPlan> {
    let reads_tables = !inputs.is_empty();
    let node = CommandNode {
        command: Fixed(Arc::new(Box::new(command))),
        schema: schema.to_dfschema_ref()?,
        inputs,
    };
    let plan = LogicalPlan::Extension(Extension { node: Arc::new(node) });
    if reads_tables { super::fenced(plan) } else { Ok(plan) }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct CommandNode {
    command: Fixed<Box<dyn Command>>,
    inputs: Vec<LogicalPlan>,
    schema: DFSchemaRef,
}

impl PartialOrd for CommandNode {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        (&self.command, &self.inputs).partial_cmp(&(&other.command, &other.inputs))
    }
}

impl CommandNode {
    fn schema_after(&self, input: Option<SchemaRef>) -> SchemaRef {
        let Some(input) = input.filter(|_| self.command.keeps_input()) else {
            return self.schema.inner().clone();
        };
        let fields = [&input.fields()[..], &self.schema.fields()[input.fields().len()..]].concat();
        Arc::new(Schema::new_with_metadata(fields, input.metadata().clone()))
    }

    pub fn to_physical(&self, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Arc<dyn ExecutionPlan> {
        let schema = self.schema_after(inputs.first().map(|input| input.schema()));
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Arc::new(CommandExec {
            command: self.command.clone(),
            inputs,
            properties: properties.into(),
            metrics: Default::default(),
        })
    }
}

impl UserDefinedLogicalNodeCore for CommandNode {
    fn name(&self) -> &str {
        "TabPfnCommand"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut Formatter) -> std::fmt::Result {
        write!(f, "TabPfnCommand: {}({})", self.command.function(), self.command.arguments())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let input = inputs.first().map(|input| input.schema().inner().clone());
        let schema = self.schema_after(input).to_dfschema_ref()?;
        Ok(Self { command: self.command.clone(), inputs, schema })
    }
}

#[derive(Debug)]
struct CommandExec {
    command: Fixed<Box<dyn Command>>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl DisplayAs for CommandExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> std::fmt::Result {
        super::display(self.name(), self.command.function(), &self.command.arguments(), format, f)
    }
}

impl ExecutionPlan for CommandExec {
    fn name(&self) -> &str {
        "TabPfnCommandExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (command, properties) = (self.command.clone(), self.properties.clone());
        Ok(Arc::new(Self { command, inputs, properties, metrics: Default::default() }))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // A view or a prepared statement may have been planned before the session became read-only.
        let function = self.command.function();
        check_allowed(function, &Settings::of(context.session_config().options()))
            .map_err(|e| blame(function, e))?;
        let inputs = self.inputs.iter().map(|input| execute_stream(input.clone(), context.clone()));
        let (inputs, command) = (inputs.collect::<Result<_>>()?, self.command.clone());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let table = futures::stream::once(async move {
            let _timer = metrics.elapsed_compute().timer();
            let table = command.run(inputs, &context).await.map_err(|e| blame(command.function(), e))?;
            Ok(table.record_output(&metrics))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), table)))
    }
}
