use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::{Folder, Run};

/// Starts just enough of S3, Google Cloud Storage and a web server, and returns its URL.
fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut objects = HashMap::from([("/bucket/people.csv".to_owned(), b"name;height\nAnn;1,7\n".to_vec())]);
    std::thread::spawn(move || listener.incoming().for_each(|client| answer(client.unwrap(), &mut objects)));
    url
}

fn answer(mut client: TcpStream, objects: &mut HashMap<String, Vec<u8>>) {
    let mut request = BufReader::new(&client);
    let head: Vec<_> =
        (&mut request).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
    let words: Vec<_> = head[0].split(' ').collect();
    let (method, path) = (words[0], words[1].replace("%2E", "."));
    if method == "PUT" {
        let mut body = vec![0; header("content-length: ").unwrap().parse().unwrap()];
        request.read_exact(&mut body).unwrap();
        objects.insert(path.clone(), body);
    }

    let (status, body) = match (objects.get(&path), header("range: bytes=")) {
        (None, _) => ("403 Forbidden".to_owned(), &[][..]),
        _ if method == "PUT" => ("200 OK".to_owned(), &[][..]),
        (Some(object), None) => ("200 OK".to_owned(), &object[..]),
        (Some(object), Some(range)) => {
            let (first, last) = range.split_once('-').unwrap();
            let status = format!("206 Partial Content\r\nContent-Range: bytes {range}/{}", object.len());
            (status, &object[first.parse().unwrap()..=last.parse().unwrap()])
        }
    };
    let fixed = "ETag: 1\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\nConnection: close";
    write!(client, "HTTP/1.1 {status}\r\n{fixed}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
    client.write_all(if method == "HEAD" { &[] } else { body }).unwrap();
}

fn run_with(environment: &[(&str, &str)], sql: &str) -> Run {
    let folder = Folder::new();
    folder
        .shell()
        .envs(environment.iter().copied())
        .args(["--format", "csv", "-c", sql])
        .output()
        .unwrap()
        .into()
}

const PEOPLE: &str = "name,height\nAnn,1.7\n";

#[test]
fn local_files_are_written_and_read_back() {
    let folder = Folder::new();
    for name in ["t.parquet", "t.json", "t.csv", "t.tsv"] {
        let sql = format!("COPY (SELECT 1 AS a, 'x' AS b) TO '{name}'; SELECT * FROM '{name}'");
        folder.sql(&sql).prints("count\n1\na,b\n1,x\n");
    }
    assert_eq!([folder.read("t.csv"), folder.read("t.tsv")], ["a,b\n1,x\n", "a\tb\n1\tx\n"]);
    folder
        .sql("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 't.parquet'; SELECT b FROM t")
        .prints("b\nx\n");
    folder.sql("SELECT a FROM '~/t.parquet'").prints("a\n1\n");
}

#[test]
fn a_web_address_is_a_table() {
    let url = serve();
    Folder::new().sql(&format!("SELECT * FROM '{url}/bucket/people.csv'")).prints(PEOPLE);
    Folder::new().sql(&format!("SELECT * FROM '{url}/secret.csv'")).fails_with(&["403"]);
}

#[test]
fn s3_takes_credentials_from_the_environment() {
    let url = serve();
    let environment = [
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ENDPOINT", &url),
        ("AWS_ALLOW_HTTP", "true"),
    ];
    let sql = "COPY (SELECT * FROM 's3://bucket/people.csv') TO 's3://bucket/copy.parquet';
        SELECT * FROM 's3://bucket/copy.parquet'";
    run_with(&environment, sql).prints(&format!("count\n1\n{PEOPLE}"));
}

#[test]
fn s3_takes_credentials_from_options_and_keeps_them() {
    let options = format!(
        "OPTIONS (aws.access_key_id 'dummy', aws.secret_access_key 'dummy', aws.region 'us-east-1',
            aws.endpoint '{}', aws.allow_http true)",
        serve()
    );
    let create = format!(
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 's3://bucket/people.csv' {options}; SELECT * FROM t"
    );
    Folder::new().sql(&create).prints(PEOPLE);
    let copy =
        format!("COPY (SELECT 1 AS a) TO 's3://bucket/a.csv' {options}; SELECT * FROM 's3://bucket/a.csv'");
    Folder::new().sql(&copy).prints("count\n1\na\n1\n");
}

#[test]
fn gs_takes_credentials_from_the_environment() {
    let key = format!(
        r#"{{"gcs_base_url": "{}", "disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""}}"#,
        serve()
    );
    run_with(&[("GOOGLE_SERVICE_ACCOUNT_KEY", &key)], "SELECT * FROM 'gs://bucket/people.csv'")
        .prints(PEOPLE);
}

#[test]
fn an_unknown_scheme_lists_the_known_ones() {
    Folder::new().sql("SELECT * FROM 'nowhere://bucket/a.csv'").fails_with(&["s3, gs, http and https"]);
}
