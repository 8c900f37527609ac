//! The effects of a treatment.

use datafusion_tabpfn::Progress;
use futures::TryStreamExt;

use crate::Session;

crate::slt::files!(uplift, uplift_mistakes, uplift_qini);

const TRIAL: &str = "(SELECT x, offer, CAST(CASE WHEN offer THEN 2 * x ELSE x END AS DOUBLE) AS spent
                      FROM (SELECT x, (id / 100 + noise) % 2 = 0 AS offer FROM t))";

#[tokio::test]
async fn endless_rows_stream_in_flat_memory_which_is_then_returned() {
    let session = Session::new().await;
    session.run("SET datafusion.execution.target_partitions = 1").await;
    let sql = format!(
        "SELECT effect FROM tabpfn_uplift({TRIAL}, (SELECT value % 100 AS x FROM generate_series(1, 1000000000000)),
                                          target => 'spent', treatment => 'offer', learner => 't', estimators => 1)"
    );
    let mut stream = session.ctx.sql(&sql).await.unwrap().execute_stream().await.unwrap();
    let mut rows = stream.try_next().await.unwrap().unwrap().num_rows();
    let held = session.reserved();
    assert!(held > 200 * 1000, "a member caches over 1 kB for each row");
    for _ in 0..2 {
        rows += stream.try_next().await.unwrap().unwrap().num_rows();
        assert_eq!((session.reserved(), session.tabpfn.progress()), (held, vec![Progress::Predicting(rows)]));
    }
    drop(stream);
    assert_eq!(session.reserved(), 0);
}

#[tokio::test]
async fn a_fit_over_the_limit_is_refused() {
    let sql = format!(
        "SELECT * FROM tabpfn_uplift({TRIAL}, t, target => 'spent', treatment => 'offer', estimators => 256)"
    );
    Session::with_memory(8 << 20).await.fails_with(&sql, &["tabpfn_uplift", "the fit needs about"]).await;
}

/// Members take at most 200 features, and with under 50 rows none is preferred. The arm would be one of 601.
#[tokio::test]
async fn every_member_of_a_wide_table_sees_the_arm() {
    let features = Vec::from_iter((1..=600).map(|at| format!("sin(id * {at}) AS x{at}"))).join(", ");
    let session = Session::new().await;
    session
        .run(&format!(
            "CREATE TABLE wide AS SELECT id % 2 AS offer, id % 2 * 1.0 AS y, {features} FROM t WHERE id <= 20"
        ))
        .await;
    let sql = "SELECT min(abs(effect)) > 0
               FROM tabpfn_uplift(wide, wide, target => 'y', treatment => 'offer', learner => 's', estimators => 1)";
    assert_eq!(session.value(sql).await, "true");
}
