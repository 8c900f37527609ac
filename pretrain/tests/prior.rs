//! The prior through its public interface, and the generator as a process.

use std::collections::HashSet;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::json;
use tabpfn_pretrain::{Setting, Shape, Task};

const ROWS: usize = 300;
const CONTEXT: usize = 200;

fn tasks(features: usize, classes: usize, count: u64) -> impl Iterator<Item = Task> {
    let shape = Shape::new(ROWS, CONTEXT, features, classes).unwrap();
    (0..count).map(move |seed| Task::draw(shape, seed))
}

fn distinct(values: &[f32]) -> usize {
    values.iter().filter(|x| !x.is_nan()).map(|x| (x + 0.0).to_bits()).collect::<HashSet<_>>().len()
}

fn bits(task: &Task) -> Vec<u32> {
    task.features.iter().flat_map(|column| &column.values).chain(&task.target).map(|x| x.to_bits()).collect()
}

#[test]
fn a_seed_fixes_the_task() {
    let (first, again): (Vec<_>, Vec<_>) =
        tasks(6, 0, 50).zip(tasks(6, 0, 50)).map(|(a, b)| (bits(&a), bits(&b))).unzip();
    assert_eq!(first, again);
    assert_eq!(first.iter().collect::<HashSet<_>>().len(), 50);
}

#[test]
fn every_task_is_one_that_a_fit_could_meet() {
    let shapes = [
        (2, 2, 1, 0),
        (2, 2, 13, 2),
        (3, 2, 2, 0),
        (7, 5, 3, 5),
        (40, 30, 1, 2),
        (40, 30, 70, 0),
        (130, 100, 4, 0),
        (130, 100, 14, 3),
        (160, 160, 2, 160),
        (400, 300, 12, 60),
    ];
    for (rows, context, features, classes) in shapes {
        let shape = Shape::new(rows, context, features, classes).unwrap();
        for seed in 0..150 {
            let (task, case) = (Task::draw(shape, seed), format!("{shape}, seed={seed}"));
            assert_eq!((task.features.len(), task.target.len()), (features, rows), "{case}");
            for column in &task.features {
                assert!(column.values.len() == rows && distinct(&column.values[..context]) > 1, "{case}");
                assert!(!column.values.iter().any(|x| x.is_infinite()), "{case}");
            }
            assert!(
                task.target.iter().all(|y| y.is_finite()) && distinct(&task.target[..context]) > 1,
                "{case}"
            );
            if classes > 0 {
                assert_eq!(distinct(&task.target[..context]), classes, "{case}");
                assert!(task.target.iter().all(|&y| y.fract() == 0.0 && y < classes as f32), "{case}");
            }
        }
    }
}

#[test]
fn tasks_are_varied_and_have_what_real_tables_have() {
    let tasks: Vec<_> = tasks(14, 0, 500).collect();
    assert_eq!(tasks.iter().map(|task| task.setting).collect::<HashSet<_>>().len(), 8);
    assert_eq!(tasks.iter().filter_map(|task| task.mechanism).collect::<HashSet<_>>().len(), 14);
    let some = |has: fn(&Task) -> bool| (25..400).contains(&tasks.iter().filter(|task| has(task)).count());
    assert!(some(|task| task.features.iter().any(|column| column.text)));
    assert!(some(|task| task.features.iter().flat_map(|column| &column.values).any(|x| x.is_nan())));
    assert!(some(|task| task.target.iter().filter(|&&y| y == 0.0).count() > ROWS / 4));
    assert!(some(|task| task.sharp));
}

#[test]
fn shifted_and_forecast_tasks_leave_the_range_of_the_context() {
    let leaves = |task: &Task| {
        task.features.iter().any(|column| {
            let (context, rest) = column.values.split_at(CONTEXT);
            let beyond = |side: f32| {
                let edge = context.iter().fold(f32::MIN, |edge, x| edge.max(side * x));
                rest.iter().filter(|&x| side * x > edge).count()
            };
            2 * beyond(1.0).max(beyond(-1.0)) > rest.len()
        })
    };
    let tasks: Vec<_> = tasks(3, 0, 600).collect();
    let share = |setting| {
        let of_setting = tasks.iter().filter(|task| task.setting == setting);
        of_setting.clone().filter(|task| leaves(task)).count() as f32 / of_setting.count() as f32
    };
    assert!(share(Setting::Forecast) == 1.0 && share(Setting::Shifted) > 0.3);
    assert_eq!(share(Setting::Independent), 0.0);
}

/// Runs the generator on one request.
fn generate(recipe: Option<serde_json::Value>, classes: usize, seeds: std::ops::Range<u64>) -> Output {
    let mut generator = Command::new(env!("CARGO_BIN_EXE_tabpfn-generate"))
        .args(recipe.map(|recipe| recipe.to_string()))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let tasks: Vec<_> = seeds.map(|seed| (seed, classes)).collect();
    let request = json!({"rows": ROWS, "context": CONTEXT, "features": 4, "tasks": tasks});
    writeln!(generator.stdin.take().unwrap(), "{request}").unwrap();
    generator.wait_with_output().unwrap()
}

fn cells(output: &Output) -> Vec<f32> {
    let start = output.stdout.iter().position(|&byte| byte == b'\n').unwrap() + 1;
    output.stdout[start..].chunks(4).map(bytemuck::pod_read_unaligned).collect()
}

fn recipe(fingerprint: bool) -> Option<serde_json::Value> {
    Some(json!({
        "PREPROCESS_TRANSFORMS": [{"name": "quantile_uni", "categorical_name": "ordinal_shuffled"}],
        "ENABLE_GPU_PREPROCESSING": true,
        "FINGERPRINT_FEATURE": fingerprint,
    }))
}

#[test]
fn the_generator_streams_the_tasks_of_the_library() {
    let streamed: Vec<_> = cells(&generate(None, 3, 0..5)).iter().map(|x| x.to_bits()).collect();
    assert_eq!(streamed, tasks(4, 3, 5).flat_map(|task| bits(&task)).collect::<Vec<_>>());
}

#[test]
fn preparation_is_fitted_on_the_context_alone() {
    let cells = cells(&generate(recipe(false), 0, 0..60));
    assert_eq!(cells.len(), 60 * 5 * ROWS);
    for task in cells.chunks(5 * ROWS) {
        let (features, target) = task.split_at(4 * ROWS);
        // Ranks, or the codes of categories.
        assert!(features.iter().all(|&x| x.is_nan() || (0.0..=1.0).contains(&x) || x.fract() == 0.0));
        let moment = |power| target[..CONTEXT].iter().map(|y| y.powi(power)).sum::<f32>() / CONTEXT as f32;
        assert!(moment(1).abs() < 1e-4 && (moment(2) - 1.0).abs() < 1e-4);
    }
}

#[test]
fn the_generator_refuses_what_it_cannot_make() {
    for (output, cause) in [
        (generate(None, 1, 0..1), "classes must be"),
        (generate(recipe(true), 2, 0..1), "adds or drops columns"),
    ] {
        assert!(!output.status.success() && output.stdout.is_empty());
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}
