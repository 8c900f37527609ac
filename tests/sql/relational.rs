//! Related tables through SQL: beside a plain join on random databases, and under a memory limit.

use datafusion::error::DataFusionError;

use crate::Session;

crate::slt::files!(
    relational_declarations,
    relational_flatten,
    relational_keys,
    relational_labels,
    relational_leaks,
    relational_fits
);

/// Customers, orders and items with NULL and dangling keys, and rows to flatten. Times are whole days.
async fn shop(session: &Session, seed: u64, orders: usize) {
    let draw = |stream: u64, below: usize| {
        format!(
            "(value * value % 9973 * {} + value * {}) % 10007 % {below}",
            31 * seed + stream,
            7 * stream + seed
        )
    };
    let day = |stream| format!("to_timestamp({} * 86400)", draw(stream, 90));
    let script = format!(
        "CREATE TABLE customers AS SELECT value AS id FROM range(12);
         CREATE TABLE orders AS
         SELECT value AS id, nullif({}, 5) AS customer, {} AS placed, nullif({}, 0) / 8.0 AS amount FROM range({orders});
         CREATE TABLE items AS SELECT {} AS parent, {} AS quantity FROM range({orders});
         CREATE TABLE asks AS SELECT value AS ask, value % 12 AS id, {} AS time FROM range(40);
         SELECT * FROM tabpfn_relate('customers', primary_key => 'id');
         SELECT * FROM tabpfn_relate('orders', primary_key => 'id', time => 'placed', foreign_keys => {{customer: customers}});
         SELECT * FROM tabpfn_relate('items', foreign_keys => {{parent: orders}})",
        draw(1, 14),
        day(2),
        draw(3, 30),
        draw(4, orders + 20),
        draw(5, 9),
        day(6),
    );
    for statement in script.split(';') {
        session.run(statement).await;
    }
}

#[tokio::test]
async fn flatten_equals_a_plain_join() {
    let month = "FILTER (WHERE placed >= time - INTERVAL '30 days')";
    let twins = [
        ("count(orders)", "count(o.id)".to_owned()),
        ("count(orders, 30d)", format!("count(o.id) {month}")),
        ("sum(orders.amount, 30d)", format!("coalesce(sum(amount) {month}, 0)")),
        ("mean(orders.amount)", "avg(amount)".into()),
        ("min(orders.amount)", "min(amount)".into()),
        ("max(orders.amount)", "max(amount)".into()),
        ("std(orders.amount)", "stddev(amount)".into()),
        ("last(orders.amount)", "last_value(amount ORDER BY placed, o.id)".into()),
        ("days_since(max(orders.placed))", "min(to_unixtime(time) - to_unixtime(placed)) / 86400".into()),
        ("sum(orders.sum(items.quantity))", "coalesce(sum(quantity), 0)".into()),
    ];
    let list = |each: &dyn Fn(usize, &str, &str) -> String| {
        Vec::from_iter(twins.iter().enumerate().map(|(at, (name, twin))| each(at, name, twin))).join(", ")
    };
    let rounded = |at, value: &str| format!("round(CAST({value} AS DOUBLE), 7) AS c{at}");
    let flat = format!(
        "SELECT {} FROM tabpfn_flatten(asks, entity => 'customers', depth => 3, max_features => 500) ORDER BY ask",
        list(&|at, name, _| rounded(at, &format!("\"{name}\"")))
    );
    let joined = format!(
        "SELECT {} FROM asks a LEFT JOIN orders o ON customer = a.id AND placed < time
         LEFT JOIN (SELECT parent, sum(quantity) AS quantity FROM items GROUP BY parent) ON parent = o.id
         GROUP BY ask ORDER BY ask",
        list(&|at, _, twin| rounded(at, twin))
    );
    for seed in 1..4 {
        let session = Session::new().await;
        shop(&session, seed, 100 * (seed * seed) as usize).await;
        let (flat, joined) = (session.run(&flat).await, session.run(&joined).await);
        assert_eq!(flat.columns(), joined.columns(), "seed {seed}");
        assert!(flat.columns().iter().all(|column| column.null_count() < 20));
    }
}

#[tokio::test]
async fn labels_equal_a_plain_join() {
    let session = Session::new().await;
    shop(&session, 4, 90).await;
    let labels =
        "SELECT key, to_unixtime(time), label FROM tabpfn_labels(entity => 'customers', events => 'orders',
                    label => 'count(*)', horizon => '10 days', every => '3 days', active => '8 days')
                  WHERE label IS NOT NULL ORDER BY 1, 2";
    let joined = "WITH days AS (SELECT customer, to_unixtime(placed) / 86400 AS day FROM orders),
                    starts AS (SELECT last - 10 - 3 * value AS start FROM (SELECT max(day) AS last FROM days), range(40))
                  SELECT id, start * 86400, count(*) FILTER (WHERE day >= start AND day < start + 10)
                  FROM customers JOIN days ON customer = id CROSS JOIN starts GROUP BY id, start
                  HAVING bool_or(day < start AND day >= start - 8) ORDER BY id, start";
    let (labels, joined) = (session.run(labels).await, session.run(joined).await);
    assert_eq!(labels.columns(), joined.columns());
    assert!(labels.num_rows() > 50);
}

#[tokio::test]
async fn flatten_streams_within_the_memory_limit_or_is_refused() {
    let many = "SELECT sum(\"count(orders)\") > 0 FROM tabpfn_flatten(
                  (SELECT value % 12 AS id, DATE '1970-02-01' AS time FROM range(100000)),
                  entity => 'customers', max_features => 12)";
    // The flat table alone would take 11 MB.
    let session = Session::with_memory(5 << 20).await;
    shop(&session, 1, 100).await;
    assert_eq!((session.value(many).await.as_str(), session.reserved()), ("true", 0));

    session
        .run(
            "CREATE OR REPLACE TABLE orders AS
             SELECT value AS id, 1 AS customer, to_timestamp(value) AS placed, 1.5 AS amount FROM range(90000)",
        )
        .await;
    let error = session.try_run(many).await.unwrap_err();
    assert!(matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)), "{error}");
    assert!(error.to_string().contains("tabpfn_flatten: the related tables do not fit in memory"), "{error}");
    assert_eq!(session.reserved(), 0);
}

#[tokio::test]
async fn a_long_label_is_refused_before_it_overflows_the_stack() {
    let session = Session::new().await;
    shop(&session, 1, 50).await;
    let sql = |terms| {
        let label = format!("count(*){}", "+1".repeat(terms));
        format!(
            "SELECT min(label) FROM tabpfn_labels(entity => 'customers', events => 'orders', label => '{label}', horizon => '9 days')"
        )
    };
    assert_eq!(session.value(&sql(48)).await, "48");
    session.fails_with(&sql(1_990), &["tabpfn_labels: label nests or chains more than 50"]).await;
    session.fails_with(&sql(100_000), &["longer than 4000 bytes"]).await;
}
