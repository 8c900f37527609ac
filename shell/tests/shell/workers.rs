//! A coordinator and its workers, each a process of its own on loopback.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::{Folder, Run};

const TOKEN: &str = "a secret of some length";
const MODELS: &str = "
    CREATE TABLE t AS
    SELECT value AS id, value * 37 % 100 AS x, arrow_cast('c' || (value % 3), 'Dictionary(Int32, Utf8)') AS colour,
           value * 37 % 100 < 40 AS low, value * 37 % 100 + 0.5 * (value % 3) AS amount
    FROM generate_series(1, 1000);
    CREATE VIEW few AS SELECT * FROM t WHERE id <= 60;
    CREATE TABLE a AS SELECT * FROM tabpfn_fit('kind', few, target => 'low', exclude => ['amount'], estimators => 1);
    CREATE TABLE b AS SELECT * FROM tabpfn_fit('size', few, target => 'amount', estimators => 1)";
const PREDICT: &str = "SELECT id, probability FROM tabpfn_predict('kind', t)";
/// Once this much is printed, workers have answered.
const SOME_TASKS_BYTES: usize = 20_000;

struct Worker {
    process: Child,
    address: String,
}

impl Worker {
    fn start(mut shell: Command, options: &[&str]) -> Self {
        shell.args(["worker", "--threads", "1", "--listen", "127.0.0.1:0"]).args(options);
        let mut process = shell.stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { process, address: line.trim().strip_prefix("listening on ").expect(&line).to_owned() }
    }

    fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
    }
}

fn coordinator(folder: &Folder, workers: &[&Worker], sql: &str) -> Command {
    let (mut shell, addresses) = (folder.shell(), Vec::from_iter(workers.iter().map(|w| &*w.address)));
    shell.args(["-q", "--threads", "1", "--format", "csv", "--workers", &addresses.join(","), "-c", sql]);
    shell
}

fn finish(shell: &mut Command) -> Run {
    shell.output().unwrap().into()
}

fn alone(folder: &Folder, sql: &str) -> String {
    let run = folder.run(&["-q", "--threads", "1", "--format", "csv", "-c", sql]);
    assert_eq!(run.status, Some(0), "{run:?}");
    run.stdout
}

#[test]
fn workers_give_the_answers_of_one_process_and_without_them_there_are_none() {
    let folder = Folder::new();
    let (first, second) = (Worker::start(folder.shell(), &[]), Worker::start(folder.shell(), &[]));
    let mut gone = Worker::start(folder.shell(), &[]);
    gone.kill();
    // The last series is too short for a step of its own, and so depends on the others.
    let series = "(SELECT id % 5 AS shop, 2 * (id / 5) AS day, x, colour, amount FROM few
                   UNION ALL SELECT 9, 4, 1, 'c1', 7.0)";
    let future = "(SELECT 2 * value AS day, value % 4 AS x, 'c1' AS colour FROM generate_series(0, 20))";
    for query in [
        "SELECT * FROM tabpfn_predict('kind', t, probabilities => true)",
        "SELECT * FROM tabpfn_predict('size', t, quantiles => [0.1], point => 'median', prefix => 'p_')",
        "SELECT * FROM tabpfn_predict(few, t, target => 'colour', estimators => 1)",
        "SELECT * FROM tabpfn_explain('size', (SELECT * FROM t LIMIT 5), background => 2)",
        &format!(
            "SELECT * FROM tabpfn_forecast({series}, time => 'day', target => 'amount', series => ['shop'],
                                           horizon => 3, future => {future}, exclude => ['colour'], estimators => 2)"
        ),
    ] {
        let sql = format!("{MODELS}; {query}");
        let run = finish(&mut coordinator(&folder, &[&first, &second], &sql));
        run.prints(&alone(&folder, &sql));
        assert_eq!(run.stderr, "");
        finish(&mut coordinator(&folder, &[&gone], &sql)).fails_with(&["no worker is left", &gone.address]);
    }
}

#[test]
fn a_few_rows_need_no_worker() {
    let folder = Folder::new();
    let mut gone = Worker::start(folder.shell(), &[]);
    gone.kill();
    let sql = format!("{MODELS}; SET datafusion.execution.batch_size = 2; {PREDICT} WHERE id < 8");
    finish(&mut coordinator(&folder, &[&gone], &sql)).prints(&alone(&folder, &sql));
}

#[test]
fn a_worker_that_is_killed_in_a_query_costs_no_row() {
    let folder = Folder::new();
    let (mut doomed, other) = (Worker::start(folder.shell(), &[]), Worker::start(folder.shell(), &[]));
    // More than a pipe holds, so the query cannot end before its rows are read.
    let long =
        "SELECT id, probability FROM tabpfn_predict('kind', (SELECT * FROM t, generate_series(1, 30)))";
    let sql = format!("{MODELS}; {long}; {PREDICT}");
    let mut shell = coordinator(&folder, &[&doomed, &other], &sql);
    let mut shell = shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut start = [0; SOME_TASKS_BYTES];
    shell.stdout.as_mut().unwrap().read_exact(&mut start).unwrap();
    doomed.kill();
    let mut run = Run::from(shell.wait_with_output().unwrap());
    run.stdout.insert_str(0, str::from_utf8(&start).unwrap());
    run.prints(&alone(&folder, &sql));
    assert_eq!(
        run.stderr.matches(&format!("the worker {} failed", doomed.address)).count(),
        1,
        "{}",
        run.stderr
    );
}

/// A coordinator in the middle of a query, with others to come and its model in the folder `store`.
fn at_work(folder: &Folder, worker: &Worker, then: &str) -> Child {
    let long =
        "SELECT id, probability FROM tabpfn_predict('kind', (SELECT * FROM t, generate_series(1, 20)))";
    let mut shell = coordinator(folder, &[worker], &format!("{MODELS}; {long}; {then}"));
    let mut shell = shell.args(["--model-store", "store"]).stdout(Stdio::piped()).spawn().unwrap();
    shell.stdout.as_mut().unwrap().read_exact(&mut [0; SOME_TASKS_BYTES]).unwrap();
    shell
}

fn stored(folder: &Folder) -> Vec<PathBuf> {
    folder.0.path().join("store").read_dir().unwrap().map(|file| file.unwrap().path()).collect()
}

#[test]
fn a_worker_reads_a_model_once_and_the_store_is_left_empty() {
    let folder = Folder::new();
    let worker = Worker::start(folder.shell(), &[]);
    let shell = at_work(&folder, &worker, PREDICT);
    let [model] = &stored(&folder)[..] else { panic!("{:?}", stored(&folder)) };
    std::fs::write(model, "spoilt").unwrap();
    assert!(shell.wait_with_output().unwrap().status.success());
    assert!(stored(&folder).is_empty());
}

#[test]
fn a_model_that_vanishes_from_the_store_is_written_again() {
    let folder = Folder::new();
    let worker = Worker::start(folder.shell(), &[]);
    // The worker keeps 16 models, so these make it forget the first.
    let others = (0..16).map(|seed| {
        format!("SELECT max(prediction) FROM tabpfn_predict(few, t, target => 'low', estimators => 1, seed => {seed})")
    });
    let then = format!("{}; {PREDICT}", Vec::from_iter(others).join("; "));
    let shell = at_work(&folder, &worker, &then);
    stored(&folder).into_iter().try_for_each(std::fs::remove_file).unwrap();
    let run = Run::from(shell.wait_with_output().unwrap());
    assert!(run.stdout.ends_with(&alone(&folder, &format!("{MODELS}; {PREDICT}"))), "{}", run.stderr);
}

#[test]
#[cfg(unix)]
fn a_shell_that_is_told_to_stop_empties_the_store() {
    let folder = Folder::new();
    let worker = Worker::start(folder.shell(), &[]);
    let mut shell = at_work(&folder, &worker, PREDICT);
    assert_eq!(stored(&folder).len(), 1);
    Command::new("sh").args(["-c", &format!("kill {}", shell.id())]).status().unwrap();
    assert_eq!((shell.wait().unwrap().code(), stored(&folder).len()), (Some(143), 0));
}

#[test]
fn a_worker_stays_within_its_memory_limit() {
    let folder = Folder::new();
    let refit = |seed| {
        format!(
            "SELECT max(prediction) FROM tabpfn_predict(few, t, target => 'amount', estimators => 1, seed => {seed})"
        )
    };
    let sql = format!("{MODELS}; {}", Vec::from_iter((0..6).map(refit)).join("; "));
    // Room to load one of these models at a time.
    let worker = Worker::start(folder.shell(), &["--memory-limit", "40m"]);
    finish(&mut coordinator(&folder, &[&worker], &sql)).prints(&alone(&folder, &sql));
    let tiny = Worker::start(folder.shell(), &["--memory-limit", "1m"]);
    finish(&mut coordinator(&folder, &[&tiny], &sql)).fails_with(&["no worker is left", "allow more memory"]);
}

#[test]
fn bad_rows_are_no_fault_of_the_worker() {
    let folder = Folder::new();
    let worker = Worker::start(folder.shell(), &[]);
    let sql =
        format!("{MODELS}; SELECT * FROM tabpfn_predict('kind', (SELECT id, 'many' AS x, colour FROM t))");
    let run = finish(&mut coordinator(&folder, &[&worker], &sql));
    run.fails_with(&["'many'"]);
    assert_eq!(run.stderr, folder.sql(&sql).stderr);
}

#[test]
fn a_worker_with_a_token_serves_only_those_who_have_it() {
    let folder = Folder::new();
    let mut shell = folder.shell();
    shell.env("TABPFN_WORKER_TOKEN", TOKEN);
    let (worker, sql) = (Worker::start(shell, &[]), format!("{MODELS}; {PREDICT}"));
    let with = |token| finish(coordinator(&folder, &[&worker], &sql).env("TABPFN_WORKER_TOKEN", token));
    with(TOKEN).prints(&alone(&folder, &sql));
    with("").fails_with(&["token is missing or wrong"]);
    with("a secret of some lengtH").fails_with(&["token is missing or wrong"]);
    with("short").fails_with(&["16 characters"]);
}

#[test]
fn unsafe_or_incomplete_setups_are_refused_at_once() {
    let folder = Folder::new();
    folder.run(&["worker", "--listen", "0.0.0.0:0"]).fails_with(&["TABPFN_WORKER_TOKEN"]);
    let with = |workers| folder.run(&["--workers", workers, "-c", "SELECT 1"]);
    with("worker.invalid:7411").fails_with(&["another machine", "--model-store"]);
    for (store, cause) in [("", "store is empty"), ("ftp://127.0.0.1/models", "the schemes are")] {
        folder
            .run(&["--workers", "127.0.0.1:1", "--model-store", store, "-c", "SELECT 1"])
            .fails_with(&[cause]);
    }
    with("localhost").fails_with(&["host:port"]);
}
