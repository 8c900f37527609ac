use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::{Folder, Run};

fn print(format: &str, sql: &str) -> Run {
    Folder::new().run(&["--format", format, "-c", sql])
}

#[test]
fn each_format_prints_values_nulls_and_empty_results() {
    let sql = "CREATE TABLE t (a INT, b TEXT) AS VALUES (1, 'x,y'), (2, NULL); SELECT * FROM t";
    print("table", sql)
        .prints("+---+-----+\n| a | b   |\n+---+-----+\n| 1 | x,y |\n| 2 |     |\n+---+-----+\n");
    print("csv", sql).prints("a,b\n1,\"x,y\"\n2,\n");
    print("json", sql).prints("[{\"a\":1,\"b\":\"x,y\"},{\"a\":2,\"b\":null}]\n");
    let empty = "SELECT 1 AS a WHERE false";
    print("table", empty).prints("+---+\n| a |\n+---+\n+---+\n");
    print("csv", empty).prints("a\n");
    print("json", empty).prints("[]\n");
}

#[test]
fn lists_and_maps_print_in_csv_and_json() {
    let sql = "SELECT [1, 2] AS list, MAP {0: 0.25, 1: 0.75} AS map";
    print("csv", sql).prints("list,map\n\"[1, 2]\",\"{0: 0.25, 1: 0.75}\"\n");
    print("json", sql).prints("[{\"list\":[1,2],\"map\":{\"0\":0.25,\"1\":0.75}}]\n");
    print("json", "SELECT [named_struct('p', map([1], [2]))] AS deep")
        .prints("[{\"deep\":[{\"p\":{\"1\":2}}]}]\n");
}

#[test]
fn only_a_table_leaves_rows_out_and_says_so() {
    let sql = "SELECT value AS v FROM range(20000)";
    print("csv", sql).prints(&(0..20000).fold("v\n".to_owned(), |text, v| text + &format!("{v}\n")));
    let objects: Vec<_> = (0..20000).map(|v| format!("{{\"v\":{v}}}")).collect();
    print("json", sql).prints(&format!("[{}]\n", objects.join(",")));
    assert!(print("table", sql).stdout.contains("| 999 |\n+-----+\nThe first 1000 of 20000 rows"));
}

#[test]
fn row_counts_and_timings_go_to_standard_error_unless_quiet() {
    let sql = "SELECT 1; SELECT * FROM range(3)";
    let lines = regex::Regex::new(r"^1 row in \d+\.\d{3} s\n3 rows in \d+\.\d{3} s\n$").unwrap();
    assert!(lines.is_match(&print("csv", sql).stderr));
    assert_eq!(Folder::new().sql(sql).stderr, "");
}

#[test]
fn an_endless_result_streams_until_the_pipe_closes() {
    for format in ["csv", "json"] {
        let folder = Folder::new();
        let mut shell = folder.shell();
        shell.args(["--format", format, "-c", "SELECT * FROM range(1000000000000)"]);
        let mut child = shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).skip_until(b'9').unwrap();
        let run = Run::from(child.wait_with_output().unwrap());
        assert_eq!((run.status, run.stderr.as_str()), (Some(0), ""));
    }
}
