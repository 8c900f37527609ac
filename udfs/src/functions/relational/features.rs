//! `tabpfn_features`: the features that `tabpfn_flatten` gives an entity, and what it skips.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::common::Result;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

use super::Function;
use crate::call::Call;
use crate::relational::{Snapshot, plan_features};
use crate::session::TabPfn;

pub(super) const FEATURES: Function =
    Function { name: "tabpfn_features", usage: "tabpfn_features('table')", plan };

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let (entity, horizon) = (call.table_name()?, call.option("horizon")?);
    let snapshot = Snapshot::new(&entity, &tabpfn.declarations, call.context())?;
    let (plan, skipped) = plan_features(&mut call, snapshot, horizon)?;
    call.finish()?;

    let (features, others) = (plan.features().iter(), skipped.iter());
    let names =
        features.clone().map(|feature| feature.name()).chain(others.clone().map(|other| &*other.name));
    let types = features.clone().map(|feature| Some(feature.field().data_type().to_string()));
    let depths = features.clone().map(|feature| Some(feature.depth() as i64));
    let reasons = features.map(|_| None).chain(others.clone().map(|other| Some(&other.why)));
    let table = RecordBatch::try_from_iter_with_nullable([
        ("feature", Arc::new(names.map(Some).collect::<StringArray>()) as ArrayRef, false),
        ("type", Arc::new(types.chain(others.clone().map(|_| None)).collect::<StringArray>()), true),
        ("depth", Arc::new(depths.chain(others.map(|_| None)).collect::<Int64Array>()), true),
        ("skipped", Arc::new(reasons.collect::<StringArray>()), true),
    ])?;
    let table = MemTable::try_new(table.schema(), vec![vec![table]])?;
    LogicalPlanBuilder::scan(FEATURES.name, provider_as_source(Arc::new(table)), None)?.build()
}
