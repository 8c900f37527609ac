//! Flattening on random databases: against a plain twin, and under changes that must make no difference.

mod random;
mod twin;

use arrow::array::{Array, ArrayRef};
use fastrand::Rng;
use random::{Data, END, Row, plan, schema};
use tabpfn_relational::{Plan, Primitives};

const PRIMITIVES: [Primitives; 2] = [Primitives::Default, Primitives::Classic];

/// Rows of (entity, cutoff), some of whose entities are not there.
fn asks(rng: &mut Rng, count: usize, latest: i64) -> Vec<(i64, i64)> {
    (0..count).map(|at| (rng.i64(0..8), if at % 2 == 0 { latest } else { rng.i64(0..=latest) })).collect()
}

fn assert_same_bits(plan: &Plan, left: &[ArrayRef], right: &[ArrayRef], seed: u64) {
    for ((feature, left), right) in plan.features().iter().zip(left).zip(right) {
        // Arrow compares the bytes of numbers.
        assert!(left.to_data() == right.to_data(), "seed {seed}, {}: {left:?} {right:?}", feature.name());
    }
}

#[test]
fn the_sweep_equals_a_naive_join() {
    let (mut compared, mut present) = (0, 0);
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let mut plan = plan(schema(rng), PRIMITIVES[seed as usize % 2], 4 + usize::from(seed > 9));
        plan.retain(|feature| rng.usize(..3usize.pow(feature.depth().saturating_sub(2) as u32)) == 0);
        let (data, asks) = (Data::random(plan.schema(), rng), asks(rng, 6, END));
        let twin = twin::Twin::new(&plan, &data);
        for (feature, column) in plan.features().iter().zip(data.flatten(&plan, &asks, rng)) {
            for (row, &(entity, cutoff)) in asks.iter().enumerate() {
                let (got, expected) = (twin::cell(&column, row), twin.feature(feature, entity, cutoff));
                let agree = got
                    .zip(expected)
                    .map_or(got == expected, |(a, b)| (a - b).abs() <= 1e-7 * (1.0 + b.abs()));
                assert!(agree, "seed {seed}, {}, row {row}: {got:?} is not {expected:?}", feature.name());
                (compared, present) = (compared + 1, present + usize::from(got.is_some()));
            }
        }
    }
    assert!(present > 10_000 && 3 * present > compared, "only {present} of {compared} had a value");
}

#[test]
fn the_future_changes_no_bit() {
    for seed in 0..16 {
        let rng = &mut Rng::with_seed(seed);
        let plan = plan(schema(rng), PRIMITIVES[seed as usize % 2], 4);
        let (mut data, now) = (Data::random(plan.schema(), rng), rng.i64(END / 3..END));
        let (asks, later) = (asks(rng, 8, now), Vec::from_iter((0..8).map(|entity| (entity, 2 * END))));
        let before = [&asks, &later].map(|asks| data.flatten(&plan, asks, rng));

        for (table, spec) in plan.schema().tables().iter().enumerate() {
            let is_future: Vec<_> =
                data.0[table].iter().map(|row| data.is_unseen(plan.schema(), table, row, now)).collect();
            let mut is_future = is_future.into_iter();
            data.0[table].retain_mut(|row| {
                if row.date.is_none_or(|date| date >= now) {
                    row.date = rng.bool().then(|| rng.i64(now..=END));
                }
                let future = is_future.next().unwrap();
                if future {
                    let (id, keys) = (row.id, row.keys.clone());
                    *row = Row { id, time: Some(rng.i64(now..=END)), ..Row::random(spec, id, rng) };
                    // Without a time column, it is the keys that put a row in the future.
                    row.keys = if spec.time.is_none() { keys } else { row.keys.clone() };
                }
                !future || rng.bool()
            });
            // Some of the new rows are the missing parents of old ones.
            for id in (0..300).filter(|_| spec.time.is_some()) {
                if rng.usize(..4) == 0 && data.0[table].iter().all(|row| row.id != id) {
                    data.0[table].push(Row { time: Some(now + rng.i64(0..3)), ..Row::random(spec, id, rng) });
                }
            }
        }
        assert_same_bits(&plan, &before[0], &data.flatten(&plan, &asks, rng), seed);
        assert!(before[1] != data.flatten(&plan, &later, rng), "the changes can be seen from later on");
    }
}

#[test]
fn a_value_depends_on_no_other_row_or_feature() {
    for seed in 0..6 {
        let rng = &mut Rng::with_seed(seed);
        let mut plan = plan(schema(rng), PRIMITIVES[seed as usize % 2], 3);
        let (data, asks) = (Data::random(plan.schema(), rng), asks(rng, 1_500, END));
        let (at, all) = (rng.usize(..asks.len()), data.flatten(&plan, &asks, rng));
        let kept: Vec<_> = all.iter().map(|_| rng.usize(..10) == 0).collect();
        let expected: Vec<_> =
            all.iter().zip(&kept).filter(|(_, kept)| **kept).map(|(c, _)| c.slice(at, 1)).collect();
        let mut kept = kept.into_iter();
        plan.retain(|_| kept.next().unwrap());
        assert_same_bits(&plan, &expected, &data.flatten(&plan, &asks[at..=at], rng), seed);
    }
}

/// Saved models hold plans like this one, so it must stay readable and mean the same.
#[test]
fn a_saved_plan_is_read_and_a_damaged_one_refused() {
    let saved = include_str!("saved_plan.json");
    let plan: Plan = serde_json::from_str(saved).unwrap();
    plan.check().unwrap();
    let row = |id, time, number| Row {
        id,
        keys: vec![Some(1)],
        time: Some(time),
        number: Some(number),
        ..Row::default()
    };
    let data = Data(vec![
        vec![Row { id: 1, ..Row::default() }],
        vec![row(1, 1, 2.0), row(2, 8, 3.0), row(3, 9, 7.0)],
    ]);
    let columns = data.flatten(&plan, &[(1, 10)], &mut Rng::with_seed(0));
    assert_eq!(
        Vec::from_iter(columns.iter().map(|column| twin::cell(column, 0))),
        [3.0, 10.0, 7.0, 1.0].map(Some)
    );

    for (good, bad) in
        [("\"parent\": 0", "\"parent\": 2"), ("\"column\": 1", "\"column\": 9"), ("[1, 0]", "[1, 1]")]
    {
        assert!(serde_json::from_str::<Plan>(&saved.replace(good, bad)).unwrap().check().is_err(), "{bad}");
    }
}
