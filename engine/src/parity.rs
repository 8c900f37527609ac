//! The engine against answers recorded from the reference package by `tools/parity.py`.
//! `TABPFN_PARITY_CASES` names another folder of cases, such as those of full-size weights.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, StringArray};
use arrow::datatypes::Float64Type;
use candle_core::{DType, Tensor};
use serde::Deserialize;
use serde_json::Value;

use crate::ensemble::Average;
use crate::ensemble::bars::Bars;
use crate::ensemble::member::Prepared;
use crate::ensemble::plan::MemberPlan;
use crate::network::Labels;
use crate::ops::{Backend, Cpu, Plain};
use crate::preprocess::Shuffler;
use crate::preprocess::recipe::{Recipe, TargetTransform};
use crate::preprocess::target::Standardizer;
use crate::table::target::Target;
use crate::table::{self, Reader, Table};
use crate::weights::Pretrained;
use crate::{Device, FitOptions, Job, Model, Precision, PredictOptions, Task, Weights};

/// For probabilities, and for means and quantiles in standard deviations of the target.
const ANSWER_TOLERANCE: f64 = 5e-4;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Case {
    path: PathBuf,
    checkpoint: PathBuf,
    task: String,
    tolerance: f64,
    recipe: Value,
    columns: Vec<(String, Vec<Value>)>,
    target: Vec<Value>,
    quantiles: Vec<f64>,
    answers: Vec<Vec<f64>>,
    members: Vec<Choices>,
}

#[derive(Deserialize)]
struct Choices {
    view: usize,
    power: bool,
    rows: Vec<usize>,
    features: Vec<usize>,
    class_codes: Vec<usize>,
    permutations: VecDeque<Vec<usize>>,
    fingerprint: Option<usize>,
}

impl Shuffler for VecDeque<Vec<usize>> {
    fn permutation(&mut self, len: usize) -> Vec<usize> {
        let recorded = self.pop_front().expect("the reference shuffled fewer times");
        assert_eq!(recorded.len(), len, "the reference shuffled something else");
        recorded
    }
}

fn cases(kind: &str) -> Vec<Case> {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/cases");
    let folder = std::env::var_os("TABPFN_PARITY_CASES").map_or(fixtures, PathBuf::from);
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.to_string_lossy().ends_with(&format!(".{kind}.json")));
    paths.sort();
    assert!(!paths.is_empty(), "no {kind} cases in {}", folder.display());
    let read = |path: PathBuf| {
        let case: Case = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        Case { checkpoint: folder.join(&case.checkpoint), path, ..case }
    };
    paths.into_iter().map(read).collect()
}

impl Case {
    fn task(&self) -> Task {
        if self.task == "classifier" { Task::Classification } else { Task::Regression }
    }

    fn weights(&self) -> Arc<Weights> {
        Weights::open(self.checkpoint.to_str().unwrap()).unwrap()
    }

    fn load(&self, backend: Arc<dyn Backend>) -> Pretrained {
        let mut pretrained = self.weights().load_on(self.task(), backend).unwrap();
        if !self.recipe.is_null() {
            pretrained.recipe = Recipe::read(&self.recipe, self.task()).unwrap();
        }
        pretrained
    }

    fn tensors(&self) -> HashMap<String, Tensor> {
        candle_core::safetensors::load(self.path.with_extension("safetensors"), &candle_core::Device::Cpu)
            .unwrap()
    }

    fn train_and_test(&self) -> (RecordBatch, RecordBatch) {
        let array = |values: &[Value]| -> ArrayRef {
            match values.iter().any(Value::is_string) {
                true => Arc::new(values.iter().map(Value::as_str).collect::<StringArray>()),
                false => Arc::new(values.iter().map(Value::as_f64).collect::<Float64Array>()),
            }
        };
        let rows = self.target.len();
        let train = self.columns.iter().map(|(name, values)| (name.as_str(), array(&values[..rows])));
        let test = self.columns.iter().map(|(name, values)| (name.as_str(), array(&values[rows..])));
        let train = train.chain([("y", array(&self.target))]);
        (RecordBatch::try_from_iter(train).unwrap(), RecordBatch::try_from_iter(test).unwrap())
    }

    fn assert_close(&self, what: &str, ours: &[Vec<f64>], theirs: &[Vec<f64>], unit: f64, tolerance: f64) {
        assert!(ours.iter().map(Vec::len).eq(theirs.iter().map(Vec::len)), "{what}: the shapes differ");
        let pairs = ours.iter().flatten().zip(theirs.iter().flatten());
        let gaps = pairs.map(|(a, b)| if a.is_nan() && b.is_nan() { 0.0 } else { (a - b).abs() / unit });
        let gap = gaps.max_by(f64::total_cmp).unwrap();
        let name = self.path.file_stem().unwrap().display();
        println!("{name}: {what}: {gap:.1e}");
        assert!(gap <= tolerance, "{name}: {what} differ by {gap:e}, more than {tolerance:e}");
    }

    fn assert_answers(&self, what: &str, ours: &[Vec<f64>], tolerance: f64) {
        let numbers: Vec<_> = self.target.iter().filter_map(Value::as_f64).collect();
        let spread = if numbers.is_empty() {
            1.0
        } else {
            crate::stats::Moments::of(&numbers).deviation(numbers.len())
        };
        self.assert_close(what, ours, &self.answers, spread, tolerance);
    }
}

fn rows_of(tensor: &Tensor) -> Vec<Vec<f64>> {
    tensor.to_dtype(DType::F64).unwrap().to_vec2().unwrap()
}

fn columns_of(tensor: &Tensor) -> Vec<Vec<f64>> {
    rows_of(&tensor.t().unwrap())
}

fn logits(pretrained: &Pretrained, case: &Case) -> Vec<Vec<f64>> {
    let (tensors, job) = (case.tensors(), Job::default());
    let y = tensors["y_train"].to_vec1::<f32>().unwrap();
    let labels = match case.task() {
        Task::Classification => Labels::Classes {
            codes: y.iter().map(|&y| y as u32).collect(),
            count: tensors["logits"].dims()[1],
        },
        Task::Regression => Labels::Numbers(y),
    };
    let cache = pretrained.network.fit(&columns_of(&tensors["x_train"]), &labels, false, &job, 1.0).unwrap();
    assert!(job.progress() > 0.999);
    let logits = pretrained.network.predict_each(&[(&cache, &columns_of(&tensors["x_test"]))], &job).unwrap();
    rows_of(&logits.squeeze(0).unwrap())
}

#[test]
fn cached_logits_match_one_uncached_pass_of_the_reference() {
    for case in cases("network") {
        let expected = rows_of(&case.tensors()["logits"]);
        let check = |what: &str, ours: &[_]| {
            case.assert_close(&format!("logits, {what}"), ours, &expected, 1.0, case.tolerance)
        };
        check("plain", &logits(&case.load(Arc::new(Plain { block_tokens: 4096 })), &case));
        for cpu in Cpu::all(Precision::F32) {
            let mut pretrained = case.load(Arc::new(cpu));
            let kept = logits(&pretrained, &case);
            check(&cpu.to_string(), &kept);
            pretrained.network.kept_cell_bytes = 0;
            assert_eq!(logits(&pretrained, &case), kept, "computing the cells again changed them");
        }
    }
}

fn final_answers(case: &Case, device: Device, precision: Precision) -> Vec<Vec<f64>> {
    let (train, test) = case.train_and_test();
    let options = FitOptions {
        weights: case.weights(),
        estimators: Some(4),
        device,
        precision,
        ..FitOptions::new("y")
    };
    options.weights.preload(case.task(), case.load(device.backend(precision).unwrap()));
    let model = Model::fit(&train, &options).unwrap();
    let doubles = |array: &ArrayRef| array.as_primitive::<Float64Type>().values().to_vec();
    if case.task() == Task::Classification {
        let answers =
            model.predict(&test, &PredictOptions { probabilities: true, ..Default::default() }).unwrap();
        return answers["probabilities"]
            .as_map()
            .iter()
            .map(|entries| doubles(entries.unwrap().column(1)))
            .collect();
    }
    let answers =
        model.predict(&test, &PredictOptions { quantiles: case.quantiles.clone(), ..Default::default() });
    let columns: Vec<_> = answers.unwrap().columns().iter().map(doubles).collect();
    (0..test.num_rows()).map(|row| columns.iter().map(|column| column[row]).collect()).collect()
}

#[test]
fn final_answers_match_when_nothing_is_left_to_chance() {
    for case in cases("final") {
        case.assert_answers("answers", &final_answers(&case, Device::Cpu, Precision::F32), ANSWER_TOLERANCE);
    }
}

#[test]
fn sixteen_bits_move_final_answers_little() {
    for case in cases("final") {
        let unit = if case.task() == Task::Classification { 1.0 } else { 8.0 };
        case.assert_answers(
            "answers in bf16",
            &final_answers(&case, Device::Cpu, Precision::Bf16),
            2e-2 * unit,
        );
        case.assert_answers(
            "answers in i16",
            &final_answers(&case, Device::Cpu, Precision::I16),
            1e-3 * unit,
        );
    }
}

/// Past the case's tolerance for f32, the logits may be `slack` away.
fn check_gpu_logits(precision: Precision, slack: f64) {
    for case in cases("network") {
        let mut pretrained = case.load(Device::Test.backend(precision).unwrap());
        let (what, expected) =
            (format!("logits, {}", pretrained.network.backend), rows_of(&case.tensors()["logits"]));
        // As for a large table.
        pretrained.network.kept_cell_bytes = 0;
        case.assert_close(&what, &logits(&pretrained, &case), &expected, 1.0, case.tolerance + slack);
    }
}

#[test]
fn gpu_logits_match_in_f32() {
    check_gpu_logits(Precision::F32, if cfg!(feature = "cuda") { 1e-4 } else { 0.0 });
}

#[test]
#[ignore = "needs a card, or a C++ compiler for the emulator"]
fn gpu_logits_are_near_in_bf16() {
    check_gpu_logits(Precision::Bf16, 0.2);
}

#[test]
fn gpu_answers_match_in_f32() {
    for case in cases("final") {
        case.assert_answers(
            "answers on a GPU",
            &final_answers(&case, Device::Test, Precision::F32),
            ANSWER_TOLERANCE,
        );
    }
}

#[test]
fn members_match_when_given_the_reference_choices() {
    for mut case in cases("members") {
        let (pretrained, tensors, job) =
            (case.load(Arc::new(Cpu::fastest(Precision::F32))), case.tensors(), Job::default());
        let ((train, test), options) = (case.train_and_test(), FitOptions::new("y"));
        let (schema, batches) = (train.schema(), [train.clone()]);
        let selection = options.select(&schema).unwrap();
        let labels = table::gather(&schema, &batches, selection.target).unwrap();
        let target = Target::read(schema.field(selection.target), &labels, &options).unwrap();
        let typed = Reader { schema: &schema, batches: &batches, options: &options, selection: &selection }
            .read(&target, pretrained.recipe.typing, &job)
            .unwrap();

        // The reference's choices refer to the rows in their original order.
        let scale = Standardizer::fit(&target.values);
        let labels =
            if target.classes.is_some() { target.values.clone() } else { scale.apply(&target.values) };
        let table = Table { columns: typed.encoder.encode(&train).unwrap(), labels, ..typed.table };
        let test = typed.encoder.encode(&test).unwrap();

        let mut average = Average::default();
        let in_logs = pretrained.recipe.average_before_softmax;
        for (index, choices) in std::mem::take(&mut case.members).into_iter().enumerate() {
            let Choices { view, rows, features, class_codes, permutations: shuffler, .. } = choices;
            let target_transform =
                if choices.power { TargetTransform::Safepower } else { TargetTransform::None };
            let (derivations, region) = Default::default();
            let plan = MemberPlan {
                view,
                target_transform,
                rows,
                features,
                class_codes,
                shuffler,
                derivations,
                region,
            };
            let mut prepared = Prepared::new(&pretrained, &table, plan);
            let mut matrix = prepared.pipeline.apply(&test.iter().map(Vec::as_slice).collect::<Vec<_>>());
            for (name, ours) in [("x_train", &mut prepared.matrix), ("x_test", &mut matrix)] {
                let theirs = columns_of(&tensors[&format!("{index}.{name}")]);
                // One differing bit in a row gives an unrelated hash.
                if let Some(column) = choices.fingerprint {
                    ours[column].clone_from(&theirs[column]);
                }
                case.assert_close(&format!("member {index} {name}"), ours, &theirs, 1.0, ANSWER_TOLERANCE);
            }
            let ours = match &prepared.labels {
                Labels::Classes { codes, .. } => codes.iter().map(|&code| code.into()).collect(),
                Labels::Numbers(numbers) => numbers.iter().map(|&y| y.into()).collect(),
            };
            let theirs = rows_of(&tensors[&format!("{index}.y_train")].reshape((1, ())).unwrap());
            case.assert_close(&format!("member {index} y_train"), &[ours], &theirs, 1.0, 1e-5);
            let member = Prepared::fit_each(vec![prepared], &pretrained, false, &job, 0.0).unwrap().remove(0);
            let logits = pretrained.network.predict_each(&[(&member.cache, &matrix)], &job).unwrap();
            average.add(member.read(&pretrained, logits.to_vec3().unwrap().remove(0)).unwrap(), in_logs);
        }

        let mut answers = average.finish(in_logs);
        if case.task() == Task::Regression {
            let bars = Bars(&pretrained.network.borders);
            for row in &mut answers {
                let levels =
                    PredictOptions { quantiles: case.quantiles.clone(), ..Default::default() }.levels();
                *row = bars.statistics(row, &levels).into_iter().map(|z| scale.invert(z)).collect();
            }
        }
        case.assert_answers("answers", &answers, ANSWER_TOLERANCE);
    }
}
