//! The shape "stream rows against a model", as a logical node. Rows are independent, so filters and
//! limits pass below it and unused columns are never read.

use std::collections::HashSet;
use std::fmt::{Debug, Formatter};
use std::sync::Arc;

use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, DFSchemaRef, FunctionalDependencies, ParamValues, Result, plan_err};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore, placeholder};
use datafusion::physical_plan::ExecutionPlan;

use super::Fixed;
use super::scorer::{Scorer, Trainer, WithModel};
use super::scoring_exec::{Provider, ScoringExec};
use crate::errors::blame;
use crate::serving::Named;
use crate::session::TabPfn;

#[derive(Clone, Debug)]
pub(crate) enum ModelSource {
    Kept(Named, Arc<dyn Scorer>),
    /// `train` is not one of the node's inputs, since filters and limits are pushed into all of those.
    Fitted {
        trainer: Arc<dyn Trainer>,
        train: LogicalPlan,
    },
}

/// Plans `data` with the answers' `fields` after its own columns.
pub(crate) fn scoring(
    tabpfn: &Arc<TabPfn>,
    source: ModelSource,
    data: LogicalPlan,
    fields: Fields,
) -> Result<LogicalPlan> {
    check_names(&data, &fields, USE_A_PREFIX)?;
    let (function, repeats_rows) = match &source {
        ModelSource::Kept(_, scorer) => (scorer.function(), scorer.repeats_rows()),
        ModelSource::Fitted { trainer, .. } => (trainer.function(), false),
    };
    let call = Fixed(Arc::new(ScoringCall { function, repeats_rows, tabpfn: tabpfn.clone(), fields }));
    Ok(LogicalPlan::Extension(Extension {
        node: Arc::new(ScoringNode::new(call, Fixed(source.into()), data)?),
    }))
}

pub(crate) const USE_A_PREFIX: &str = "add prefix => 'p_' to rename the new ones";

/// Refuses new columns that are named like those of `data`.
pub(crate) fn check_names(data: &LogicalPlan, fields: &Fields, advice: &str) -> Result<()> {
    let taken: HashSet<_> = data.schema().fields().iter().map(|field| field.name()).collect();
    match fields.iter().map(|field| field.name()).find(|name| taken.contains(name)) {
        Some(name) => plan_err!("the data already has a column '{name}'; {advice}"),
        None => Ok(()),
    }
}

#[derive(Debug)]
pub(super) struct ScoringCall {
    pub function: &'static str,
    pub repeats_rows: bool,
    pub tabpfn: Arc<TabPfn>,
    pub fields: Fields,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ScoringNode {
    call: Fixed<ScoringCall>,
    source: Fixed<ModelSource>,
    data: LogicalPlan,
    schema: DFSchemaRef,
}

impl PartialOrd for ScoringNode {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        (&self.call, &self.source, &self.data).partial_cmp(&(&other.call, &other.source, &other.data))
    }
}

impl ScoringNode {
    fn new(call: Fixed<ScoringCall>, source: Fixed<ModelSource>, data: LogicalPlan) -> Result<Self> {
        let mut schema = data.schema().join(&DFSchema::try_from(Schema::new(call.fields.clone()))?)?;
        if call.repeats_rows {
            // A primary key is no longer unique.
            schema = schema.with_functional_dependencies(FunctionalDependencies::empty())?;
        }
        Ok(Self { call, source, data, schema: schema.into() })
    }

    pub async fn to_physical(
        &self,
        data: Arc<dyn ExecutionPlan>,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let provider = match &*self.source {
            ModelSource::Kept(named @ Named { name, .. }, scorer) => {
                let current = || {
                    let kept = named.current(&self.call.tabpfn)?;
                    if scorer.fields(&kept.model).ok().as_ref() != Some(&self.call.fields) {
                        return plan_err!(
                            "the model '{name}' now gives other columns or types; create the view or statement again"
                        );
                    }
                    Ok(kept)
                };
                let kept = current().map_err(|error| blame(self.call.function, error))?;
                Provider::Kept(name.clone(), WithModel { scorer: scorer.clone(), kept })
            }
            ModelSource::Fitted { trainer, train } => Provider::Fitted {
                trainer: trainer.clone(),
                train: session.create_physical_plan(train).await?,
            },
        };
        Ok(Arc::new(ScoringExec::new(self.call.clone(), provider, data)?))
    }

    /// The parameters, such as `$1`, in the training query.
    fn parameters(&self) -> Vec<String> {
        let ModelSource::Fitted { train, .. } = &*self.source else { return Vec::new() };
        let mut names = Vec::from_iter(train.get_parameter_names().unwrap_or_default());
        names.sort();
        names
    }
}

impl UserDefinedLogicalNodeCore for ScoringNode {
    fn name(&self) -> &str {
        "TabPfnScore"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.data]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    /// Shows DataFusion the training query's parameters, so that it binds them.
    fn expressions(&self) -> Vec<Expr> {
        self.parameters().into_iter().map(placeholder).collect()
    }

    fn with_exprs_and_inputs(&self, expressions: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let bound = |(name, expression): (String, Expr)| {
            Some((name.get(1..)?.to_owned(), expression.unalias().as_literal()?.clone().into()))
        };
        let values: Option<std::collections::HashMap<_, _>> =
            self.parameters().into_iter().zip(expressions).map(bound).collect();
        let source = match (&*self.source, values) {
            (ModelSource::Fitted { trainer, train }, Some(values)) if !values.is_empty() => {
                let train = train.clone().replace_params_with_values(&ParamValues::Map(values))?;
                Fixed(Arc::new(ModelSource::Fitted { trainer: trainer.clone(), train }))
            }
            _ => self.source.clone(),
        };
        Self::new(self.call.clone(), source, inputs.remove(0))
    }

    fn fmt_for_explain(&self, f: &mut Formatter) -> std::fmt::Result {
        match &*self.source {
            ModelSource::Kept(Named { name, .. }, _) => {
                write!(f, "TabPfnScore: {}(model={name})", self.call.function)
            }
            ModelSource::Fitted { trainer, .. } => {
                write!(f, "TabPfnScore: {}({})", self.call.function, trainer.arguments())
            }
        }
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.call.fields.iter().map(|field| field.name().clone()).collect()
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        let columns = self.data.schema().as_arrow();
        let mut needed = match &*self.source {
            ModelSource::Kept(Named { name, .. }, _) => {
                self.call.tabpfn.model(name)?.feature_positions(columns).ok()?
            }
            // With no candidate, the error that follows should list every column.
            ModelSource::Fitted { trainer, .. } => {
                Some(trainer.fitting().candidates(columns)).filter(|found| !found.is_empty())?
            }
        };
        needed.extend(wanted.iter().filter(|&&column| column < columns.fields().len()));
        needed.sort_unstable();
        needed.dedup();
        Some(vec![needed])
    }
}
