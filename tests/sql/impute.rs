//! Filling missing values.

use crate::Session;

crate::slt::files!(impute, impute_types);

#[tokio::test]
async fn each_fit_is_within_the_memory_limit_and_leaves_nothing_behind() {
    let session = Session::with_memory((20 + 4 * rayon::current_num_threads()) << 20).await;
    let fill = |members| {
        format!(
            "SELECT count(x) FROM tabpfn_impute((SELECT nullif(x, 3) AS x, amount FROM t), estimators => {members})"
        )
    };
    assert_eq!(session.value(&fill(1)).await, "200");
    assert_eq!(session.reserved(), 0);
    Session::with_memory(8 << 20)
        .await
        .fails_with(&fill(256), &["tabpfn_impute", "the fit needs about"])
        .await;
}

#[tokio::test]
async fn too_many_incomplete_columns_are_refused() {
    let columns = Vec::from_iter((0..=500).map(|at| format!("nullif(id, 1) + {at} AS x{at}"))).join(", ");
    let sql = format!("SELECT count(*) FROM tabpfn_impute((SELECT {columns} FROM t))");
    Session::new()
        .await
        .fails_with(&sql, &["501 columns have missing values", "name fewer in columns"])
        .await;
}
