//! The DataFusion side of datafusion-tabpfn.
//!
//! A relation planner turns each call (`call`) of one of the `functions` into a node of one of three
//! shapes (`plan`): collect a table and emit one, or stream rows against a model or against related tables.
//! Models live in the `session`, and their arithmetic runs off tokio's threads (`compute`) or on workers (`spread`).

#![warn(missing_docs)]

mod call;
mod compute;
mod errors;
mod fitting;
mod functions;
mod location;
mod memory;
mod plan;
mod relational;
mod rows;
mod saved;
mod serving;
mod session;
mod settings;
#[doc(hidden)]
pub mod spread;
mod tables;
mod weights;

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_planner::ExtensionPlanner;
use datafusion::prelude::SessionContext;

pub use session::{Progress, TabPfn};

/// Adds the `tabpfn_*` functions and the `tabpfn.*` settings to a session, and returns its models.
///
/// This replaces the session's query planner. If you have your own, use [`install`] and
/// [`extension_planner`]. Calling it again changes nothing.
pub fn register(ctx: &SessionContext) -> Arc<TabPfn> {
    let state = ctx.state_ref();
    let mut state = state.write();
    if let Some(tabpfn) = TabPfn::of(state.config()) {
        return tabpfn;
    }
    let tabpfn = install(&mut state);
    // A builder starts without the session's prepared statements and id.
    *state = SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_query_planner(Arc::new(plan::Planner))
        .build();
    tabpfn
}

/// Adds all that [`register`] does except the query planner, which must use [`extension_planner`].
pub fn install(state: &mut SessionState) -> Arc<TabPfn> {
    if let Some(tabpfn) = TabPfn::of(state.config()) {
        return tabpfn;
    }
    let tabpfn = Arc::new(TabPfn::default());
    state.config_mut().set_extension(tabpfn.clone());
    state.config_mut().options_mut().extensions.insert(settings::Settings::default());
    state.register_udtf(tables::LOOKUP_FUNCTION, Arc::new(tables::Lookup));
    state
        .register_relation_planner(Arc::new(functions::Functions(tabpfn.clone())))
        .expect("adding a relation planner cannot fail");
    tabpfn
}

/// Plans our nodes. Pass it to `DefaultPhysicalPlanner::with_extension_planners`.
pub fn extension_planner() -> Arc<dyn ExtensionPlanner + Send + Sync> {
    Arc::new(plan::Planner)
}
