//! A prediction depends on the training rows, the seed and its own row: on nothing else, to the bit.

use datafusion_tabpfn::{FitOptions, Model, PredictOptions};

use crate::Session;

/// The generated weights use SVD and the fingerprint, which turns one differing bit into another answer.
const MODELS: [(&str, &str); 3] = [
    ("label", "builtin"),
    ("label", "engine/fixtures/weights/v3-classifier.ckpt"),
    ("amount", "engine/fixtures/weights/v3.5.safetensors"),
];

#[tokio::test]
async fn batch_size_partitions_and_row_order_change_nothing() {
    let session = Session::new().await;
    for (precision, (target, weights)) in ["i16", "f32", "bf16"].into_iter().zip(MODELS) {
        session.run(&format!("SET tabpfn.precision = '{precision}'")).await;
        let mut answers = Vec::new();
        for (batch_size, partitions, order) in [(8192, 1, "id"), (1, 1, "id DESC"), (7, 5, "noise, id")] {
            session.run(&format!("SET datafusion.execution.batch_size = {batch_size}")).await;
            session.run(&format!("SET datafusion.execution.target_partitions = {partitions}")).await;
            session
                .run(&format!("CREATE OR REPLACE TABLE u AS SELECT * FROM t ORDER BY {order} LIMIT 200"))
                .await;
            let options = format!(
                "target => '{target}', weights => '{weights}', estimators => 2, max_context_rows => 150"
            );
            session
                .run(&format!("SELECT * FROM tabpfn_fit('m', (SELECT * FROM u WHERE x >= 0), {options})"))
                .await;
            answers.push(session.run("SELECT * FROM tabpfn_predict('m', u) ORDER BY id").await);
        }
        assert!(answers.iter().all(|answer| answer.columns() == answers[0].columns()), "{weights}");
    }
}

#[tokio::test]
async fn threads_change_nothing() {
    let table = Session::new().await.run("SELECT * FROM t UNION ALL SELECT * FROM t").await;
    for (target, weights) in MODELS {
        let mut options = FitOptions::new(target);
        options.weights = datafusion_tabpfn::Weights::open(weights).unwrap();
        options.estimators = Some(3);
        let [one, two, five] = [1, 2, 5].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| {
                Model::fit(&table, &options).unwrap().predict(&table, &PredictOptions::default()).unwrap()
            })
        });
        assert!(one == two && one == five, "{weights}");
    }
}

#[tokio::test]
async fn the_seed_changes_the_model() {
    let session = Session::new().await;
    let total = async |seed: u32| {
        session
            .value(&format!(
                "SELECT min(prediction) FROM tabpfn_predict(t, t, target => 'amount', seed => {seed})"
            ))
            .await
    };
    assert_eq!(total(1).await, total(1).await);
    assert_ne!(total(1).await, total(2).await);
}
