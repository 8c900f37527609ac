//! Every SQL example of the manual, on small stand-ins for the tables and files that it names.

use std::path::Path;

use crate::Folder;

const STAND_INS: &str = include_str!("docs.sql");

#[test]
fn every_sql_example_runs() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|kind| kind == "md"));
    let folder = Folder::with("sales.dat", "day;units\n1;2,5\n");
    folder.write(
        "series.safetensors",
        std::fs::read(root.join("engine/fixtures/weights/v3-regressor.safetensors")).unwrap(),
    );
    let mut examples = 0;
    for page in pages.chain([root.join("README.md")]) {
        for block in std::fs::read_to_string(&page).unwrap().split("```sql").skip(1) {
            // A folder stands in for the buckets, and generated weights for the gated ones.
            let example = block.split("```").next().unwrap().replace("s3://", "buckets/");
            let example = example.replace(" OPTIONS (aws.region 'eu-west-1')", "");
            let example = example
                .replace("models/tabpfn-v3-regressor-v3_20260506_timeseries.ckpt", "series.safetensors");
            let room = if example.contains("CREATE EXTERNAL TABLE sales") { "DROP TABLE sales;" } else { "" };
            let run = folder.sql(&format!("{STAND_INS} {room} {example}"));
            assert_eq!((run.status, run.stderr.as_str()), (Some(0), ""), "{}: {example}", page.display());
            examples += 1;
        }
    }
    assert!(examples >= 20, "{examples}");
}
