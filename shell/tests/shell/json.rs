//! JSON as people save it.

use crate::Folder;

const LINES: &str = "{\"a\": 1, \"b\": \"é\"}\n{\"a\": 2.5, \"b\": null}\n";

#[test]
fn every_form_gives_the_same_rows() {
    let array = "[\r\n  {\r\n    \"a\": 1, \"b\": \"é\"\r\n  },\r\n  {\"a\": 2.5}\r\n]";
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, content) in [
        ("t.json", Vec::from(LINES)),
        ("t.jsonl", LINES.into()),
        ("t.ndjson", format!("\u{feff}{LINES}").into()),
        ("t.json", array.into()),
        ("t.json", array.replace("\r\n", "").into()),
        ("t.json", LINES.replace(", ", ",\n").into()),
        ("t.json", utf16(array)),
    ] {
        Folder::with(name, content).sql(&format!("SELECT * FROM '{name}'")).prints("a,b\n1.0,é\n2.5,\n");
    }
}

#[test]
fn a_late_decimal_or_key_is_kept() {
    let records = "{\"a\": 1}\n".repeat(2000) + "{\"a\": 2.75, \"b\": 1}\n";
    for name in ["t.json", "t.jsonl"] {
        let run = Folder::with(name, &records).sql(&format!("SELECT max(a) AS a, max(b) AS b FROM '{name}'"));
        run.prints("a,b\n2.75,1\n");
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let folder = Folder::with("t.json", "[{\"a\": 1},\n{\"a\": }]");
    folder.sql("SELECT * FROM 't.json'").fails_with(&["'t.json' is not JSON", "line 2"]);
}
