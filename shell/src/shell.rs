//! Runs statements and says why a script stopped.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Instant;

use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion_tabpfn::{Script, TabPfn};
use tabpfn_sql::report;

use crate::output::{self, Format};
use crate::progress;

pub struct Shell {
    pub ctx: SessionContext,
    pub tabpfn: Arc<TabPfn>,
    pub format: Format,
    pub quiet: bool,
}

/// SQL text and where it came from. What is typed at the prompt has no name.
pub struct Source {
    pub name: Option<String>,
    pub text: String,
}

impl Source {
    pub fn decode(name: String, bytes: &[u8]) -> Result<Self, String> {
        match encoding_rs::UTF_8.decode(bytes) {
            (text, _, false) => Ok(Self { name: Some(name), text: text.replace("\r\n", "\n") }),
            _ => Err(format!("{name} is not UTF-8 text; save it as UTF-8")),
        }
    }
}

pub enum Stop {
    Failed(String),
    Interrupted,
    OutputClosed,
}

impl Shell {
    /// Runs until the first error. Ctrl-C drops the running query, which stops its work.
    pub async fn run(&self, sources: &[Source]) -> Result<(), Stop> {
        let work = async {
            for source in sources {
                let mut script = Script::new(&source.text);
                self.run_script(&mut script).await.map_err(|error| stop(&error, source, script.line()))?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            Ok(()) = tokio::signal::ctrl_c() => Err(Stop::Interrupted),
            outcome = work => outcome,
        }
    }

    async fn run_script(&self, script: &mut Script<'_>) -> Result<()> {
        while let Some(statement) = script.next_statement(&self.ctx)? {
            self.run_statement(statement).await?;
            // Lets Ctrl-C through between statements that never wait.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn run_statement(&self, statement: Statement) -> Result<()> {
        let start = Instant::now();
        let bar = progress::bar(self.quiet);
        let work = async {
            let batches = tabpfn_sql::execute(&self.ctx, statement, None).await?;
            output::print(batches, self.format, &self.ctx.copied_config().options().format, &bar).await
        };
        let rows = tokio::select! {
            rows = work => rows?,
            never = progress::follow(&self.tabpfn, &bar) => match never {},
        };
        drop(bar);
        if !self.quiet {
            let noun = if rows == 1 { "row" } else { "rows" };
            report(format_args!("{rows} {noun} in {:.3} s", start.elapsed().as_secs_f64()));
        }
        Ok(())
    }
}

fn stop(error: &DataFusionError, source: &Source, line: u64) -> Stop {
    if matches!(error, DataFusionError::IoError(error) if error.kind() == ErrorKind::BrokenPipe) {
        return Stop::OutputClosed;
    }
    let message = tabpfn_sql::message(error);
    Stop::Failed(match &source.name {
        Some(name) => format!("{name}, line {line}: {message}"),
        None => message,
    })
}
