//! Many clients of one session fit, predict, replace, drop and cancel at once.
//!
//! `cargo bench --bench soak` runs for ten minutes, and also checks that the heap is back where it began.
//! `cargo test` runs it for a few seconds.

use std::alloc::System;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::time::{sleep, timeout};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const CLIENTS: u64 = 32;
const SHARED_NAMES: usize = 4;
/// Models that give different answers, by their seed.
const VERSIONS: usize = 4;
/// A statement that takes this long is stuck.
const DEADLOCK: Duration = Duration::from_secs(180);
/// What threads keep for their next piece of work.
const HEAP_SLACK: usize = 4 << 20;

type Counts = BTreeMap<&'static str, usize>;

fn options(version: usize) -> String {
    format!("target => 'target', estimators => 1, seed => {version}")
}

fn fit(name: &str, version: usize) -> String {
    format!("SELECT * FROM tabpfn_fit('{name}', train, {}, replace => true)", options(version))
}

fn predict(arguments: &str) -> String {
    format!("SELECT x0, probability FROM tabpfn_predict({arguments}) ORDER BY x0, probability")
}

async fn run(ctx: &SessionContext, sql: &str) -> Result<RecordBatch> {
    let rows = async {
        let frame = datafusion_tabpfn::sql(ctx, sql).await?;
        let schema = frame.schema().inner().clone();
        Ok(concat_batches(&schema, &frame.collect().await?)?)
    };
    timeout(DEADLOCK, rows).await.unwrap_or_else(|_| panic!("stuck: {sql}"))
}

async fn client(ctx: SessionContext, id: u64, expected: Arc<Vec<RecordBatch>>, end: Instant) -> Counts {
    let (mut rng, own, mut counts) = (SmallRng::seed_from_u64(id), format!("own{id}"), Counts::new());
    while Instant::now() < end {
        let (shared, version) =
            (format!("m{}", rng.random_range(..SHARED_NAMES)), rng.random_range(..VERSIONS));
        let one_call = predict(&format!("train, data, {}", options(version)));
        let done = match rng.random_range(0..10) {
            0 | 1 => run(&ctx, &fit(&shared, version)).await.map(|_| "replaced"),
            2 => run(&ctx, &format!("DROP MODEL IF EXISTS {shared}")).await.map(|_| "dropped"),
            3..=5 => match run(&ctx, &predict(&format!("'{shared}', data"))).await {
                Err(error) if error.to_string().contains("there is no model") => Ok("found no model"),
                answers => answers.map(|answers| {
                    assert!(expected.contains(&answers), "an answer is that of no version");
                    "predicted"
                }),
            },
            6 => {
                run(&ctx, &fit(&own, version)).await.unwrap();
                assert_eq!(run(&ctx, &predict(&format!("'{own}', data"))).await.unwrap(), expected[version]);
                run(&ctx, &format!("DROP MODEL {own}")).await.map(|_| "used its own model")
            }
            7 => run(&ctx, &one_call).await.map(|answers| {
                assert_eq!(answers, expected[version]);
                "predicted in one call"
            }),
            _ => {
                let sql = &[fit(&shared, version), predict(&format!("'{shared}', data")), one_call];
                let patience = Duration::from_secs_f64(10f64.powf(rng.random_range(-3.5..0.0)));
                let outcome = timeout(patience, run(&ctx, &sql[rng.random_range(..sql.len())])).await;
                Ok(if outcome.is_ok() { "cancelled too late" } else { "cancelled" })
            }
        };
        *counts.entry(done.unwrap()).or_default() += 1;
    }
    counts
}

/// Returns the heap's size once the clients are done and the session is empty.
async fn round(ctx: &SessionContext, expected: &Arc<Vec<RecordBatch>>, seconds: u64) -> usize {
    let end = Instant::now() + Duration::from_secs(seconds);
    let clients = (0..CLIENTS).map(|id| tokio::spawn(client(ctx.clone(), id, expected.clone(), end)));
    let mut counts = Counts::new();
    for (what, count) in futures::future::try_join_all(clients).await.unwrap().into_iter().flatten() {
        *counts.entry(what).or_default() += count;
    }
    for name in 0..SHARED_NAMES {
        run(ctx, &format!("DROP MODEL IF EXISTS m{name}")).await.unwrap();
    }
    // Cancelled work stops at the end of its block.
    let (tabpfn, pool) = (datafusion_tabpfn::register(ctx), ctx.runtime_env().memory_pool.clone());
    let idle = async {
        while pool.reserved() > 0 || !tabpfn.progress().is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(DEADLOCK, idle).await.expect("memory is still reserved, or work still runs");
    let heap = HEAP.stats().bytes_allocated - HEAP.stats().bytes_deallocated;
    println!("{seconds} s: {counts:?}; the heap then holds {} KiB", heap >> 10);
    heap
}

#[tokio::main]
async fn main() -> Result<()> {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(4 << 30, 1.0).build_arc()?;
    let ctx = SessionContext::new_with_config_rt(SessionConfig::new(), runtime);
    datafusion_tabpfn::register(&ctx);
    run(&ctx, "CREATE TABLE data AS SELECT * FROM tabpfn_synthetic(rows => 400, features => 4, seed => 1)")
        .await?;
    run(&ctx, "CREATE TABLE train AS SELECT * FROM data ORDER BY x1, x2 LIMIT 100").await?;
    let mut expected = Vec::new();
    for version in 0..VERSIONS {
        let answers = run(&ctx, &predict(&format!("train, data, {}", options(version)))).await?;
        assert!(!expected.contains(&answers), "two versions are alike");
        expected.push(answers);
    }

    let expected = Arc::new(expected);
    let before = round(&ctx, &expected, 4).await;
    if std::env::args().any(|argument| argument == "--bench") {
        let after = round(&ctx, &expected, 600).await;
        assert!(after < before + HEAP_SLACK, "the heap grew");
    }
    Ok(())
}
