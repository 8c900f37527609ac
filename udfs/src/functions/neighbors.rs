//! `tabpfn_neighbors`: the training rows that each row attends to most.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Fields;
use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{Job, Model};

use super::Function;
use crate::call::Call;
use crate::plan::Scorer;
use crate::serving::Serving;
use crate::session::TabPfn;

pub(super) const NEIGHBORS: Function =
    Function { name: "tabpfn_neighbors", usage: "tabpfn_neighbors('model', data, k => 5)", plan };

/// About the most rows that one call returns.
const RESULT_ROWS: usize = 1 << 16;

#[derive(Debug)]
struct Neighbors {
    k: usize,
    prefix: String,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let (k, prefix) = (call.option("k")?.unwrap_or(5), call.option("prefix")?.unwrap_or_default());
    Serving::parse(call, NEIGHBORS.name, tabpfn)?.score(Neighbors { k, prefix }, tabpfn)
}

impl Scorer for Neighbors {
    fn function(&self) -> &'static str {
        NEIGHBORS.name
    }

    fn fields(&self, model: &Model) -> tabpfn_engine::Result<Fields> {
        model.neighbor_count(self.k)?;
        model.neighbor_fields(&self.prefix)
    }

    fn repeats_rows(&self) -> bool {
        true
    }

    fn rows_per_call(&self, model: &Model) -> usize {
        model.rows_per_call().min(RESULT_ROWS / self.k)
    }

    fn bytes(&self, model: &Model, rows: usize) -> usize {
        model.neighbors_bytes(rows, self.k)
    }

    fn score(&self, model: &Model, rows: &RecordBatch, job: &Job) -> tabpfn_engine::Result<RecordBatch> {
        model.neighbors(job, rows, self.k, &self.prefix)
    }
}
