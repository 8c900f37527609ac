//! The shape "stream rows against tables of the session", as a logical node. The tables are not among
//! its inputs, since filters and limits are pushed into all of those.

use std::collections::HashSet;
use std::fmt::{Debug, Formatter};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, DFSchemaRef, Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;

use super::Fixed;
use super::reading_exec::ReadingExec;
use crate::errors::blame;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

#[async_trait]
pub(crate) trait Reader: Debug + Send + Sync + 'static {
    fn function(&self) -> &'static str;

    /// What EXPLAIN shows.
    fn arguments(&self) -> String;

    /// Plans the tables anew for each run, so that a view or a prepared statement sees them as they are then.
    async fn tables(&self, session: &dyn Session) -> Result<Vec<LogicalPlan>>;

    async fn run(
        &self,
        rows: SendableRecordBatchStream,
        tables: Vec<Arc<dyn ExecutionPlan>>,
        output: SchemaRef,
        context: Arc<TaskContext>,
    ) -> Result<Batches>;
}

/// What a reader does with its input.
#[derive(Debug)]
pub(crate) enum Rows {
    /// It adds columns to each row, for which it `needs` these. Filters and limits pass below it if the
    /// rows are `independent`.
    Extended { needs: Vec<String>, independent: bool },
    /// It makes other rows from them all.
    Consumed,
}

/// Plans a reader whose own columns are `fields`.
pub(crate) fn reading(
    reader: impl Reader,
    input: LogicalPlan,
    rows: Rows,
    fields: Fields,
) -> Result<LogicalPlan> {
    let call = Fixed(Arc::new(ReadingCall { reader: Box::new(reader), rows, fields }));
    let node = ReadingNode::new(call, input)?;
    let open = node.supports_limit_pushdown();
    let plan = LogicalPlan::Extension(Extension { node: Arc::new(node) });
    if open { Ok(plan) } else { super::fenced(plan) }
}

#[derive(Debug)]
pub(super) struct ReadingCall {
    pub reader: Box<dyn Reader>,
    pub rows: Rows,
    pub fields: Fields,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ReadingNode {
    call: Fixed<ReadingCall>,
    input: LogicalPlan,
    schema: DFSchemaRef,
}

impl PartialOrd for ReadingNode {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        (&self.call, &self.input).partial_cmp(&(&other.call, &other.input))
    }
}

tokio::task_local! {
    /// The calls whose tables are being planned.
    static PLANNING: Vec<Fixed<ReadingCall>>;
}

impl ReadingNode {
    fn new(call: Fixed<ReadingCall>, input: LogicalPlan) -> Result<Self> {
        let own = DFSchema::try_from(Schema::new(call.fields.clone()))?;
        let schema = if matches!(call.rows, Rows::Consumed) { own } else { input.schema().join(&own)? };
        Ok(Self { call, input, schema: schema.into() })
    }

    pub async fn to_physical(
        &self,
        input: Arc<dyn ExecutionPlan>,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let outer = PLANNING.try_with(Vec::clone).unwrap_or_default();
        let plan_tables = async {
            if outer.contains(&self.call) {
                return plan_err!(
                    "a declared view is made from this very call; declare the tables under it instead"
                );
            }
            let mut tables = Vec::new();
            for table in self.call.reader.tables(session).await? {
                tables.push(session.create_physical_plan(&table).await?);
            }
            Ok(tables)
        };
        let tables =
            PLANNING.scope([&outer[..], std::slice::from_ref(&self.call)].concat(), plan_tables).await;
        let tables = tables.map_err(|error| blame(self.call.reader.function(), error))?;
        Ok(Arc::new(ReadingExec::new(self.call.clone(), input, tables)))
    }
}

impl UserDefinedLogicalNodeCore for ReadingNode {
    fn name(&self) -> &str {
        "TabPfnRead"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Self::new(self.call.clone(), inputs.remove(0))
    }

    fn fmt_for_explain(&self, f: &mut Formatter) -> std::fmt::Result {
        write!(f, "TabPfnRead: {}({})", self.call.reader.function(), self.call.reader.arguments())
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.call.fields.iter().map(|field| field.name().clone()).collect()
    }

    fn supports_limit_pushdown(&self) -> bool {
        matches!(self.call.rows, Rows::Extended { independent: true, .. })
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        let Rows::Extended { needs, .. } = &self.call.rows else { return None };
        let columns = self.input.schema().fields().iter().enumerate();
        let needed = columns.filter(|(at, field)| wanted.contains(at) || needs.contains(field.name()));
        Some(vec![needed.map(|(at, _)| at).collect()])
    }
}
