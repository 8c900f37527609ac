//! Weights from files, folders and object stores, and files that are not what they should be.

use std::path::Path;
use std::sync::Arc;

use object_store::{ObjectStoreExt, memory::InMemory};

use crate::Session;

const CLASSIFIER: &str = "engine/fixtures/weights/v3-classifier.ckpt";
const REGRESSOR: &str = "engine/fixtures/weights/v3-regressor.safetensors";

fn predict(target: &str, weights: impl AsRef<Path>) -> String {
    let weights = weights.as_ref().display();
    let answer = if target == "label" { "confidence" } else { "prediction" };
    format!(
        "SELECT {answer} FROM tabpfn_predict(t, t, target => '{target}', estimators => 1, weights => '{weights}') WHERE id = 1"
    )
}

/// The file with the first `old` overwritten by `new`, which is padded with spaces.
fn edited(file: &str, old: &str, new: &str) -> Vec<u8> {
    let mut bytes = std::fs::read(file).unwrap();
    let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).expect(old);
    bytes[at..at + old.len()].copy_from_slice(format!("{new:0$}", old.len()).as_bytes());
    bytes
}

#[tokio::test]
async fn a_folder_or_url_serves_each_task_from_its_own_file() {
    let (session, folder, store) =
        (Session::new().await, tempfile::tempdir().unwrap(), Arc::new(InMemory::new()));
    session.ctx.register_object_store(&url::Url::parse("mem://bucket").unwrap(), store.clone());
    for (file, name) in [(CLASSIFIER, "b.ckpt"), (REGRESSOR, "a.safetensors"), ("LICENSE", "notes.txt")] {
        std::fs::copy(file, folder.path().join(name)).unwrap();
        store.put(&format!("pair/{name}").into(), std::fs::read(file).unwrap().into()).await.unwrap();
    }
    for (target, file) in [("label", CLASSIFIER), ("amount", REGRESSOR)] {
        let expected = session.value(&predict(target, file)).await;
        assert_ne!(session.value(&predict(target, "builtin")).await, expected);
        assert_eq!(session.value(&predict(target, folder.path())).await, expected);
        assert_eq!(session.value(&predict(target, "mem://bucket/pair")).await, expected);
    }
    let by_url = session.value(&predict("label", "mem://bucket/pair/b.ckpt")).await;
    assert_eq!(by_url, session.value(&predict("label", CLASSIFIER)).await);
    session.fails_with(&predict("label", "mem://bucket/c.ckpt"), &["mem://bucket/c.ckpt", "not found"]).await;

    std::fs::copy(CLASSIFIER, folder.path().join("c.ckpt")).unwrap();
    session.fails_with(&predict("label", folder.path()), &["b.ckpt", "c.ckpt", "name one of them"]).await;
}

#[tokio::test]
async fn one_file_serves_both_tasks_each_with_its_own_tensors() {
    const BOTH: &str = "engine/weights/builtin.safetensors";
    let (session, folder) = (Session::new().await, tempfile::tempdir().unwrap());
    // On more rows, 'builtin' adds views that a file by its path lacks.
    session.run("CREATE OR REPLACE TABLE t AS SELECT * FROM t WHERE id <= 40").await;
    let path = folder.path().join("both.safetensors");
    std::fs::write(&path, edited(BOTH, "regression.output_norm", "regression.outpux_norm")).unwrap();
    assert_eq!(
        session.value(&predict("label", &path)).await,
        session.value(&predict("label", "builtin")).await
    );
    session
        .fails_with(&predict("amount", &path), &["both.safetensors", "'output_norm.weight' is missing"])
        .await;
    // 'builtin' also sharpens a regressor's distribution, which moves its mean a little.
    let by_path: f64 = session.value(&predict("amount", BOTH)).await.parse().unwrap();
    let built_in: f64 = session.value(&predict("amount", "builtin")).await.parse().unwrap();
    assert!((by_path - built_in).abs() < 0.5, "{by_path} is not {built_in}");
}

#[tokio::test]
async fn weights_are_loaded_once_until_their_file_changes() {
    let (session, folder) = (Session::new().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("model.ckpt");
    let size = std::fs::copy(CLASSIFIER, &path).unwrap();
    let expected = session.value(&predict("label", &path)).await;

    let modified = path.metadata().unwrap().modified().unwrap();
    std::fs::write(&path, vec![0; size as usize]).unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
    assert_eq!(session.value(&predict("label", &path)).await, expected);

    std::fs::copy("engine/fixtures/weights/v3-switches.ckpt", &path).unwrap();
    assert_ne!(session.value(&predict("label", &path)).await, expected);
}

#[tokio::test]
async fn unusable_files_are_refused_by_name() {
    let session = Session::new().await;
    session
        .fails_with(
            &predict("label", "nowhere.ckpt"),
            &["tabpfn_predict", "'nowhere.ckpt'", "expected 'builtin'"],
        )
        .await;
    session
        .fails_with(&predict("label", REGRESSOR), &[REGRESSOR, "expected a checkpoint for classification"])
        .await;
    session
        .fails_with(&predict("amount", CLASSIFIER), &[CLASSIFIER, "expected a checkpoint for regression"])
        .await;

    let half = |file| std::fs::read(file).map(|bytes| bytes[..bytes.len() / 2].to_vec()).unwrap();
    let mut not_finite = std::fs::read(REGRESSOR).unwrap();
    *not_finite.last_chunk_mut().unwrap() = [0xff; 2];
    let cases = [
        ("label", half(CLASSIFIER), "expected a whole .ckpt file"),
        ("amount", half(REGRESSOR), "expected a whole .safetensors or .ckpt file"),
        ("label", Vec::new(), "expected a whole .safetensors or .ckpt file"),
        ("amount", not_finite, "holds NaN or infinite values"),
        (
            "label",
            edited(CLASSIFIER, "collections\nOrderedDict", "subprocess\ncheck_output"),
            "subprocess.check_output, and no code is run",
        ),
        ("amount", edited(REGRESSOR, "tabpfn_v3", "tabpfn_v2"), "not the architecture \"tabpfn_v2\""),
        (
            "amount",
            edited(REGRESSOR, "quantile_uni", "quantile_odd"),
            "name = \"quantile_odd\", which is not implemented",
        ),
        ("amount", edited(REGRESSOR, r#"\"no\""#, "3"), "POLYNOMIAL_FEATURES = 3, which is not implemented"),
        (
            "amount",
            edited(REGRESSOR, "FINGERPRINT_FEATURE", "FINGERPRINT_FUTURES"),
            "FINGERPRINT_FUTURES = true",
        ),
        ("amount", edited(REGRESSOR, r#"nlayers\": 3"#, r#"nlayers\": 0"#), "nlayers = 0"),
        (
            "amount",
            edited(REGRESSOR, r#"nlayers\": 3"#, r#"nlayers\": 2"#),
            "is not part of the architecture",
        ),
        (
            "amount",
            edited(REGRESSOR, r#"nlayers\": 3"#, r#"nlayers\": 4"#),
            "'icl_blocks.3.layernorm.weight' is missing",
        ),
        (
            "amount",
            edited(REGRESSOR, r#"ff_factor\": 2"#, r#"ff_factor\": 3"#),
            "but the config implies [48, 16]",
        ),
        (
            "amount",
            edited(REGRESSOR, r#"icl_num_heads\": 3"#, r#"icl_num_heads\": 5"#),
            "icl_num_heads does not fit",
        ),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (number, (target, bytes, message)) in cases.into_iter().enumerate() {
        let path = folder.path().join(format!("{number}.ckpt"));
        std::fs::write(&path, bytes).unwrap();
        session.fails_with(&predict(target, &path), &[path.to_str().unwrap(), message]).await;
    }
}
