//! The way that a GPU is driven (large blocks, members in batches, statistics on the device) against the CPU's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use arrow::datatypes::Float64Type;
use candle_core::Tensor;

use super::bars::{Bars, Rebinning};
use super::decode::Decoder;
use crate::ops::gpu_tests::pretend_gpu;
use crate::{
    Device, Error, Fit, FitOptions, Job, Model, Precision, PredictOptions, SavedModel, Task, Weights,
};

fn table(rows: usize, task: Task) -> RecordBatch {
    let wave = |row: usize, step: f64| (row as f64 * step).sin();
    let column = |value: &dyn Fn(usize) -> f64| {
        Arc::new(Float64Array::from_iter_values((0..rows).map(value))) as ArrayRef
    };
    let label = |row| match task {
        Task::Classification => (wave(row, 1.0) + wave(row, 2.3) / 3.0).round(),
        Task::Regression => (wave(row, 1.0) + wave(row, 2.3) + wave(row, 9.1) / 3.0).exp(),
    };
    let [a, b] = [1.0, 2.3].map(|step| column(&|row| wave(row, step)));
    RecordBatch::try_from_iter([("a", a), ("b", b), ("y", column(&label))]).unwrap()
}

fn options(task: Task, device: Device, precision: Precision) -> FitOptions {
    FitOptions { task: Some(task), estimators: Some(4), device, precision, ..FitOptions::new("y") }
}

/// Confidences, or means and quantiles.
fn answers(model: &Model, rows: usize) -> Vec<f64> {
    let task = model.summary().task;
    let quantiles = if task == Task::Regression { vec![0.05, 0.5, 0.9] } else { Vec::new() };
    let answers =
        model.predict(&table(rows, task), &PredictOptions { quantiles, ..Default::default() }).unwrap();
    let columns = if task == Task::Regression { answers.columns() } else { &answers.columns()[1..2] };
    columns.iter().flat_map(|column| column.as_primitive::<Float64Type>().values().to_vec()).collect()
}

fn assert_near(what: &str, ours: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(ours.len(), expected.len());
    let gap = ours.iter().zip(expected).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap();
    println!("{what}: {gap:.1e}");
    assert!(gap <= tolerance, "{what}: off by {gap:e}");
}

/// A test block has 160 rows. So 50 rows put the members in two batches, and 170 make two blocks.
fn compare_with_the_cpu(precision: Precision, sizes: &[(usize, usize)], tolerance: f64) {
    for task in [Task::Classification, Task::Regression] {
        for &(rows, test_rows) in sizes {
            let fit = |device, precision| {
                Model::fit(&table(rows, task), &options(task, device, precision)).unwrap()
            };
            let [ours, expected] = [fit(Device::Test, precision), fit(Device::Cpu, Precision::F32)];
            let what = format!("{task} of {test_rows} rows from {rows}, {}", ours.summary().device);
            assert_near(&what, &answers(&ours, test_rows), &answers(&expected, test_rows), tolerance);
        }
    }
}

#[test]
fn batches_and_blocks_answer_as_the_cpu_does() {
    compare_with_the_cpu(Precision::F32, &[(50, 170), (170, 50)], 1e-3);
}

#[test]
#[ignore = "needs a card, or a C++ compiler for the emulator"]
fn batches_in_bf16_answer_nearly_as_the_cpu_does() {
    compare_with_the_cpu(Precision::Bf16, &[(50, 5)], 0.1);
}

#[test]
fn a_saved_model_moves_between_cpu_and_gpu() {
    let (task, job) = (Task::Classification, Job::default());
    for (from, to, int8_cache) in [(Device::Cpu, Device::Test, false), (Device::Test, Device::Cpu, true)] {
        let options = FitOptions { int8_cache, estimators: Some(2), ..options(task, from, Precision::F32) };
        let model = Model::fit(&table(200, task), &options).unwrap();
        let moved = SavedModel::read(model.to_bytes().unwrap()).unwrap().open(None, to).unwrap();
        assert_ne!(moved.summary().device, model.summary().device);
        assert_near("moved answers", &answers(&moved, 9), &answers(&model, 9), 1e-4);
        let weights = |model: &Model| {
            let neighbors = model.neighbors(&job, &table(2, task), 3, "").unwrap();
            neighbors["weight"].as_primitive::<Float64Type>().values().to_vec()
        };
        assert_near("moved neighbours", &weights(&moved), &weights(&model), 1e-4);
        // As a query does, on a thread that has never used the card. The next fit would report a fault.
        std::thread::spawn(move || drop((model, moved))).join().unwrap();
    }
}

#[test]
fn decoding_on_the_device_matches_the_host_in_tails_and_broken_buckets() {
    let borders =
        Vec::from_iter((0..=150).map(|at| f64::from(((f64::from(at) - 75.0) / 20.0).sinh() as f32)));
    let transforms: [fn(f64) -> f64; 3] =
        [|x| x, |x| 3.0 * x + 1.0, |x| if x.abs() > 9.0 { f64::NAN } else { x / 2.0 }];
    let members = transforms.map(|transform| Rebinning::new(&borders, transform));
    let logit = |at: usize| 2.0 * (at as f32 * 0.37).sin();
    let device = Device::Test.backend(Precision::F32).unwrap().device().clone();
    let logits =
        Tensor::from_iter((0..3 * 4 * 150).map(logit), &device).unwrap().reshape((3, 4, 150)).unwrap();
    let levels = [None, Some(0.002), Some(0.3), Some(0.5), Some(0.998)];

    let mut decoder = Decoder::new(Bars(&borders), &levels);
    decoder.add(&logits.narrow(0, 0, 2).unwrap(), &[&members[0], &members[1]]).unwrap();
    decoder.add(&logits.narrow(0, 2, 1).unwrap(), &[&members[2]]).unwrap();
    let mut average = super::Average::default();
    for (member, rows) in members.iter().zip(logits.to_vec3::<f32>().unwrap()) {
        let masses = |row: Vec<f32>| member.apply(&mut Vec::from_iter(row.into_iter().map(f64::from)));
        average.add(rows.into_iter().map(masses).collect(), false);
    }
    let expected = average.finish(false).into_iter().flat_map(|row| Bars(&borders).statistics(&row, &levels));
    let expected = Vec::from_iter(expected);
    assert!(
        expected[1] < borders[1] && expected[4] > borders[149],
        "the levels miss the tails: {expected:?}"
    );
    assert_near("statistics", &decoder.finish().unwrap().concat(), &expected, 1e-4);
}

#[test]
fn a_full_gpu_refuses_a_fit_before_any_work_and_keeps_its_models() {
    static FREE: AtomicUsize = AtomicUsize::new(1 << 30);
    let (task, job) = (Task::Classification, Job::default());
    let gpu = pretend_gpu(|| Ok(FREE.load(Relaxed)));
    let pretrained = Weights::builtin().load(task, gpu).unwrap();
    let fit = |job: &Job| {
        let (table, options) = (table(50, task), options(task, Device::Cpu, Precision::F32));
        let mut fit = Fit::plan(&table.schema(), &[table], &options, job).unwrap();
        fit.learner.pretrained = pretrained.clone();
        fit.run(job)
    };
    let model = fit(&Job::default()).unwrap();
    let before = answers(&model, 3);

    // Room for the operations and the caches, but not for the work.
    let scratch = FREE.load(Relaxed) - pretrained.network.backend.free_bytes().unwrap().unwrap();
    FREE.store(scratch + model.bytes(), Relaxed);
    let error = fit(&job).unwrap_err();
    assert!(matches!(&error, Error::DeviceMemory(text) if text.contains("on pretend f32 but")), "{error}");
    assert_eq!(job.progress(), 0.0);
    assert_eq!(answers(&model, 3), before);
}
