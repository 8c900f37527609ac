//! The table functions, one to a file, and the relation planner that finds them.

mod columns;
mod distill;
mod drop;
mod embed;
mod evaluate;
mod explain;
mod fit;
mod forecast;
mod importance;
mod impute;
mod load;
mod models;
mod neighbors;
mod predict;
mod relational;
mod save;
mod synthetic;
mod uplift;

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::TableFactor;

use crate::call::Call;
use crate::errors::blame;
use crate::session::TabPfn;
use crate::settings::Settings;
pub(crate) use explain::Explain;
pub(crate) use predict::Predict;

struct Function {
    name: &'static str,
    usage: &'static str,
    plan: fn(Call, &Arc<TabPfn>) -> Result<LogicalPlan>,
}

const FUNCTIONS: &[&[Function]] = &[
    &[fit::FIT, predict::PREDICT, models::MODELS, columns::COLUMNS, drop::DROP, save::SAVE, load::LOAD],
    &[evaluate::EVALUATE, explain::EXPLAIN, importance::IMPORTANCE, neighbors::NEIGHBORS, embed::EMBED],
    relational::FUNCTIONS,
    &[distill::DISTILL, synthetic::SYNTHETIC],
    &[forecast::FORECAST, uplift::UPLIFT, impute::IMPUTE],
];

/// Those that change the session or touch files.
const WRITING: [Function; 6] =
    [fit::FIT, drop::DROP, save::SAVE, load::LOAD, distill::DISTILL, relational::RELATE];

pub(crate) fn check_allowed(function: &str, settings: &Settings) -> Result<()> {
    if settings.read_only && WRITING.iter().any(|writing| writing.name == function) {
        return plan_err!("tabpfn.read_only is set, so this session cannot change models or touch files");
    }
    Ok(())
}

#[derive(Debug)]
pub(crate) struct Functions(pub Arc<TabPfn>);

impl RelationPlanner for Functions {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table { name, args: Some(arguments), alias, with_ordinality, sample, .. } =
            &relation
            && let [name] = &name.0[..]
            && let Some(name) = name.as_ident()
            && let Some(function) = FUNCTIONS
                .iter()
                .copied()
                .flatten()
                .find(|function| name.value.eq_ignore_ascii_case(function.name))
        {
            if *with_ordinality || sample.is_some() || arguments.settings.is_some() {
                return plan_err!("{} takes no WITH ORDINALITY, TABLESAMPLE or SETTINGS", function.name);
            }
            let allowed = check_allowed(function.name, &Settings::of(context.context_provider().options()));
            let call = allowed.and_then(|()| Call::new(arguments.args.clone(), function.usage, context));
            let plan =
                call.and_then(|call| (function.plan)(call, &self.0)).map_err(|e| blame(function.name, e))?;
            // Like any table function, it goes by its own name unless it is given another.
            let plan = if alias.is_some() {
                plan
            } else {
                LogicalPlanBuilder::from(plan).alias(function.name)?.build()?
            };
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))));
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}
