//! A task as a plan of one node, whose one row is the reply.

use std::fmt::Formatter;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{LargeBinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use tabpfn_udfs::spread::Worker;

#[derive(Debug)]
pub(crate) struct TaskExec {
    task: Bytes,
    properties: Arc<PlanProperties>,
}

impl TaskExec {
    pub fn plan(task: Bytes) -> Arc<dyn ExecutionPlan> {
        let schema = Schema::new(vec![Field::new("reply", DataType::LargeBinary, false)]);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema.into()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Arc::new(Self { task, properties: properties.into() })
    }
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter) -> std::fmt::Result {
        write!(f, "{}: bytes={}", self.name(), self.task.len())
    }
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        "TabPfnTaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let worker = context.session_config().get_extension::<Worker>();
        let worker = worker.ok_or_else(|| internal_datafusion_err!("a task runs only on a worker"))?;
        let (task, schema) = (self.task.clone(), self.schema());
        let reply = async move {
            let reply = LargeBinaryArray::from_iter_values([worker.answer(&task, &context).await?]);
            Ok(RecordBatch::try_new(schema, vec![Arc::new(reply)])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(reply))))
    }
}

#[derive(Debug)]
pub(crate) struct TaskCodec;

impl PhysicalExtensionCodec for TaskCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(TaskExec::plan(Bytes::copy_from_slice(bytes)))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(node) = node.downcast_ref::<TaskExec>() else { return internal_err!("it is no task") };
        bytes.extend_from_slice(&node.task);
        Ok(())
    }
}
