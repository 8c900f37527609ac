//! Saved models: every kind comes back whole, and a file that is not whole is refused.

use std::path::Path;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Float64Type;
use datafusion_tabpfn::Model;
use tempfile::TempDir;

use crate::{FIT_LABEL, Session};

const REGRESSOR: &str = "engine/fixtures/weights/v3-regressor.safetensors";

fn call(function: &str, path: &Path, options: &str) -> String {
    format!("SELECT * FROM tabpfn_{function}('m', '{}'{options})", path.display())
}

/// A session whose model `m` is saved, with the file and its folder.
async fn saved(fit: &str) -> (Session, std::path::PathBuf, TempDir) {
    let (session, folder) = (Session::new().await, TempDir::new().unwrap());
    let file = folder.path().join("new folder/m [1]#?.safetensors");
    session.run("SET tabpfn.estimators = 2").await;
    session.run(fit).await;
    session.run(&call("save", &file, "")).await;
    (session, file, folder)
}

#[tokio::test]
async fn every_kind_of_model_gives_the_same_bits_in_another_session() {
    let fit = |options: &str| format!("SELECT * FROM tabpfn_fit('m', t, max_context_rows => 60, {options})");
    let student = |kind: &str| format!("SELECT * FROM tabpfn_distill('m', 'm', kind => '{kind}')");
    let kinds = [
        vec![fit("target => 'label', tune => 'f1', balance => true")],
        vec!["SET tabpfn.precision = 'f32'".into(), fit("target => 'colour'")],
        vec!["SET tabpfn.precision = 'bf16'".into(), fit("target => 'amount'")],
        vec!["SET tabpfn.precision = 'i16'".into(), fit("target => 'amount', cache => 'int8'")],
        vec![fit(&format!("target => 'amount', weights => '{REGRESSOR}'"))],
        vec![fit("target => 'label', weights => 'engine/fixtures/weights/v3.5.safetensors'")],
        vec!["SELECT * FROM tabpfn_fit('m', (SELECT x, 7 AS y FROM t), target => 'y')".into()],
        vec![fit("target => 'amount', estimators => 1"), student("trees")],
    ];
    for statements in kinds {
        let (first, second, folder) = (Session::new().await, Session::new().await, TempDir::new().unwrap());
        first.run("SET tabpfn.estimators = 2").await;
        for statement in &statements {
            first.run(statement).await;
        }
        first.run(&call("save", &folder.path().join("m"), "")).await;
        second.run(&call("load", &folder.path().join("m"), "")).await;
        let has_network = first.tabpfn.model("m").unwrap().summary().estimators > 0;
        let queries = [
            "SELECT * FROM tabpfn_predict('m', t) WHERE id <= 20 ORDER BY id",
            "SELECT * FROM tabpfn_explain('m', t) WHERE id = 1",
            "SELECT * FROM tabpfn_columns('m')",
            "SELECT * EXCLUDE (seconds) FROM tabpfn_models()",
            "SELECT * FROM tabpfn_neighbors('m', t) WHERE id = 1",
        ];
        for query in &queries[..if has_network { 5 } else { 4 }] {
            assert_eq!(first.run(query).await, second.run(query).await, "{query} after {statements:?}");
        }
        assert_eq!(second.reserved(), second.tabpfn.model("m").unwrap().bytes());
    }
}

#[tokio::test]
async fn a_damaged_or_newer_file_is_refused_and_the_session_keeps_its_model() {
    let (session, file, _folder) = saved(FIT_LABEL).await;
    let (whole, model, reserved) =
        (std::fs::read(&file).unwrap(), session.tabpfn.model("m").unwrap(), session.reserved());
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    let version = whole.windows(11).position(|window| window == b"format\":\"1\"").unwrap() + 9;
    let cases = [
        (whole[..whole.len() - 1].to_vec(), "cut short or altered"),
        (whole[..300].to_vec(), "cut short or altered"),
        ([&whole[..], b" "].concat(), "cut short or altered"),
        (flipped(0), "cut short or altered"),
        (flipped(400), "cut short or altered"),
        (flipped(whole.len() / 2), "cut short or altered"),
        (
            [&whole[..version], b"2", &whole[version + 1..]].concat(),
            "version 2, and this release reads up to 1",
        ),
        (Vec::new(), "not a model that tabpfn_save wrote"),
        (std::fs::read(REGRESSOR).unwrap(), "not a model that tabpfn_save wrote"),
    ];
    for (content, message) in cases {
        std::fs::write(&file, content).unwrap();
        session.fails_with(&call("load", &file, ""), &["tabpfn_load", message]).await;
    }
    session.fails_with(&call("load", &file.with_file_name("none"), ""), &["there is no file"]).await;
    assert!(std::sync::Arc::ptr_eq(&model, &session.tabpfn.model("m").unwrap()));
    assert_eq!(session.reserved(), reserved);
    assert_eq!(Model::from_bytes(whole).unwrap().summary().rows, 200);
}

#[tokio::test]
async fn saving_replaces_only_a_saved_model() {
    let (session, file, folder) = saved(FIT_LABEL).await;
    session.run(&call("save", &file, "")).await;
    session.fails_with(&call("save", &file, ", replace => false"), &["exists"]).await;
    session.fails_with(&call("load", &file, ", replace => false"), &["the model 'm' exists"]).await;
    let data = folder.path().join("data.csv");
    std::fs::write(&data, "a\n1\n").unwrap();
    session.fails_with(&call("save", &data, ""), &["holds something other than a model"]).await;
    session.fails_with(&call("save", folder.path(), ""), &["does not name a file"]).await;
    session.fails_with(&call("save", Path::new("s3://bucket"), ""), &["does not name a file"]).await;
    assert_eq!(std::fs::read(&data).unwrap(), b"a\n1\n");
    let unasked = folder.path().join("unasked");
    session.run(&format!("EXPLAIN {}", call("save", &unasked, ""))).await;
    assert!(!unasked.exists());
}

#[cfg(unix)]
#[tokio::test]
async fn saving_again_follows_a_link_and_keeps_the_file_private() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (session, file, folder) = saved(FIT_LABEL).await;
    let link = folder.path().join("latest");
    symlink(&file, &link).unwrap();
    std::fs::write(&file, "").unwrap();
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
    session.run(&call("save", &link, "")).await;
    assert!(link.is_symlink() && file.metadata().unwrap().len() > 0);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn a_file_holds_nothing_of_the_rows_that_were_filtered_out() {
    let session = Session::new().await;
    session
        .run(
            "CREATE TABLE people AS
             SELECT id, x, label, viewed, arrow_cast(text, 'Dictionary(Int16, Utf8)') AS coded, [viewed] AS list,
                    named_struct('a', viewed, 'b', arrow_cast(text, 'Dictionary(Int16, Utf8)')) AS nested,
                    map([text], [viewed]) AS pairs
             FROM (SELECT *, arrow_cast(text, 'Utf8View') AS viewed
                   FROM (SELECT *, concat(CASE WHEN id <= 40 THEN 'agreed' ELSE 'refused' END, '-person-number-', id) AS text FROM t))",
        )
        .await;
    let fit = "SELECT * FROM tabpfn_fit('m', (SELECT * FROM people WHERE id <= 40), target => 'label', features => ['x'])";
    session.run(fit).await;
    let file = session.tabpfn.model("m").unwrap().to_bytes().unwrap();
    let holds = |text: &[u8]| file.windows(text.len()).any(|window| window == text);
    assert!(holds(b"agreed-person") && !holds(b"refused-person"));
    let nested = "SELECT neighbor['nested']['b'] = neighbor['list'][1] FROM tabpfn_neighbors('m', t, k => 1) WHERE id = 1";
    assert_eq!(session.value(nested).await, "true");
    assert_eq!(Model::from_bytes(file).unwrap().summary().rows, 40);
}

#[tokio::test]
async fn external_weights_are_found_by_name_and_checked_by_hash() {
    let folder = TempDir::new().unwrap();
    let weights = folder.path().join("w.safetensors");
    std::fs::copy(REGRESSOR, &weights).unwrap();
    let fit =
        format!("SELECT * FROM tabpfn_fit('m', t, target => 'amount', weights => '{}')", weights.display());
    let (_, file, _folder) = saved(&fit).await;

    let session = Session::new().await;
    std::fs::remove_file(&weights).unwrap();
    session.fails_with(&call("load", &file, ""), &["needs the weights", "w.safetensors", "weights =>"]).await;
    std::fs::copy("engine/fixtures/weights/v3.5.safetensors", &weights).unwrap();
    session.fails_with(&call("load", &file, ""), &["fitted with another checkpoint", "SHA-256"]).await;
    assert!(session.tabpfn.model("m").is_none());
    session.run(&call("load", &file, &format!(", weights => '{REGRESSOR}'"))).await;
}

/// Each file's answers for three rows when it was saved, and how far another processor may move them.
const VERSION_1: [(&str, &str, [f64; 3], f64); 7] = [
    ("builtin", "probability", [0.088636, 0.319246, 0.145609], 1e-3),
    ("constant", "prediction", [2.5, 2.5, 2.5], 0.0),
    ("mlp", "probability", [0.07293, 0.289862, 0.153879], 1e-5),
    ("regressor", "prediction", [5.902665, 7.158795, 8.56937], 5e-2),
    ("trees", "prediction", [5.436247, 7.119343, 7.522809], 1e-5),
    ("int8", "confidence", [0.360587, 0.391406, 0.382553], 1e-4),
    ("related", "prediction", [10.558178, 9.795874, 9.157488], 1e-3),
];

#[tokio::test]
async fn files_of_version_1_give_the_answers_that_they_gave() {
    let session = Session::new().await;
    for statement in include_str!("saved/tables.sql").split(';') {
        session.run(statement).await;
    }
    for (name, column, expected, tolerance) in VERSION_1 {
        session.run(&call("load", format!("tests/sql/saved/1-{name}.safetensors").as_ref(), "")).await;
        let rows = if name == "related" { "visits" } else { "mixed" };
        let answers = session
            .run(&format!(
                "SELECT {column} FROM tabpfn_predict('m', {rows}) WHERE id IN (1, 4, 9) ORDER BY id"
            ))
            .await;
        let answers = answers.column(0).as_primitive::<Float64Type>().values();
        assert!((0..3).all(|row| (answers[row] - expected[row]).abs() <= tolerance), "{name}: {answers:?}");
    }
}
