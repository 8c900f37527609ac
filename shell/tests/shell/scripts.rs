use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::{Folder, Run};

#[test]
fn commands_and_files_run_in_the_order_given() {
    let folder = Folder::with("b.sql", "SELECT 2 AS b");
    let arguments =
        ["-q", "--format", "csv", "-c", "SELECT 1 AS a", "-f", "b.sql", "-c", "-- last\nSELECT 3 AS c"];
    folder.run(&arguments).prints("a\n1\nb\n2\nc\n3\n");
}

#[test]
fn piped_input_is_a_script() {
    let folder = Folder::new();
    let mut shell = folder.shell();
    let mut child =
        shell.args(["-q", "--format", "csv"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"SELECT 1 AS a;;\nSELECT 2 AS b").unwrap();
    Run::from(child.wait_with_output().unwrap()).prints("a\n1\nb\n2\n");
}

#[test]
fn semicolons_in_strings_and_comments_do_not_end_a_statement() {
    let long = "é;".repeat(1000);
    let script = format!(
        "\u{feff}-- it's; a comment\r\nSELECT 'a;b' AS \"c;d\" /* ; */;\r\nSELECT length('{long}\r\n') AS n; -- end;"
    );
    Folder::with("s.sql", script)
        .run(&["-q", "--format", "csv", "-f", "s.sql"])
        .prints("c;d\na;b\nn\n2001\n");
}

#[test]
fn a_script_stops_at_its_first_error_and_says_where() {
    for (mistake, message) in [
        ("SELECT nothing", "No field named nothing"),
        ("SELECT 1 +", "Line: 4, Column: 13"),
        ("SELECT 'open", "Unterminated string literal at Line: 4, Column: 10"),
        ("SELECT 1 / 0", "Divide by zero"),
        ("CREATE MODEL m SELECT 1", "Expected: AS, found: SELECT at Line: 4, Column: 18"),
        ("DROP MODEL m n", "Expected: end of statement, found: n"),
    ] {
        let folder =
            Folder::with("s.sql", format!("SELECT 1 AS a;\n\n-- next\n  {mistake};\nSELECT 2 AS b;"));
        let run = folder.run(&["--format", "csv", "-f", "s.sql", "-c", "SELECT 3"]);
        run.fails_with(&["s.sql, line 4: ", message]);
        assert_eq!(run.stdout, "a\n1\n");
    }
}

#[test]
fn a_script_may_change_its_dialect() {
    Folder::new()
        .sql(r"SET datafusion.sql_parser.dialect = 'mysql'; SELECT 'a\';b' AS c")
        .prints("c\na';b\n");
}

#[test]
fn missing_files_are_named() {
    let folder = Folder::with("data.xlsx", "?");
    folder.run(&["-f", "none.sql"]).fails_with(&["cannot read none.sql"]);
    folder
        .sql("SELECT * FROM 'none.parquet'")
        .fails_with(&["command 1, line 1", "no file found at 'none.parquet'"]);
    folder.sql("SELECT * FROM 'data.xlsx'").fails_with(&["format of 'data.xlsx'", "STORED AS"]);
}

#[test]
fn a_table_may_have_the_name_of_a_folder() {
    Folder::with("data/a.csv", "a\n1\n")
        .sql("CREATE TABLE data AS SELECT 2 AS b; SELECT * FROM data")
        .prints("b\n2\n");
}

#[test]
fn threads_and_the_memory_limit_reach_the_session() {
    let folder = Folder::new();
    let show = "SHOW datafusion.execution.target_partitions";
    folder
        .run(&["--threads", "3", "--format", "csv", "-c", show])
        .prints("name,value\ndatafusion.execution.target_partitions,3\n");
    let collect = "SELECT cardinality(array_agg(value)) FROM range(1000000)";
    folder.run(&["--memory-limit", "1m", "-c", collect]).fails_with(&["Failed to allocate"]);
    assert_eq!(folder.run(&["--memory-limit", "1g", "-c", collect]).status, Some(0));
    assert_eq!(folder.run(&["--threads", "0"]).status, Some(2));
}

#[cfg(unix)]
#[test]
fn ctrl_c_ends_a_script_with_130() {
    let folder = Folder::new();
    let endless = "SELECT 1; SELECT sum(value) FROM range(1000000000000)";
    let mut child =
        folder.shell().args(["-q", "--threads", "1", "-c", endless]).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    stdout.read_line(&mut String::new()).unwrap();
    assert!(
        Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success()
    );
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
fn an_endless_chain_is_refused_wherever_it_stands() {
    let sum = |terms| vec!["1"; terms].join("+");
    let table =
        format!("CREATE EXTERNAL TABLE t (a INT DEFAULT {}) STORED AS CSV LOCATION 't.csv'", sum(3000));
    for (sql, cause) in [
        (format!("SELECT {}", sum(3000)), "1000 levels"),
        (table, "1000 levels"),
        (format!("SELECT {}+)", sum(200_000)), "20000 tokens"),
        (format!("SELECT {})", "CASE WHEN true THEN 1 END +".repeat(30_000)), "20000 tokens"),
        (["SELECT 1"; 4000].join(" UNION ALL "), "1000 queries"),
    ] {
        Folder::with("deep.sql", sql).run(&["-f", "deep.sql"]).fails_with(&[cause]);
    }
    let rows = format!("SELECT count(*) AS n FROM (VALUES {})", vec!["(1+1)"; 21_000].join(","));
    Folder::with("long.sql", rows).run(&["-q", "--format", "csv", "-f", "long.sql"]).prints("n\n21000\n");
}
