//! `tabpfn-sql`: the command line, the threads and the exit status.

#[cfg(feature = "distributed")]
mod cluster;
mod output;
mod progress;
mod prompt;
mod shell;

use std::error::Error;
use std::io::{self, IsTerminal, Read};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use tabpfn_sql::report;

use crate::output::Format;
use crate::shell::{Shell, Source, Stop};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A SQL shell that fits and predicts with TabPFN.
///
/// Without -c and -f it opens a prompt, or runs standard input if that is not a terminal.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Run these statements; -c and -f repeat and run in the order given
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,
    /// Run the statements in this file
    #[arg(short, long)]
    file: Vec<PathBuf>,
    /// How to print results
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Leave out row counts, timings and progress bars
    #[arg(short, long)]
    quiet: bool,
    /// Threads to compute on [default: one for each core]
    #[arg(long, value_name = "N", global = true)]
    threads: Option<NonZeroUsize>,
    /// Memory for queries and models, such as 500m or 4g [default: no limit]
    #[arg(long, value_name = "SIZE", global = true)]
    memory_limit: Option<ByteSize>,
    #[cfg(feature = "distributed")]
    #[command(flatten)]
    cluster: cluster::Options,
}

fn main() -> ExitCode {
    match run() {
        Ok(Ok(()) | Err(Stop::OutputClosed)) => ExitCode::SUCCESS,
        Ok(Err(Stop::Interrupted)) => ExitCode::from(130),
        Ok(Err(Stop::Failed(message))) => fail(&message),
        Err(error) => fail(&error.downcast_ref().map_or_else(|| error.to_string(), tabpfn_sql::message)),
    }
}

fn fail(message: &str) -> ExitCode {
    report(format_args!("error: {message}"));
    ExitCode::FAILURE
}

fn run() -> Result<Result<(), Stop>, Box<dyn Error>> {
    let matches = Arguments::command().get_matches();
    let arguments = Arguments::from_arg_matches(&matches)?;
    let threads = arguments.threads.map_or_else(std::thread::available_parallelism, Ok)?.get();
    rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(work(&arguments, &matches));
    // Long enough for a dropped query to remove its spill files, without waiting for a stalled read.
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

async fn work(arguments: &Arguments, matches: &ArgMatches) -> Result<Result<(), Stop>, Box<dyn Error>> {
    let runtime = tabpfn_sql::runtime(arguments.memory_limit.map(|limit| limit.as_u64() as usize))?;
    #[cfg(feature = "distributed")]
    if let Some(role) = &arguments.cluster.role {
        if !(arguments.command.is_empty() && arguments.file.is_empty()) {
            return Err("a worker runs no statements; give them to a shell with --workers".into());
        }
        return role.play(runtime).await.map(Ok);
    }
    let sources = read_sources(arguments, matches)?;
    let ctx = tabpfn_sql::open(runtime)?;
    let tabpfn = datafusion_tabpfn::register(&ctx);
    #[cfg(feature = "distributed")]
    let cluster = arguments.cluster.attach(&ctx).await?;
    let mut shell = Shell { ctx, tabpfn, format: arguments.format, quiet: arguments.quiet };
    let outcome = if sources.is_empty() {
        prompt::run(&mut shell).await.map(Ok)
    } else {
        Ok(shell.run(&sources).await)
    };
    #[cfg(feature = "distributed")]
    if let Some(cluster) = cluster {
        cluster.close().await;
    }
    outcome
}

/// The scripts in the order given. None means that the user wants a prompt.
fn read_sources(arguments: &Arguments, matches: &ArgMatches) -> Result<Vec<Source>, Box<dyn Error>> {
    let positions = |id| matches.indices_of(id).into_iter().flatten();
    let mut sources = Vec::new();
    for (n, (position, sql)) in positions("command").zip(&arguments.command).enumerate() {
        sources.push((position, Source::decode(format!("command {}", n + 1), sql.as_bytes())?));
    }
    for (position, path) in positions("file").zip(&arguments.file) {
        let bytes =
            std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        sources.push((position, Source::decode(path.display().to_string(), &bytes)?));
    }
    if sources.is_empty() && !io::stdin().is_terminal() {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes)?;
        sources.push((0, Source::decode("standard input".to_owned(), &bytes)?));
    }
    sources.sort_by_key(|(position, _)| *position);
    Ok(sources.into_iter().map(|(_, source)| source).collect())
}
