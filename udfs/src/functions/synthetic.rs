//! `tabpfn_synthetic`: a table drawn from the pretraining prior.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use tabpfn_pretrain::{Shape, Task};

use super::Function;
use crate::call::Call;
use crate::compute::compute;
use crate::memory::reserve_advising;
use crate::plan::{Command, command};
use crate::session::{Running, TabPfn};

pub(super) const SYNTHETIC: Function = Function {
    name: "tabpfn_synthetic",
    usage: "tabpfn_synthetic(rows => 1000, features => 10, classes => 2, seed => 0)",
    plan,
};

#[derive(Debug)]
struct Synthetic {
    shape: Shape,
    seed: usize,
    schema: SchemaRef,
}

fn plan(mut call: Call, _: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let rows = call.option("rows")?.unwrap_or(1000);
    let features = call.option("features")?.unwrap_or(10);
    let classes = call.option("classes")?.unwrap_or(2);
    let seed = call.option("seed")?.unwrap_or(0);
    call.finish()?;
    // Some tasks end in rows that lie later, or further out, than the others: a fifth of them.
    let context = (rows - rows / 5).max(classes);
    let shape = Shape::new(rows, context, features, classes).map_err(DataFusionError::Plan)?;
    let feature = |at| Field::new(format!("x{at}"), DataType::Float64, true);
    let target = Field::new("target", if classes == 0 { DataType::Float64 } else { DataType::Utf8 }, false);
    let schema = Arc::new(Schema::new((0..features).map(feature).chain([target]).collect::<Vec<_>>()));
    command(Synthetic { shape, seed, schema: schema.clone() }, schema, Vec::new())
}

#[async_trait]
impl Command for Synthetic {
    fn function(&self) -> &'static str {
        SYNTHETIC.name
    }

    fn arguments(&self) -> String {
        format!("{}, seed={}", self.shape, self.seed)
    }

    async fn run(&self, _: Vec<SendableRecordBatchStream>, context: &TaskContext) -> Result<RecordBatch> {
        let (shape, seed, schema) = (self.shape, self.seed as u64, self.schema.clone());
        // The table as Arrow columns is smaller than what drawing it takes.
        let memory = reserve_advising("the table", shape.bytes(), "ask for fewer rows or features", context)?;
        let draw = move |_: &_| Ok((table(Task::draw(shape, seed), schema), memory));
        compute(&Running::default(), draw).await?.0
    }
}

fn table(task: Task, schema: SchemaRef) -> Result<RecordBatch> {
    let numbers = |values: &[f32]| -> ArrayRef {
        Arc::new(values.iter().map(|&x| (!x.is_nan()).then_some(f64::from(x))).collect::<Float64Array>())
    };
    let mut columns: Vec<_> = task.features.into_iter().map(|column| numbers(&column.values)).collect();
    columns.push(match schema.field(columns.len()).data_type() {
        DataType::Float64 => numbers(&task.target),
        _ => Arc::new(StringArray::from_iter_values(task.target.iter().map(|class| format!("c{class}")))),
    });
    Ok(RecordBatch::try_new(schema, columns)?)
}
