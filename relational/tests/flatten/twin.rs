//! Follows a feature's saved recipe for one row, by joining and filtering afresh at every hop.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use serde::Deserialize;
use tabpfn_relational::{Feature, Link, Plan, Schema};

use crate::random::{Data, HORIZON, Row};

#[derive(Deserialize)]
struct Recipe {
    output: String,
    hops: Vec<Hop>,
    value: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Hop {
    Parent(Link),
    Children(Link, String, Over),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Over {
    All,
    Newest(usize),
    Window { nanos: i64 },
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Value {
    Row,
    Time,
    Column(usize),
    Is(usize, usize),
}

/// A cell of the flat table as a number. The categories are digits.
pub fn cell(column: &ArrayRef, row: usize) -> Option<f64> {
    let cell = cast(&column.slice(row, 1), &DataType::Float64).unwrap();
    cell.is_valid(0).then(|| cell.as_primitive::<Float64Type>().value(0))
}

pub struct Twin<'a> {
    schema: &'a Schema,
    data: &'a Data,
}

impl<'a> Twin<'a> {
    pub fn new(plan: &'a Plan, data: &'a Data) -> Self {
        Self { schema: plan.schema(), data }
    }

    pub fn feature(&self, feature: &Feature, entity: i64, cutoff: i64) -> Option<f64> {
        let recipe: Recipe = serde_json::from_value(serde_json::to_value(feature).unwrap()).unwrap();
        let value = self.value(0, self.visible(0, Some(entity), cutoff), &recipe.hops, recipe.value, cutoff);
        if recipe.output == "age" { value.map(|day| cutoff as f64 - day) } else { value }
    }

    fn find(&self, table: usize, id: Option<i64>) -> Option<&Row> {
        // Until rows are changed, their ids are their positions.
        self.data.0[table].get(id? as usize)
    }

    fn visible(&self, table: usize, id: Option<i64>, cutoff: i64) -> Option<&Row> {
        let timed = self.schema.tables()[table].is_timed();
        self.find(table, id).filter(|row| !timed || self.time(table, row).is_some_and(|time| time < cutoff))
    }

    fn time(&self, table: usize, row: &Row) -> Option<i64> {
        let spec = &self.schema.tables()[table];
        if spec.time.is_some() {
            return row.time;
        }
        let keys = spec.foreign_keys.iter().zip(&row.keys);
        let keys = keys.filter(|(key, id)| id.is_some() && self.schema.tables()[key.parent].time.is_some());
        let times: Option<Vec<_>> = keys.map(|(key, &id)| self.find(key.parent, id)?.time).collect();
        times?.into_iter().max()
    }

    fn value(&self, table: usize, row: Option<&Row>, hops: &[Hop], value: Value, cutoff: i64) -> Option<f64> {
        let (link, function, over) = match hops.first() {
            None => return self.leaf(table, row?, value, cutoff),
            Some(Hop::Parent(link)) => {
                let parent = self.schema.key(*link).parent;
                let row = self.visible(parent, row.and_then(|row| row.keys[link.1]), cutoff);
                return self.value(parent, row, &hops[1..], value, cutoff);
            }
            Some(Hop::Children(link, function, over)) => (*link, function.as_str(), over),
        };
        let spec = &self.schema.tables()[link.0];
        let children = self.data.0[link.0]
            .iter()
            .filter(|child| row.is_some_and(|row| child.keys[link.1] == Some(row.id)));
        // A label is known from the last moment of its horizon, which lies between two whole days.
        let delay = if spec.horizon.is_some() { HORIZON as f64 - 0.5 } else { 0.0 };
        let dated = |child| {
            Some((if spec.is_timed() { self.time(link.0, child)? as f64 + delay } else { -1.0 }, child))
        };
        let mut children: Vec<_> =
            children.filter_map(dated).filter(|(time, _)| *time < cutoff as f64).collect();
        let order = |&(time, row): &(f64, &'_ Row)| {
            let last = |value: Option<i64>| value.unwrap_or(i64::MAX);
            let id = if spec.primary_key.is_empty() { 0 } else { row.id };
            let rest = (row.keys.iter().copied().map(last).collect::<Vec<_>>(), last(row.date));
            (time, id, row.number.unwrap_or(f64::MAX), row.text.unwrap_or(u8::MAX), rest)
        };
        if !matches!(over, Over::All) {
            children.sort_by(|a, b| order(a).partial_cmp(&order(b)).unwrap());
        }
        let first = match *over {
            Over::All => 0,
            Over::Newest(rows) => children.len().saturating_sub(rows),
            Over::Window { nanos } => children
                .iter()
                .filter(|(time, _)| *time < (cutoff - nanos / 86_400_000_000_000) as f64)
                .count(),
        };
        let values = children[first..]
            .iter()
            .map(|(_, child)| self.value(link.0, Some(child), &hops[1..], value, cutoff));
        aggregate(function, &values.collect::<Vec<_>>())
    }

    fn leaf(&self, table: usize, row: &Row, value: Value, cutoff: i64) -> Option<f64> {
        let columns = &self.schema.tables()[table].columns;
        match value {
            Value::Row => Some(row.id as f64),
            Value::Time => self.time(table, row).map(|day| day as f64),
            Value::Is(at, level) => {
                row.text.map(|text| (text.to_string() == columns[at].levels[level]).into())
            }
            Value::Column(at) => match &*columns[at].name {
                "number" => row.number,
                "text" => row.text.map(f64::from),
                "time" => row.time.map(|day| day as f64),
                _ => row.date.filter(|&day| day < cutoff).map(|day| day as f64),
            },
        }
    }
}

fn aggregate(function: &str, all: &[Option<f64>]) -> Option<f64> {
    let mut values: Vec<_> = all.iter().flatten().copied().collect();
    values.sort_by(f64::total_cmp);
    let (count, sum) = (values.len() as f64, values.iter().sum::<f64>());
    let runs = || values.chunk_by(|a, b| a == b);
    let commonest = runs().rev().max_by_key(|run| run.len());
    match function {
        "count" => Some(all.len() as f64),
        "sum" => Some(sum),
        "mean" => (count > 0.0).then(|| sum / count),
        "min" => values.first().copied(),
        "max" => values.last().copied(),
        "std" => (count > 1.0)
            .then(|| (values.iter().map(|x| (x - sum / count).powi(2)).sum::<f64>() / (count - 1.0)).sqrt()),
        "last" => *all.last()?,
        "mode" => commonest.map(|run| run[0]),
        "mode_share" => commonest.map(|run| run.len() as f64 / count),
        "distinct" => Some(runs().count() as f64),
        other => panic!("no twin for {other}"),
    }
}
