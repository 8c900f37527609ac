//! What SQL cannot force: a model with every view, and a look at what the search reads.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, StringArray};
use arrow::datatypes::Float64Type;

use super::*;
use crate::{Device, Fit, FitOptions, Model, Precision, PredictOptions, SavedModel, Task};

/// Five numbers, of which one is at times missing and one at times 0, and a category.
fn table(rows: usize, task: Task) -> RecordBatch {
    let wave = |row: usize, step: usize| ((row * row * step) as f64).sin();
    let column = |value: &dyn Fn(usize) -> Option<f64>| {
        Arc::new(Float64Array::from_iter((0..rows).map(value))) as ArrayRef
    };
    let amount = |row| wave(row, 1) + wave(row, 2) / 2.0 + (row % 3) as f64 / 4.0;
    let label = |row| Some(if task == Task::Regression { amount(row) } else { amount(row).round() });
    let kinds = Arc::new(StringArray::from_iter_values((0..rows).map(|row| ["p", "q", "r"][row % 3])));
    let [a, b, c] = [1, 2, 3].map(|step| column(&|row| Some(wave(row, step))));
    let (d, e) = (column(&|row| (row % 7 > 0).then(|| wave(row, 5))), column(&|row| Some((row % 5) as f64)));
    RecordBatch::try_from_iter([
        ("a", a),
        ("b", b),
        ("c", c),
        ("d", d),
        ("e", e),
        ("kind", kinds),
        ("y", column(&label)),
    ])
    .unwrap()
}

fn plan(rows: usize, task: Task, device: Device) -> Fit {
    let (table, thinking, precision) = (table(rows, task), Some(Thinking::Low), Precision::F32);
    let options = FitOptions {
        task: Some(task),
        estimators: Some(3),
        thinking,
        device,
        precision,
        ..FitOptions::new("y")
    };
    Fit::plan(&table.schema(), &[table], &options, &Job::default()).unwrap()
}

/// A plain member, one with the first few views joined, and one with all.
fn with_every_view(task: Task, device: Device) -> Model {
    let (mut fit, job) = (plan(200, task, device), Job::default());
    let (promised, survey) = (fit.bytes(), Survey::new(&fit.learner, &fit.plan, &job).unwrap());
    let listed = View::listed(&fit.learner.pretrained.recipe, &survey, &fit.plan.members[0]);
    let joined = |count: usize| listed[..count].iter().fold(listed[0].clone(), |all, view| all.and(view));
    let choice = Choice { views: [1, 2, listed.len()].map(joined).into(), ..Choice::PLAIN };
    (fit.plan, fit.learner.thinking) = (choice.apply(&fit.learner, fit.plan, &job).unwrap(), None);
    assert!(fit.plan.members.len() == 6 && fit.plan.members[2].derivations.len() > 4);
    assert!(fit.bytes() < promised);
    fit.run(&job).unwrap()
}

fn answers(model: &Model, rows: &RecordBatch) -> Vec<f64> {
    let answers = model.predict(rows, &PredictOptions::default()).unwrap();
    answers
        .column(usize::from(model.summary().classes.is_some()))
        .as_primitive::<Float64Type>()
        .values()
        .to_vec()
}

#[test]
fn every_view_answers_alike_in_any_batch_after_saving_and_on_a_gpu() {
    for task in [Task::Classification, Task::Regression] {
        let (model, rows) = (with_every_view(task, Device::Cpu), table(212, task).slice(200, 12));
        let expected = answers(&model, &rows);
        let loaded = SavedModel::read(model.to_bytes().unwrap()).unwrap().open(None, Device::Cpu).unwrap();
        assert_eq!(Vec::from_iter((0..12).flat_map(|row| answers(&loaded, &rows.slice(row, 1)))), expected);

        let on_gpu = answers(&with_every_view(task, Device::Test), &rows);
        assert!(on_gpu.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-3), "{on_gpu:?} {expected:?}");

        let neighbors = model.neighbors(&Job::default(), &rows, 200, "").unwrap();
        for weights in neighbors["weight"].as_primitive::<Float64Type>().values().chunks(200) {
            assert!((weights.iter().sum::<f64>() - 1.0).abs() < 1e-4);
        }
    }
}

#[test]
fn rows_outside_a_fold_have_no_say_and_the_progress_adds_up() {
    let (mut learner, fold) =
        (plan(120, Task::Regression, Device::Cpu).learner, Vec::from_iter((0..120).step_by(2)));
    let learn = |learner: &Learner| {
        let job = Job::default();
        let (predictor, notes) = learner.learn(learner.plan(fold.clone(), &job).unwrap(), &job, 0.5).unwrap();
        assert!((job.progress() - 0.5).abs() < 1e-9 && notes[0].contains("on 60 rows"), "{notes:?}");
        (predictor.answers(&learner.columns(&fold[..5]), &[None], &job).unwrap(), notes)
    };
    let before = learn(&learner);
    for row in (1..120).step_by(2) {
        learner.table.labels[row] *= -9.0;
        learner.table.columns[2][row] = learner.table.labels[row];
    }
    assert_eq!(learn(&learner), before);
}
