//! `tabpfn_save`: writes a model to a file.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{SAVED_MODEL_SIGNATURE_BYTES, is_saved_model};

use super::Function;
use crate::call::Call;
use crate::compute::compute;
use crate::location::Location;
use crate::memory::reserve_for;
use crate::plan::{Command, command};
use crate::session::TabPfn;

pub(super) const SAVE: Function =
    Function { name: "tabpfn_save", usage: "tabpfn_save('model', 'path')", plan };

#[derive(Debug)]
struct Save {
    tabpfn: Arc<TabPfn>,
    model: String,
    location: Location,
    replace: bool,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let (model, location) = (call.model()?, Location::parse(call.text("a path or URL")?)?);
    let replace = call.option("replace")?.unwrap_or(true);
    call.finish()?;
    tabpfn.get(&model)?;
    let save = Save { tabpfn: tabpfn.clone(), model, location, replace };
    let schema = save.report(0)?.schema();
    command(save, schema, Vec::new())
}

impl Save {
    fn report(&self, bytes: usize) -> Result<RecordBatch> {
        let text = |text: String| Arc::new(StringArray::from(vec![text])) as ArrayRef;
        Ok(RecordBatch::try_from_iter([
            ("model", text(self.model.clone())),
            ("url", text(self.location.to_string())),
            ("bytes", Arc::new(Int64Array::from(vec![bytes as i64]))),
        ])?)
    }
}

#[async_trait]
impl Command for Save {
    fn function(&self) -> &'static str {
        SAVE.name
    }

    fn arguments(&self) -> String {
        format!("model={}, url={}", self.model, self.location)
    }

    async fn run(&self, _: Vec<SendableRecordBatchStream>, context: &TaskContext) -> Result<RecordBatch> {
        let (kept, location) = (self.tabpfn.get(&self.model)?, &self.location);
        match location.peek(SAVED_MODEL_SIGNATURE_BYTES, context).await? {
            Some(_) if !self.replace => {
                return exec_err!("'{location}' exists; choose another path, or use replace => true");
            }
            Some((size, start)) if size > 0 && !is_saved_model(&start) => {
                return exec_err!(
                    "'{location}' holds something other than a model; choose another path, or delete it"
                );
            }
            _ => {}
        }
        // The model's tensors in their portable form, and then the file.
        let memory = reserve_for("saving", 2 * kept.model.bytes(), context)?;
        let running = self.tabpfn.start();
        let (file, _memory) = compute(&running, move |_| Ok((kept.model.to_bytes()?, memory))).await?;
        let bytes = file.len();
        location.write(file.into(), context).await?;
        self.report(bytes)
    }
}
