//! Saved models across processes.

use std::process::Stdio;

use crate::{Folder, Run};

const TABLE: &str = "CREATE TABLE t AS SELECT value AS x, value % 7 AS z, value * 37 % 100 < 40 AS y FROM generate_series(1, 60)";
const FIT: &str = "CREATE TABLE fitted AS SELECT * FROM tabpfn_fit('m', t, target => 'y', estimators => 2)";
const PREDICT: &str = "SELECT x, probability FROM tabpfn_predict('m', t) ORDER BY x";

fn save(url: &str) -> String {
    format!("SELECT 1 AS done FROM tabpfn_save('m', '{url}')")
}

fn load(url: &str) -> String {
    format!("{TABLE}; SELECT 1 AS done FROM tabpfn_load('m', '{url}'); {PREDICT}")
}

/// Saves in one process and loads in another. CSV prints every digit of a DOUBLE.
fn assert_same_answers(url: &str, run: impl Fn(&str) -> Run) {
    let saving = run(&format!("{TABLE}; {FIT}; {}; {PREDICT}", save(url)));
    assert_eq!(saving.stdout.lines().count(), 63, "{saving:?}");
    run(&load(url)).prints(&saving.stdout);
}

#[test]
fn a_new_process_gives_the_same_bits_from_a_folder() {
    let folder = Folder::new();
    for path in ["models/../m.safetensors", "~/n.safetensors"] {
        assert_same_answers(path, |sql| folder.sql(sql));
    }
    assert!(folder.0.path().join("n.safetensors").exists());
}

#[test]
#[ignore = "needs the S3 server that .ci/s3 starts"]
fn a_new_process_gives_the_same_bits_from_s3() {
    let folder = Folder::new();
    assert_same_answers("s3://models/churn/m.safetensors", |sql| {
        let mut shell = folder.shell();
        for name in
            ["AWS_ENDPOINT", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_ALLOW_HTTP"]
        {
            shell.env(name, std::env::var(name).expect(name));
        }
        shell.args(["--quiet", "--format", "csv", "-c", sql]).output().unwrap().into()
    });
}

#[test]
fn a_process_killed_while_saving_leaves_the_earlier_file_whole() {
    let folder = Folder::new();
    let expected = folder.sql(&format!("{TABLE}; {FIT}; {}; {PREDICT}", save("out/m"))).stdout;
    let half_written = || folder.0.path().join("out").read_dir().unwrap().count() > 1;
    let script = format!("{}; {}", load("out/m"), vec![save("out/m"); 50].join("; "));
    // A kill that comes just after the rename proves nothing, so it is tried again.
    for _ in 0..20 {
        let mut shell =
            folder.shell().args(["--quiet", "-c", &script]).stdout(Stdio::null()).spawn().unwrap();
        while !half_written() && shell.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        shell.kill().unwrap();
        shell.wait().unwrap();
        if half_written() {
            return folder.sql(&load("out/m")).prints(&expected);
        }
    }
    panic!("no save was caught with its new file still beside the old one");
}
