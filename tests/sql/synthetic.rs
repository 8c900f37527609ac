//! Tables drawn from the prior.

use crate::Session;

crate::slt::files!(synthetic);

#[tokio::test]
async fn a_table_is_drawn_within_the_memory_limit() {
    let session = Session::with_memory(8 << 20).await;
    let count = |rows| format!("SELECT count(*) FROM tabpfn_synthetic(rows => {rows})");
    session.fails_with(&count(100_000), &["tabpfn_synthetic", "needs about", "fewer rows or features"]).await;
    assert_eq!(session.value(&count(1000)).await, "1000");
    assert_eq!(session.reserved(), 0);
}
