//! Thinking is reproducible, and is a fit like any other to the session.

use std::time::Duration;

use datafusion_tabpfn::{FitOptions, Model, PredictOptions, Progress, Thinking};

use crate::Session;

crate::slt::files!(thinking);

#[tokio::test]
async fn threads_and_row_order_change_nothing() {
    let (session, rows) = (Session::new().await, "SELECT x, noise, colour, label FROM t WHERE id <= 45");
    let table = session.run(rows).await;
    let reordered = session.run(&format!("{rows} ORDER BY noise")).await;
    let mut options = FitOptions::new("label");
    (options.thinking, options.estimators) = (Some(Thinking::Low), Some(4));
    let [one, three] = [(1, &table), (3, &reordered)].map(|(threads, rows)| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let model = pool.install(|| Model::fit(rows, &options).unwrap());
        (model.summary().notes.clone(), model.predict(&table, &PredictOptions::default()).unwrap())
    });
    assert!(one.0.concat().contains("thinking tried") && one == three);
}

const LONG: &str =
    "SELECT * FROM tabpfn_fit('m', (SELECT value AS x, sin(value) AS y FROM generate_series(1, 3000)),
                    target => 'y', thinking => 'high')";

#[tokio::test]
async fn its_memory_is_reserved_before_the_search() {
    let session = Session::with_memory(64 << 20).await;
    session.fails_with(LONG, &["tabpfn_fit", "of memory", "is available"]).await;
}

#[tokio::test]
async fn a_dropped_search_stops_and_frees_its_memory() {
    let session = Session::with_memory(8 << 30).await;
    let until = async |condition: &dyn Fn(&[Progress]) -> bool| {
        while !condition(&session.tabpfn.progress()) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::select! {
        outcome = session.try_run(LONG) => panic!("the fit ended: {outcome:?}"),
        () = until(&|progress| matches!(progress, &[Progress::Fitting(share)] if share > 0.0)) => {}
    }
    let stopped = |progress: &[Progress]| progress.is_empty() && session.reserved() == 0;
    tokio::time::timeout(Duration::from_secs(20), until(&stopped)).await.expect("it went on");
}
