//! Students, and tables too wide for one member.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use datafusion_tabpfn::{
    Distill, DistillOptions, FitOptions, Job, Model, PredictOptions, Progress, StudentKind, Weights,
};

use crate::{FIT_LABEL, Session};

crate::slt::files!(distill);

fn options(kind: StudentKind, seed: u64) -> DistillOptions {
    let mut options = DistillOptions::default();
    (options.kind, options.rows, options.seed) = (kind, Some(200), seed);
    options
}

#[tokio::test]
async fn answers_depend_on_the_seed_but_not_on_threads_batches_or_saving() {
    let table = Session::new().await.run("SELECT x, noise, colour, amount FROM t LIMIT 50").await;
    let teacher = Model::fit(&table, &FitOptions::new("amount")).unwrap();
    let predict =
        |model: &Model, rows: &RecordBatch| model.predict(rows, &PredictOptions::default()).unwrap();
    for kind in [StudentKind::Mlp, StudentKind::Trees] {
        let [student, on_three_threads, reseeded] = [(1, 0), (3, 0), (1, 1)].map(|(threads, seed)| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| teacher.distill(&options(kind, seed)).unwrap().0)
        });
        let answers = predict(&student, &table);
        assert_eq!(predict(&on_three_threads, &table), answers);
        assert_ne!(predict(&reseeded, &table), answers);
        assert_eq!(predict(&student, &table.slice(7, 1)), answers.slice(7, 1));
        assert_eq!(predict(&Model::from_bytes(student.to_bytes().unwrap()).unwrap(), &table), answers);
    }
}

#[tokio::test]
async fn a_student_follows_its_teachers_balancing_and_reports_all_its_progress() {
    let table = Session::new().await.run("SELECT noise * 1.5 + id * 0.01 AS a, x < 10 AS y FROM t").await;
    let mut fit = FitOptions::new("y");
    (fit.balance, fit.estimators) = (true, Some(1));
    let (teacher, job) = (Model::fit(&table, &fit).unwrap(), Job::default());
    let (student, _) = Distill::plan(&teacher, &options(StudentKind::Trees, 0)).unwrap().run(&job).unwrap();
    assert!(job.progress() > 0.999);
    let [taught, learnt] = [teacher, student].map(|model| {
        let answers = model.predict(&table, &PredictOptions::default()).unwrap();
        let probabilities = answers["probability"].as_any().downcast_ref::<Float64Array>().unwrap();
        probabilities.values().iter().sum::<f64>() / 200.0
    });
    assert!(taught > 0.3 && (taught - learnt).abs() < 0.03, "{taught} and {learnt}");
}

#[tokio::test]
async fn distilling_keeps_to_the_memory_limit_and_stops_when_dropped() {
    let session = Session::with_memory(250 << 20).await;
    session.run(FIT_LABEL).await;
    let held = session.reserved();
    let distill =
        |rows: usize| format!("SELECT * FROM tabpfn_distill('s', 'm', kind => 'trees', rows => {rows})");
    session.fails_with(&distill(1_000_000), &["tabpfn_distill", "MiB is available", "lower rows"]).await;

    let until = async |condition: &dyn Fn(&[Progress]) -> bool| {
        let poll = async {
            while !condition(&session.tabpfn.progress()) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(120), poll).await.expect("it never came about");
    };
    let long = distill(300_000);
    tokio::select! {
        outcome = session.try_run(&long) => panic!("it ended: {outcome:?}"),
        () = until(&|progress| matches!(progress, [Progress::Fitting(share)] if *share > 0.0)) => {}
    }
    until(&|progress| progress.is_empty() && session.reserved() == held).await;
    assert!(session.tabpfn.model("s").is_none());

    session.run(&distill(100)).await;
    let listed = session.value("SELECT sum(cache_bytes) FROM tabpfn_models()").await;
    assert_eq!(session.reserved().to_string(), listed);
}

/// 600 columns of noise, of which two decide the label `y`.
fn wide(rows: std::ops::Range<usize>) -> RecordBatch {
    let noise = |row: usize, column: usize| (((row * 601 + column) as f64).sin() * 43_758.545).fract();
    let column = |at: usize| {
        (
            format!("c{at}"),
            Arc::new(Float64Array::from_iter_values(rows.clone().map(|row| noise(row, at)))) as ArrayRef,
        )
    };
    let label = |row| if noise(row, 17) + noise(row, 555) > 0.0 { "up" } else { "down" };
    let labels = Arc::new(StringArray::from_iter_values(rows.clone().map(label))) as ArrayRef;
    RecordBatch::try_from_iter((0..600).map(column).chain([("y".into(), labels)])).unwrap()
}

#[tokio::test]
async fn the_built_in_model_and_its_student_find_two_features_among_600() {
    let session = Session::new().await;
    session.ctx.register_batch("wide", wide(0..150)).unwrap();
    session.ctx.register_batch("fresh", wide(150..250)).unwrap();
    let notes = session.value("SELECT * FROM tabpfn_fit('m', wide, target => 'y', estimators => 2)").await;
    assert!(notes.contains("each member draws up to 32 by their importance"), "{notes}");
    assert!(notes.contains("of 600 features are used"), "{notes}");
    session.run("SELECT * FROM tabpfn_distill('s', 'm', kind => 'trees', rows => 300)").await;
    for model in ["m", "s"] {
        let right = format!("SELECT count(*) FROM tabpfn_predict('{model}', fresh) WHERE prediction = y");
        let right: usize = session.value(&right).await.parse().unwrap();
        assert!(right >= 75, "{model}: {right}");
        // Only the features that the model reads get a share.
        let outside = format!(
            "SELECT count(*) FILTER (WHERE attribution <> 0) FROM tabpfn_explain('{model}', (SELECT * FROM fresh LIMIT 1), budget => 140)
             JOIN tabpfn_columns('m') ON feature = name WHERE detail = 'not selected' HAVING count(*) > 500"
        );
        assert_eq!(session.value(&outside).await, "0");
    }
}

#[test]
fn a_student_reads_at_most_200_of_its_teachers_features() {
    let mut fit = FitOptions::new("y");
    fit.weights = Weights::open("engine/fixtures/weights/v3-classifier.ckpt").unwrap();
    fit.estimators = Some(2);
    let mut options = options(StudentKind::Trees, 0);
    options.rows = Some(100);
    let (student, _) = Model::fit(&wide(0..20), &fit).unwrap().distill(&options).unwrap();
    let note = &student.summary().notes[0];
    assert!(note.ends_with("reading the 200 most important of the teacher's 400 features"), "{note}");
    let ranking = student.importance(&Default::default(), &wide(20..40), Some(20)).unwrap();
    assert!(ranking[0].1 > 0.0 && ranking[200].1 == 0.0);
    assert_eq!(student.predict(&wide(20..23), &PredictOptions::default()).unwrap().num_rows(), 3);
}
