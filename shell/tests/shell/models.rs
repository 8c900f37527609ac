//! Fitting and predicting through the shell.

use std::fmt::Write;
use std::path::Path;

use crate::{Folder, Run};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[test]
fn every_example_script_runs() {
    let scripts = root().join("sql").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let scripts: Vec<_> = scripts.filter(|path| path.extension().is_some_and(|kind| kind == "sql")).collect();
    assert!(scripts.iter().any(|path| path.ends_with("quickstart.sql")));
    for script in scripts {
        let run: Run = Folder::new()
            .shell()
            .current_dir(root())
            .args(["-q", "--format", "csv", "-f"])
            .arg(&script)
            .output()
            .unwrap()
            .into();
        assert_eq!((run.status, run.stderr.as_str()), (Some(0), ""), "{}", script.display());
        if script.ends_with("quickstart.sql") {
            let correct: usize =
                run.stdout.split_once("birds,correct\n120,").unwrap().1.trim().parse().unwrap();
            assert!(correct >= 117, "{}", run.stdout);
        }
    }
}

#[test]
fn a_csv_as_people_save_it_gives_the_clean_answer() {
    let (mut clean, mut saved) =
        (String::from("size,day,price\n"), String::from("\u{feff}Price list\r\n\r\nSize;Day;Price\r\n"));
    for row in 0..1100 {
        let (size, day, price) = (row % 37, row % 28 + 1, row % 37 * 3);
        // The markers come after the rows that DataFusion infers types from.
        match row {
            1050 => writeln!(clean, ",2024-03-{day:02},{price}.5")
                .and(write!(saved, "NA;{day}.3.2024;{price},5\r\n;;\r\n")),
            1060 => writeln!(clean, "{size}.25,2024-03-{day:02},")
                .and(write!(saved, "{size},25;{day}.3.2024;NA\r\n")),
            _ => writeln!(clean, "{size}.25,2024-03-{day:02},{price}.5")
                .and(write!(saved, "{size},25;{day}.3.2024;{price},5\r\n")),
        }
        .unwrap();
    }
    let [clean, saved] = [clean, saved].map(|content| {
        Folder::with("t.csv", content).sql(
            "SELECT rows, features FROM tabpfn_fit('m', (SELECT * FROM 't.csv'), target => 'price', estimators => 1);
             SELECT prediction FROM tabpfn_predict('m', (SELECT 10 AS size, DATE '2024-03-05' AS day))",
        )
    });
    let prediction: f64 =
        clean.stdout.strip_prefix("rows,features\n1099,2\nprediction\n").unwrap().trim().parse().unwrap();
    assert!((prediction - 30.0).abs() < 3.0, "{prediction}");
    saved.prints(&clean.stdout);
}

#[test]
fn predictions_copy_to_csv() {
    let folder = Folder::with("t.csv", "x,y\n1,a\n2,a\n3,a\n7,b\n8,b\n9,b\n");
    let run = folder.sql("COPY (SELECT * FROM tabpfn_predict((SELECT * FROM 't.csv'), (SELECT 9 AS x), target => 'y')) TO 'out.csv'");
    run.prints("count\n1\n");
    assert!(folder.read("out.csv").starts_with("x,prediction,confidence,probability\n9,b,0."));
}

#[test]
fn official_weights_come_from_the_python_cache_or_with_the_steps_to_get_them() {
    let folder = Folder::with("t.csv", "x,y,z\n1,a,0.5\n2,b,1.5\n");
    let fit = |target: &str| -> Run {
        let sql = format!(
            "SELECT weights FROM tabpfn_fit('m', (SELECT * FROM 't.csv'), target => '{target}', weights => 'tabpfn-3')"
        );
        folder
            .shell()
            .env("TABPFN_MODEL_CACHE_DIR", "cache")
            .args(["-q", "--format", "csv", "-c", &sql])
            .output()
            .unwrap()
            .into()
    };
    let steps = [
        "not for commercial use",
        "https://huggingface.co/Prior-Labs/tabpfn_3",
        "tabpfn-v3-regressor-v3_default.ckpt",
        "'cache'",
    ];
    fit("y").fails_with(&steps);
    let stand_in = std::fs::read(root().join("engine/fixtures/weights/v3-classifier.ckpt")).unwrap();
    folder.write("cache/tabpfn-v3-classifier-v3_default.ckpt", stand_in);
    fit("y").prints("weights\ntabpfn-3\n");
    fit("z").fails_with(&steps);
}
