//! `tabpfn_load`: reads a saved model and keeps it in the session.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{Device, SAVED_MODEL_SIGNATURE_BYTES, is_saved_model};

use super::Function;
use super::models::summaries;
use crate::call::Call;
use crate::location::Location;
use crate::memory::reserve_for;
use crate::plan::{Command, command};
use crate::saved::open_saved;
use crate::session::{Kept, TabPfn};

pub(super) const LOAD: Function =
    Function { name: "tabpfn_load", usage: "tabpfn_load('model', 'path')", plan };

#[derive(Debug)]
struct Load {
    tabpfn: Arc<TabPfn>,
    model: String,
    location: Location,
    /// Where external weights are now, if not where they were.
    weights: Option<String>,
    device: Device,
    replace: bool,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let (model, location) = (call.model()?, Location::parse(call.text("a path or URL")?)?);
    let (weights, replace) = (call.option("weights")?, call.option("replace")?.unwrap_or(true));
    call.finish()?;
    let load =
        Load { tabpfn: tabpfn.clone(), model, location, weights, device: call.settings().device, replace };
    command(load, summaries(&[])?.schema(), Vec::new())
}

#[async_trait]
impl Command for Load {
    fn function(&self) -> &'static str {
        LOAD.name
    }

    fn arguments(&self) -> String {
        format!("model={}, url={}", self.model, self.location)
    }

    async fn run(&self, _: Vec<SendableRecordBatchStream>, context: &TaskContext) -> Result<RecordBatch> {
        let (started, location) = (Instant::now(), &self.location);
        self.tabpfn.check_name(&self.model, self.replace)?;
        let size = match location.peek(SAVED_MODEL_SIGNATURE_BYTES, context).await? {
            None => {
                return exec_err!("there is no file '{location}'; give the path that tabpfn_save was given");
            }
            Some((size, start)) if is_saved_model(&start) => size,
            Some(_) => {
                return exec_err!(
                    "'{location}' is not a model that tabpfn_save wrote, or is cut short; for a checkpoint, use \
                     tabpfn_fit with weights"
                );
            }
        };
        // The file, and the model that is made of it.
        let memory = reserve_for("loading", 2 * size, context)?;
        let (file, running) = (location.read(context).await?, self.tabpfn.start());
        let (name, weights) = (location.to_string(), self.weights.as_deref());
        let (model, memory) =
            open_saved(&self.tabpfn, (file, memory), &name, weights, self.device, &running, context).await?;
        let kept = Arc::new(Kept::new(model, memory, started));
        self.tabpfn.insert(&self.model, kept.clone(), self.replace)?;
        summaries(&[(self.model.clone(), kept)])
    }
}
