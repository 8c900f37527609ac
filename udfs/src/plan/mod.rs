//! The shapes of plan node that all functions share.

mod command;
mod partition;
mod reading;
mod reading_exec;
mod scorer;
mod scoring;
mod scoring_exec;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNode};
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use command::CommandNode;
pub(crate) use command::{Command, command};
use reading::ReadingNode;
pub(crate) use reading::{Batches, Reader, Rows, reading};
pub(crate) use scorer::{Ready, Scorer, Trainer, WithModel};
use scoring::ScoringNode;
pub(crate) use scoring::{ModelSource, USE_A_PREFIX, check_names, scoring};

#[derive(Debug)]
pub(crate) struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self)])
            .create_physical_plan(plan, session)
            .await
    }
}

#[async_trait]
impl ExtensionPlanner for Planner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if let Some(node) = node.as_any().downcast_ref::<ScoringNode>() {
            return node.to_physical(inputs[0].clone(), session).await.map(Some);
        }
        if let Some(node) = node.as_any().downcast_ref::<ReadingNode>() {
            return node.to_physical(inputs[0].clone(), session).await.map(Some);
        }
        Ok(node.as_any().downcast_ref::<CommandNode>().map(|node| node.to_physical(inputs.to_vec())))
    }
}

/// A part of a node that stays the same through optimisation. Each call in a statement is its own,
/// so these compare by identity.
#[derive(Debug)]
pub(crate) struct Fixed<T>(pub Arc<T>);

impl<T> Clone for Fixed<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> std::ops::Deref for Fixed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PartialEq for Fixed<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Fixed<T> {}

impl<T> PartialOrd for Fixed<T> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Arc::as_ptr(&self.0).partial_cmp(&Arc::as_ptr(&other.0))
    }
}

impl<T> std::hash::Hash for Fixed<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// One line for EXPLAIN, or one for each argument in its tree format.
pub(crate) fn display(
    node: &str,
    function: &str,
    arguments: &str,
    format: DisplayFormatType,
    f: &mut std::fmt::Formatter,
) -> std::fmt::Result {
    match format {
        DisplayFormatType::TreeRender => {
            write!(f, "function={function}\n{}", arguments.replace(", ", "\n"))
        }
        _ => write!(f, "{node}: {function}({arguments})"),
    }
}

/// DataFusion pushes a filter with no columns, such as `random() < 0.5`, into any node's inputs. Only a limit
/// stops it.
fn fenced(plan: LogicalPlan) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(plan).limit(0, Some(isize::MAX as usize >> 1))?.build()
}
