use crate::{Folder, Run};

const CLEAN: &str = "id,name,amount,day,paid,zip
1,Zoë,1234.5,2024-01-15,true,01234
2,\"Smith, John\",-0.25,2024-02-03,false,90210
3,O'Neil,,,,10001
";
const SEMICOLONS: &str = "id;name;amount;day;paid;zip
1;Zoë;1234,5;2024-01-15;TRUE;01234
2;Smith, John;-0,25;2024-02-03;FALSE;90210
3;O'Neil;;;;10001
";

/// The column types on one line, then the table as CSV.
fn describe(folder: &Folder, setup: &str, table: &str) -> Run {
    let types = "SELECT string_agg(data_type, ' ' ORDER BY ordinal_position) AS types
        FROM information_schema.columns WHERE table_name = 'v'";
    let mut run =
        folder.sql(&format!("{setup}; CREATE VIEW v AS SELECT * FROM {table}; {types}; SELECT * FROM v"));
    run.stdout = run.stdout.replacen("types\n", "", 1);
    run
}

fn read(content: impl AsRef<[u8]>) -> Run {
    describe(&Folder::with("t.csv", content), "", "'t.csv'")
}

fn read_with(content: impl AsRef<[u8]>, columns: &str, options: &str) -> Run {
    let options = if options.is_empty() { String::new() } else { format!("OPTIONS ({options})") };
    let create = format!("CREATE EXTERNAL TABLE t {columns} STORED AS CSV LOCATION 't.csv' {options}");
    describe(&Folder::with("t.csv", content), &create, "t")
}

fn clean_table() -> String {
    format!("Int64 Utf8 Float64 Date32 Boolean Utf8\n{CLEAN}")
}

#[test]
fn files_as_people_save_them_give_the_clean_table() {
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let texts = [
        CLEAN.to_owned(),
        SEMICOLONS.to_owned(),
        SEMICOLONS.replace(';', "\t"),
        SEMICOLONS.replace(';', "|"),
        SEMICOLONS.replace("1234,5", "1.234,5"),
        SEMICOLONS.replace("1234,5", "1\u{202f}234,5"),
        SEMICOLONS.replace(';', " ; "),
        SEMICOLONS.replace('\n', ";\n"),
        SEMICOLONS.replace('\n', ";\n").replacen(";\n", "\n", 1),
        SEMICOLONS.replace('\n', "\n;;;;;\n\n  \n"),
        format!("sep=;\r\n{SEMICOLONS}"),
        format!("Sales, 2024\n{SEMICOLONS}"),
        format!("Sales;;;;;\nExported;2024-03-01;;;;\n;;;;;\n{SEMICOLONS}"),
        format!("\u{feff}{CLEAN}"),
        format!("Sales\n\n{CLEAN}"),
        format!("# exported\n# by the shop\n{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace("1234.5", "\"1,234.5\""),
        CLEAN.replace("1234.5", "\"1234,5\"").replace("-0.25", "\"−0,25\""),
        CLEAN.replace("2,\"Smith, John\",", "2, \"Smith, John\" , "),
        CLEAN.replace(",,,,", ",NA,N/A,?,"),
        CLEAN.replace(",,,,", ",NaN,null,#N/A,"),
        CLEAN.replace(",,,,", ",-,-,-,"),
    ];
    let marked = format!("\u{feff}{}", SEMICOLONS.replace('\n', "\r\n"));
    let encoded = [utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes)];
    for file in texts.map(String::into_bytes).into_iter().chain(encoded) {
        println!("{}", String::from_utf8_lossy(&file));
        read(&file).prints(&clean_table());
    }
}

#[test]
fn other_extensions_and_external_tables_are_read_alike() {
    for name in ["t.tsv", "t.txt", "T.CSV"] {
        describe(&Folder::with(name, SEMICOLONS), "", &format!("'{name}'")).prints(&clean_table());
    }
    read_with(SEMICOLONS, "", "").prints(&clean_table());
}

#[test]
fn clean_files_come_back_unchanged() {
    for (types, file) in [
        ("Utf8", "name\nAnn Lee\nBob Ray\n"),
        ("Utf8", "note\nfine; really\ngood; cheap\n"),
        ("Utf8", "tags\na;b\nc\nd;e;f\n"),
        ("Utf8", "time\n10:30\n11:45\n"),
        ("Float64", "x\n1.234\n\"\"\n2.345\n"),
        ("Int64 Utf8", "id,tags\n1,a;b;c\n2,d;e;f\n3,g;h;i\n"),
        ("Utf8 Utf8", "a,b\n'tis,x|y\tz\nrock 'n' roll,it's|so\tz\n"),
        ("Utf8 Int64", "text,n\n\"two\n\nlines, \"\"quoted\"\"\",1\n#hash,2\n"),
        ("Int64 Int64 Utf8", "a,b,c|d\n1,2,x|y\n"),
        ("Utf8 Utf8", "country,dash\nNA,-\nUS,-\n"),
        ("Utf8 Int64 Int64", "country,2019,2020\nFrance,1,2\n"),
        ("Utf8 Utf8 Utf8", "ip,phone,dial\n192.168.100.200,555 123 456,+4915112345\n"),
        ("Float64 Utf8", "x,ids\n1.5,\"1,2\"\n"),
        ("Int64 Utf8 Utf8", "a,b,c\n9223372036854775807,9223372036854775808,9007199254740993\n1,1,0.5\n"),
        ("Utf8 Utf8", "day,code\n2024-02-30,007\n2024-01-01,8\n"),
        ("Timestamp(s) Timestamp(ms)", "a,b\n9999-12-31T00:00:00,2024-01-01T10:00:00.250\n"),
        ("Utf8 Int64", "sex,n\ntotal,3\nmale,1\ntotal,4\n"),
        ("Int64 Null", "a,b\n1,\n"),
        ("Null Null", "a,b\n"),
    ] {
        read(file).prints(&format!("{types}\n{file}"));
    }
}

#[test]
fn unusual_headers_and_single_columns_are_understood() {
    read(",a,a\n0,1,2\n").prints("Int64 Int64 Int64\ncolumn_1,a,a_2\n0,1,2\n");
    read("a,,c\nx,y,z\nu,v,w\n").prints("Utf8 Utf8 Utf8\na,column_2,c\nx,y,z\nu,v,w\n");
    read("Staff\nname,city\nAnn,Oslo\n").prints("Utf8 Utf8\nname,city\nAnn,Oslo\n");
    read("price\n1,5\n2\n3,25\n").prints("Float64\nprice\n1.5\n2.0\n3.25\n");
    read("a;b\n1.234;0,5\n").prints("Int64 Float64\na,b\n1234,0.5\n");
    read("Name;Price, EUR\nx;3,5\n").prints("Utf8 Float64\nName,\"Price, EUR\"\nx,3.5\n");
    read("Staff;\nname;city\nAnn;Oslo\n").prints("Utf8 Utf8\nname,city\nAnn,Oslo\n");
    read("a\tb\tcity, state\n1\t2\tAustin, TX\n3\t4\tReno, NV\n")
        .prints("Int64 Int64 Utf8\na,b,\"city, state\"\n1,2,\"Austin, TX\"\n3,4,\"Reno, NV\"\n");
}

#[test]
fn numbers_are_read_in_every_usual_spelling() {
    read("x\n+5\n.5\n1.\n1E-2\n-Infinity\n1'234.5\n1 234\n")
        .prints("Float64\nx\n5.0\n0.5\n1.0\n0.01\n-inf\n1234.5\n1234.0\n");
    read("x\n+5\n-9223372036854775808\n\"1,234,567\"\n")
        .prints("Int64\nx\n5\n-9223372036854775808\n1234567\n");
    let amounts = read("price\n$5\n$6.50\n");
    amounts.prints("Utf8\nprice\n$5\n$6.50\n");
    assert!(
        amounts.stderr.contains("warning: t.csv: column \"price\" is read as text because of '$5' on line 2")
    );
}

#[test]
fn the_last_of_many_rows_still_decides_the_types() {
    let rows: String = (1..=120_000).map(|n| format!("{n},{n},{n},\"é\n{n}\"\r\n")).collect();
    let folder = Folder::with("t.csv", format!("a,b,c,d\r\n{rows}NA,0.5,many,x\r\n"));
    let run = folder.sql(
        "SELECT count(*) AS rows, sum(a) AS a, sum(b) AS b, max(c) AS c, count(DISTINCT d) AS d FROM 't.csv';
         SELECT a FROM 't.csv' LIMIT 1 OFFSET 100000",
    );
    run.prints("rows,a,b,c,d\n120001,7200060000,7200060000.5,many,120001\na\n100001\n");
    assert!(run.stderr.contains("column \"c\" is read as text because of 'many' on line 240002"), "{run:?}");
}

#[test]
fn an_ambiguous_file_is_refused_until_the_named_option_settles_it() {
    let cases: [(&[u8], &str, &str, &str); 13] = [
        (b"a;b\n1;1,234\n", "'1,234' on line 2", "decimal ','", "Int64 Float64\na,b\n1,1.234\n"),
        (b"a,b\n1,\"1,234\"\n", "'1,234' on line 2", "decimal '.'", "Int64 Int64\na,b\n1,1234\n"),
        (b"a;b\n1;1.234\n", "'1.234' on line 2", "decimal ','", "Int64 Int64\na,b\n1,1234\n"),
        (b"a;b\n1.5;2,5\n", "disagree", "decimal ','", "Utf8 Float64\na,b\n1.5,2.5\n"),
        (b"a,b\r1,2\r\r3\r", "on line 4, found 1", "truncated_rows true", "Int64 Int64\na,b\n1,2\n3,\n"),
        (b"a\nZo\xeb\n", "line 2 is not UTF-8", "encoding 'windows-1252'", "Utf8\na\nZoë\n"),
        (
            b"1,x\n2,y\n",
            "line 1 may be data",
            "has_header false",
            "Int64 Utf8\ncolumn_1,column_2\n1,x\n2,y\n",
        ),
        (b"0,1\n2,3\n", "holds '0'", "has_header true", "Int64 Int64\n0,1\n2,3\n"),
        (b"tags\na;b\nc;d\n", "delimiter could be", "delimiter ','", "Utf8\ntags\na;b\nc;d\n"),
        (b"a;b,c\n1;2,5\n", "delimiter could be", "delimiter ';'", "Int64 Float64\na,\"b,c\"\n1,2.5\n"),
        (b"a,b\n1,\"x\n2,y\n", "line 2 does not close", "quote ''", "Int64 Utf8\na,b\n1,\"\"\"x\"\n2,y\n"),
        (
            b"a,b\n1,\"x\\\"y\"\n2,\"z\\\",\"\n",
            "line 3",
            "escape '\\'",
            "Int64 Utf8\na,b\n1,\"x\"\"y\"\n2,\"z\"\",\"\n",
        ),
        (
            b"a,b\n1,2\nTotal,2\n,\n",
            "line 3 looks like a total",
            "skip_total true",
            "Int64 Int64\na,b\n1,2\n",
        ),
    ];
    for (file, cause, option, table) in cases {
        read(file).fails_with(&["t.csv", cause, option]);
        read_with(file, "", option).prints(table);
    }
}

#[test]
fn broken_files_and_options_are_refused() {
    read("a,b\n1,2\n3,4,5\n6,7\n").fails_with(&["expected 2 cells", "on line 3, found 3"]);
    read("a;b\n1;2\n3;4;5\n6;7\n").fails_with(&["separated by ';' on line 3, found 3"]);
    read("a,b,c\nx,1,2\nSmith, John,5,\ny,3,4\n").fails_with(&["on line 3, found 4"]);
    read("Title\nland;2019;2020\nx;1;2\n").fails_with(&["delimiter could be ',' or ';'"]);
    read("a,b\n1,\"x\n2,\"y\n").fails_with(&["line 2 does not close"]);
    read("\"a,b\n1,2\n").fails_with(&["line 1 does not close"]);
    read("a\0,\0b\0\n\0").fails_with(&["utf-16le"]);
    read("").fails_with(&["empty"]);
    read_with(CLEAN, "", "decimal ';'").fails_with(&["decimal takes '.' or ','"]);
    read_with(CLEAN, "", "null_regex '('").fails_with(&["null_regex is invalid"]);
    read_with(CLEAN, "", "colour 'red'").fails_with(&["colour"]);
    Folder::new().sql("COPY (SELECT 1.5) TO 't.csv' OPTIONS (decimal ',')").fails_with(&["only for reading"]);
}

#[test]
fn options_and_declared_types_win() {
    read_with("a;b\n1;2\n", "", "delimiter ','").prints("Utf8\na;b\n1;2\n");
    read_with("a\tb\n1\t2\n", "", r"delimiter '\t'").prints("Int64 Int64\na,b\n1,2\n");
    read_with("x,y\na,b\n1,2\n", "", "skip_rows 1").prints("Int64 Int64\na,b\n1,2\n");
    read_with("a,b\n% note\n1,2\n", "", "comment '%'").prints("Int64 Int64\na,b\n1,2\n");
    read_with("a,b\n x ,2\n", "", "trim false").prints("Utf8 Int64\na,b\n x ,2\n");
    read_with("a,b\n-9,NA\n1,2\n", "", "null_regex '^-9$'").prints("Int64 Utf8\na,b\n,NA\n1,2\n");
    read_with("a,b\n1,2\n", "", "schema_infer_max_rec 0").prints("Utf8 Utf8\na,b\n1,2\n");

    let file = "a;b;c\n007;1,5;1.5\nNA;1.234;NA\n";
    read_with(file, "(x INT, y REAL, z TEXT)", "")
        .prints("Int32 Float32 Utf8View\nx,y,z\n7,1.5,1.5\n,1234.0,NA\n");
    read_with(file, "(b DOUBLE, a TEXT)", "").prints("Float64 Utf8View\nb,a\n1.5,007\n1234.0,NA\n");
    read_with(file, "(x INT, y INT, z TEXT)", "").fails_with(&["'1,5' on line 2", "column \"y\""]);
    read_with(file, "(x INT)", "").fails_with(&["has 3 columns"]);
    read_with("a;b\n1;1,234\n", "(a INT, b DOUBLE)", "").fails_with(&["'1,234' on line 2", "decimal"]);
}

#[test]
fn folders_and_globs_match_columns_by_name_in_any_dialect() {
    let folder = Folder::with("d/k=1/a.csv", "x,y\n1,2\n");
    folder.write("d/k=2/b.csv", "y;x\n3,5;4\n");
    let table = "x,y,k\n1,2.0,1\n4,3.5,2\n";
    folder.sql("SELECT * FROM 'd/' ORDER BY x").prints(table);
    folder
        .sql("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'd/'; SELECT * FROM t ORDER BY x")
        .prints(table);
    folder.write("d/k=2/c.csv", "x,y\n5,6\n");
    folder.sql("SELECT sum(x) AS x FROM 'd/k=2/*.csv'").prints("x\n9\n");
    folder.write("d/k=2/d.csv", "x,z\n5,6\n");
    folder.sql("SELECT * FROM 'd/'").fails_with(&["d.csv", "\"z\"", "separate tables"]);
}

#[test]
fn compressed_files_and_inserts_work() {
    let folder = Folder::with("t.csv", CLEAN);
    let copy =
        "COPY (SELECT * FROM 't.csv') TO 't.csv.gz' STORED AS CSV OPTIONS (compression gzip, delimiter ';')";
    folder.sql(copy).prints("count\n3\n");
    describe(&folder, "", "'t.csv.gz'").prints(&clean_table());
    describe(&folder, "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 't.csv.gz'", "t")
        .prints(&clean_table());
    let insert =
        "CREATE EXTERNAL TABLE t (a INT) STORED AS CSV LOCATION 'new/'; INSERT INTO t VALUES (1), (2)";
    folder.sql(&format!("{insert}; SELECT sum(a) AS a FROM t")).prints("count\n2\na\n3\n");
}
