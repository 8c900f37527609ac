//! Small, untidy databases. Times are days, so that many rows share one.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field};
use fastrand::Rng;
use tabpfn_relational::{
    Column, Database, Flattener, ForeignKey, Held, Host, Kind, MAX_FEATURES, Plan, Primitives, Result,
    Schema, Settings, Span, Table, instants,
};

pub const END: i64 = 60;
pub const HORIZON: i64 = 4;

/// Name, rows, and the tables that it refers to. The first is the entity and the last holds past labels.
const TABLES: [(&str, i64, &[usize]); 7] = [
    ("customers", 7, &[1, 0]),
    ("regions", 2, &[]),
    ("products", 6, &[]),
    ("orders", 220, &[0, 0]),
    ("items", 260, &[3, 2]),
    ("returns", 40, &[3]),
    ("labels", 40, &[0]),
];

pub fn schema(rng: &mut Rng) -> Schema {
    let table = |(name, _, parents): (&str, i64, &[usize])| {
        let timed = matches!(name, "orders" | "returns" | "labels")
            || (matches!(name, "customers" | "products") && rng.bool());
        let column = |name: &str, kind, levels| Column { levels, ..Column::new(name, kind) };
        let mut columns = vec![
            column("number", Kind::Number, vec![]),
            column("text", Kind::Category, vec!["1".into()]),
            column("date", Kind::Instant, vec![]),
        ];
        columns.extend(timed.then(|| column("time", Kind::Instant, vec![])));
        let key = |(at, &parent)| ForeignKey { columns: vec![format!("key{at}")], parent, gives_time: false };
        Table {
            name: name.into(),
            primary_key: if matches!(name, "items" | "labels") { vec![] } else { vec!["id".into()] },
            time: timed.then(|| "time".into()),
            horizon: (name == "labels").then_some(Span::days(HORIZON as u16)),
            foreign_keys: parents.iter().enumerate().map(key).collect(),
            columns,
        }
    };
    Schema::new(TABLES.map(table).into())
}

pub fn plan(schema: Schema, primitives: Primitives, depth: usize) -> Plan {
    let horizon = Some(Span::days(HORIZON as u16));
    Plan::new(schema, Settings { entity: 0, depth, primitives, horizon, max_features: MAX_FEATURES })
        .unwrap()
        .0
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub id: i64,
    pub keys: Vec<Option<i64>>,
    pub time: Option<i64>,
    pub number: Option<f64>,
    /// Stored as a digit, in text.
    pub text: Option<u8>,
    pub date: Option<i64>,
}

fn mostly<T>(value: T, rng: &mut Rng) -> Option<T> {
    (rng.usize(..12) > 0).then_some(value)
}

impl Row {
    pub fn random(table: &Table, id: i64, rng: &mut Rng) -> Self {
        // The first parents get long histories, and some keys dangle.
        let key = |key: &ForeignKey| {
            let parents = TABLES[key.parent].1;
            mostly(if rng.usize(..3) == 0 { 0 } else { rng.i64(0..=parents + parents / 20) }, rng)
        };
        let keys = table.foreign_keys.iter().map(key).collect();
        // Most parents are there before most of their children.
        let latest =
            if matches!(&*table.name, "customers" | "products") && rng.usize(..4) > 0 { 5 } else { END };
        Self {
            id,
            keys,
            time: mostly(rng.i64(0..=latest), rng),
            number: mostly((rng.f64() - 0.3) * 10f64.powi(rng.i32(0..4)), rng),
            text: mostly(rng.u8(0..4), rng),
            date: mostly(rng.i64(0..=END), rng),
        }
    }
}

pub struct Data(pub Vec<Vec<Row>>);

impl Data {
    pub fn random(schema: &Schema, rng: &mut Rng) -> Self {
        let rows = |(table, (_, rows, _))| (0..rows).map(|id| Row::random(table, id, rng)).collect();
        Self(schema.tables().iter().zip(TABLES).map(rows).collect())
    }

    /// Whether a row lies at or after `now`, by its own time or by a parent's.
    pub fn is_unseen(&self, schema: &Schema, table: usize, row: &Row, now: i64) -> bool {
        let spec = &schema.tables()[table];
        if spec.time.is_some() {
            return row.time.is_some_and(|time| time >= now);
        }
        let mut keys = spec.foreign_keys.iter().zip(&row.keys).filter(|(key, _)| key.gives_time);
        keys.any(|(key, &id)| {
            self.0[key.parent]
                .iter()
                .any(|other| Some(other.id) == id && self.is_unseen(schema, key.parent, other, now))
        })
    }

    /// Flattens rows of (entity, cutoff), with each table shuffled and cut into batches.
    pub fn flatten(&self, plan: &Plan, asks: &[(i64, i64)], rng: &mut Rng) -> Vec<ArrayRef> {
        let mut database = Database::new(plan.schema(), &Unlimited);
        for (table, names) in plan.reads().iter().enumerate().filter(|(_, names)| !names.is_empty()) {
            let mut rows = self.0[table].clone();
            rng.shuffle(&mut rows);
            let all =
                RecordBatch::try_from_iter(names.iter().map(|name| (name, column(&rows, name)))).unwrap();
            let cut = rng.usize(..=rows.len());
            database
                .insert(table, &all.schema(), &[all.slice(0, cut), all.slice(cut, rows.len() - cut)])
                .unwrap();
        }
        let flattener =
            Flattener::new(plan, database, &[Field::new("id", DataType::Int64, true).into()], None).unwrap();
        let rows: Vec<_> =
            asks.iter().map(|&(id, time)| Row { id, time: Some(time), ..Row::default() }).collect();
        let times = instants("time", &column(&rows, "time"), &Unlimited).unwrap();
        flattener.flatten(&[column(&rows, "id")], &times, &Unlimited).unwrap()
    }
}

fn column(rows: &[Row], name: &str) -> ArrayRef {
    let days =
        |day: fn(&Row) -> Option<i64>| rows.iter().map(|row| Some(day(row)? as i32)).collect::<Date32Array>();
    match name {
        "id" => Arc::new(rows.iter().map(|row| row.id).collect::<Int64Array>()),
        "time" => Arc::new(days(|row| row.time)),
        "date" => Arc::new(days(|row| row.date)),
        "number" => Arc::new(rows.iter().map(|row| row.number).collect::<Float64Array>()),
        "text" => Arc::new(rows.iter().map(|row| Some(row.text?.to_string())).collect::<StringArray>()),
        key => Arc::new(rows.iter().map(|row| row.keys[usize::from(key == "key1")]).collect::<Int64Array>()),
    }
}

struct Unlimited;

impl Host for Unlimited {
    fn reserve(&self, _: usize) -> Result<Held> {
        Ok(Box::new(()))
    }

    fn dates(&self, _: &str, _: &ArrayRef) -> Result<Vec<f64>> {
        unreachable!("no time is text")
    }

    fn latest_date(&self, _: &str) -> Option<f64> {
        None
    }

    fn is_missing(&self, _: &str) -> bool {
        false
    }
}
