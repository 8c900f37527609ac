use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::*;
use crate::Job;
use crate::boosting::{Boosting, Examples};

/// Three classes by the first column, a category, and whether the third is missing.
fn examples(rows: usize) -> Examples {
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let (mut cells, mut answers) = (Vec::new(), Vec::new());
    for _ in 0..rows {
        let (x, code, missing) = (rng.random::<f64>(), f64::from(rng.random_range(0..4)), rng.random());
        cells.extend([1e12 + x, code, if missing { f64::NAN } else { 5.0 }]);
        let mut scores = [3.0 * x, 2.0 * f64::from(code == 2.0), 2.0 * f64::from(missing)];
        to_answer(&mut scores);
        answers.extend(scores);
    }
    Examples { width: 3, outputs: 3, cells, answers }
}

fn trees(examples: &Examples, rounds: usize) -> Body {
    let boosting = Boosting { rounds, depth: 4, bins: 32, learning_rate: 0.3, column_share: 1.0 };
    Body::Trees(boosting.run(examples, &mut ChaCha8Rng::seed_from_u64(0), (&Job::default(), 1.0)).unwrap().0)
}

fn students(examples: &Examples) -> [Student; 2] {
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let mlp = descent::train(examples, &[false, true, false], rng, (&Job::default(), 1.0)).unwrap();
    [Body::Mlp(mlp), trees(examples, 40)].map(|body| Student { sources: vec![0, 1, 2], body })
}

#[test]
fn both_kinds_give_soft_answers_on_new_rows() {
    let fresh = examples(500);
    let columns: Vec<_> = (0..3).map(|column| fresh.column(column)).collect();
    for student in students(&examples(250)) {
        let miss = |row: usize| {
            student
                .answer(&columns, row)
                .iter()
                .zip(fresh.target(row))
                .map(|(a, b)| (a - b).abs())
                .sum::<f64>()
        };
        let mean = (250..500).map(miss).sum::<f64>() / 250.0;
        assert!(mean < 0.06, "{mean}");
    }
}

#[test]
fn threads_do_not_change_trees_where_the_crate_splits_its_sums() {
    let examples = examples(30_000);
    let [one, three] = [1, 3].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        serde_json::to_string(&pool.install(|| trees(&examples, 5))).unwrap()
    });
    assert!(one == three);
}

/// Replaces one random part of a value.
fn damage(value: &mut Value, rng: &mut ChaCha8Rng) {
    match value {
        Value::Object(fields) => {
            let at = rng.random_range(0..fields.len());
            damage(fields.values_mut().nth(at).unwrap(), rng);
        }
        Value::Array(items) if !items.is_empty() => {
            match (rng.random_range(0..6), rng.random_range(0..items.len())) {
                (0, _) => items.clear(),
                (1, at) => items.truncate(at),
                (2, at) => items.push(items[at].clone()),
                (_, at) => damage(&mut items[at], rng),
            }
        }
        Value::Number(_) => *value = json!([0, 3, u32::MAX][rng.random_range(0..3)]),
        _ => {}
    }
}

#[test]
fn a_damaged_student_is_unsound_or_still_answers() {
    let (rng, columns) = (&mut ChaCha8Rng::seed_from_u64(0), [vec![1.0], vec![f64::NAN], vec![f64::MAX]]);
    let input = json!({"coding": {"Ramps": {"knots": [0, 1, 2], "median": 1}}, "flags_missing": true});
    let layer = json!({"weights": [1, 2, 3, 4, 5, 6, 7, 8, 9], "bias": [0, 1, 2]});
    let bodies =
        [json!({"Mlp": {"inputs": [input], "layers": [layer, layer]}}), json!(trees(&examples(50), 2))];
    for body in bodies {
        let mut unsound = 0;
        for _ in 0..300 {
            let mut value = json!({"sources": [0, 1, 2], "body": body});
            (0..2).for_each(|_| damage(&mut value, rng));
            let student: Student = serde_json::from_value(value).unwrap();
            let outputs = student.answer(&columns, 0).len();
            assert!(outputs == 3 || !student.is_sound(3, 3));
            unsound += usize::from(!student.is_sound(3, 3));
        }
        assert!((10..290).contains(&unsound), "{unsound}");
    }
}
