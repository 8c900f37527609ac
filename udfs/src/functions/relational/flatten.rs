//! `tabpfn_flatten`: adds features from related tables to rows, as of each row's time.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;

use super::Function;
use crate::call::Call;
use crate::relational::Flattening;
use crate::session::TabPfn;

pub(super) const FLATTEN: Function = Function {
    name: "tabpfn_flatten",
    usage: "tabpfn_flatten(data, entity => 'table', key => 'column', time => 'column')",
    plan,
};

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let (rows, target) = (call.table()?, call.option::<String>("target")?);
    let Some(flattening) = Flattening::parse(&mut call, tabpfn, &rows, target.as_deref())? else {
        return call.missing("entity");
    };
    let prefix: String = call.option("prefix")?.unwrap_or_default();
    call.finish()?;
    flattening.training(FLATTEN.name, rows, &prefix)
}
