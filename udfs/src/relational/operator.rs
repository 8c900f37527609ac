//! The operator that adds a [`Flattening`]'s features to rows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use tabpfn_relational::{Database, Error, Flattener, Host, Instant, Span, instants};

use super::findings::Findings;
use super::scan::scan;
use super::{Flattening, Work};
use crate::plan::{Batches, Reader};

/// How far past the end of the data a model without a horizon may predict.
const DEFAULT_REACH: Span = Span::days(30);
/// Rows are flattened about this many values at a time.
const BATCH_VALUES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(super) enum Use {
    /// Past labels come from the rows themselves.
    Training,
    Predicting {
        history: Option<RecordBatch>,
    },
    /// They come from the key, time and label of this query.
    PredictingAfter(Box<LogicalPlan>),
}

#[derive(Clone, Debug)]
pub(super) struct Flatten {
    pub function: &'static str,
    /// With the key and time as these rows spell them.
    pub flattening: Arc<Flattening>,
    pub usage: Use,
}

impl Flattening {
    /// The session's tables that are needed, with their positions and columns.
    fn reads(&self) -> impl Iterator<Item = (usize, Vec<String>)> {
        self.plan
            .reads()
            .into_iter()
            .take(self.tables.len())
            .enumerate()
            .filter(|(_, columns)| !columns.is_empty())
    }
}

#[async_trait]
impl Reader for Flatten {
    fn function(&self) -> &'static str {
        self.function
    }

    fn arguments(&self) -> String {
        self.flattening.to_string()
    }

    async fn tables(&self, session: &dyn Session) -> Result<Vec<LogicalPlan>> {
        let (Flattening { plan, tables, .. }, mut plans) = (&*self.flattening, Vec::new());
        for (at, columns) in self.flattening.reads() {
            plans.push(scan(&tables[at], &plan.schema().tables()[at], &columns, session).await?);
        }
        if let Use::PredictingAfter(labels) = &self.usage {
            plans.push(LogicalPlan::clone(labels));
        }
        Ok(plans)
    }

    async fn run(
        &self,
        rows: SendableRecordBatchStream,
        tables: Vec<Arc<dyn ExecutionPlan>>,
        output: SchemaRef,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let (work, schema, flattening) =
            (Arc::new(Work::new(&context)), rows.schema(), self.flattening.clone());
        let mut tables = work.collect_all(tables, &context).await?;
        let (rows, history): (Batches, _) = match &self.usage {
            Use::PredictingAfter(_) => {
                let labels = tables.remove(tables.len() - 1);
                (rows.boxed(), flattening.history(&labels.schema, &labels.batches)?)
            }
            Use::Predicting { history } => (rows.boxed(), history.clone()),
            Use::Training if flattening.past_label.is_none() => (rows.boxed(), None),
            Use::Training => {
                let all = work.collect(rows).await?;
                let history = flattening.history(&schema, &all.batches)?;
                let while_held = move |batch| {
                    let _held = &all.memory;
                    Ok(batch)
                };
                (stream::iter(all.batches).map(while_held).boxed(), history)
            }
        };
        let prepare = move |host: &dyn Host| {
            let (mut database, mut held) = (Database::new(flattening.plan.schema(), host), Vec::new());
            for ((at, _), table) in flattening.reads().zip(tables) {
                database.insert(at, &table.schema, &table.batches)?;
                held.push(table.memory);
            }
            if let Some(history) = history {
                database.insert(flattening.tables.len(), &history.schema(), &[history])?;
            }
            let key = flattening.key.iter().map(|name| Ok(schema.fields()[schema.index_of(name)?].clone()));
            Flattener::new(
                &flattening.plan,
                database,
                &key.collect::<Result<Vec<_>, Error>>()?,
                flattening.as_of,
            )
        };
        let (flattener, this) = (Arc::new(work.compute(prepare).await?), self.clone());
        if self.is_for_a_fit() {
            *self.flattening.findings.lock() =
                Findings { levels: flattener.levels().clone(), ..Findings::default() };
        }

        let step = (BATCH_VALUES / output.fields().len()).max(1);
        let pieces = rows.map_ok(move |batch| {
            let starts = (0..batch.num_rows()).step_by(step);
            stream::iter(starts.map(move |at| Result::Ok(batch.slice(at, step.min(batch.num_rows() - at)))))
        });
        let extend = move |rows: RecordBatch| {
            let (this, work, flattener, output) =
                (this.clone(), work.clone(), flattener.clone(), output.clone());
            let extend = move |host: &dyn Host| {
                let features = this.features(&flattener, &rows, host)?;
                Ok(RecordBatch::try_new(output, [rows.columns(), &features].concat())?)
            };
            async move { work.compute(extend).await }
        };
        Ok(pieces.try_flatten().and_then(extend).boxed())
    }
}

impl Flatten {
    fn is_for_a_fit(&self) -> bool {
        matches!(self.usage, Use::Training) && self.flattening.wants_findings
    }

    fn features(
        &self,
        flattener: &Flattener,
        rows: &RecordBatch,
        host: &dyn Host,
    ) -> Result<Vec<ArrayRef>, Error> {
        let Flattening { key, time, as_of, .. } = &*self.flattening;
        let column = |name: &String| Ok(rows.column(rows.schema_ref().index_of(name)?).clone());
        let times = match time {
            Some(name) => instants(name, &column(name)?, host)?,
            None => vec![as_of.map_or(Instant::NEVER, Instant::next); rows.num_rows()],
        };
        if let (false, None, Some(end)) =
            (matches!(self.usage, Use::Training), as_of, flattener.end_of_data())
        {
            let reach = self.flattening.horizon().unwrap_or(DEFAULT_REACH);
            let last = end.plus(reach, 1);
            if let Some(late) = times.iter().find(|&&time| time > last && time != Instant::NEVER) {
                return Err(Error::Input(format!(
                    "a row's time is {late}, more than {reach} after the related tables end at {end}, so its entity \
                     would look idle; load newer data, or add as_of => '{end}' to use the tables as they were then"
                )));
            }
        }
        let key = key.iter().map(column).collect::<Result<Vec<_>, Error>>()?;
        if self.is_for_a_fit() {
            // No lock is held while rayon's threads work.
            let mut unseen = std::mem::take(&mut self.flattening.findings.lock().unseen);
            flattener.count_unseen(&key, &times, &mut unseen, host)?;
            self.flattening.findings.lock().unseen = unseen;
        }
        flattener.flatten(&key, &times, host)
    }
}
