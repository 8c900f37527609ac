//! A feature as the hops from the entity to a value. Saved models hold these types, so the meaning of
//! a variant never changes.

use std::fmt::{Display, Formatter};

use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

use crate::schema::{Kind, Link, Schema};
use crate::time::Span;

/// One column of the flat table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    pub(crate) name: String,
    pub(crate) output: Output,
    pub(crate) hops: Vec<Hop>,
    pub(crate) value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Output {
    Number,
    Count,
    Category,
    /// An instant, which leaves as the days from it to the cutoff.
    Age,
    /// Which row it is. This can be counted, and is no feature itself.
    Identity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Hop {
    Parent(Link),
    Children(Link, Function, Over),
}

/// What is taken from the row that the hops end at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Value {
    Row,
    /// The time that it takes from its parents.
    Time,
    Column(usize),
    /// 1 if the column holds the level at this position, else 0; missing if there is no such level.
    Is(usize, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Function {
    Count,
    Sum,
    Mean,
    Min,
    Max,
    Std,
    Last,
    Mode,
    ModeShare,
    Distinct,
}

/// Which of the rows before the cutoff a function sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Over {
    All,
    Newest(usize),
    /// Never under another aggregate, whose values may depend on the cutoff only through what is visible.
    Window(Span),
}

impl From<Kind> for Output {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Number => Self::Number,
            Kind::Category => Self::Category,
            Kind::Instant => Self::Age,
        }
    }
}

impl Hop {
    pub fn link(self) -> Link {
        let (Self::Parent(link) | Self::Children(link, ..)) = self;
        link
    }

    /// The table that it leads to.
    pub fn table(self, schema: &Schema) -> usize {
        match self {
            Self::Parent(link) => schema.key(link).parent,
            Self::Children(link, ..) => link.0,
        }
    }

    /// That table's name, with the key's columns if another hop leads to it as well.
    fn name(self, schema: &Schema) -> String {
        let (link, table) = (self.link(), &schema.tables()[self.table(schema)].name);
        let key = schema.key(link);
        let between = |child, parent| {
            schema.links_from(child).filter(|&other| schema.key(other).parent == parent).count()
        };
        match between(link.0, key.parent) + between(key.parent, link.0) {
            1 => table.clone(),
            _ => format!("{table}[{}]", key.columns.join(", ")),
        }
    }
}

/// Whether the hops go up to a parent and down to its children, of which there will be ever more.
pub(crate) fn keeps_changing(hops: &[Hop]) -> bool {
    hops.windows(2).any(|pair| matches!(pair, [Hop::Parent(_), Hop::Children(..)]))
}

impl Function {
    pub fn output(self, input: Output) -> Output {
        match (self, input) {
            (Self::Count | Self::Distinct, _) => Output::Count,
            (Self::Last | Self::Mode, _) | (Self::Min | Self::Max | Self::Mean, Output::Age) => input,
            _ => Output::Number,
        }
    }

    /// Whether it needs to know how often each value came.
    pub fn tallies(self) -> bool {
        matches!(self, Self::Mode | Self::ModeShare | Self::Distinct)
    }

    fn name(self) -> &'static str {
        ["count", "sum", "mean", "min", "max", "std", "last", "mode", "mode_share", "distinct"][self as usize]
    }
}

impl Display for Over {
    fn fmt(&self, f: &mut Formatter) -> std::fmt::Result {
        match self {
            Self::All => Ok(()),
            Self::Newest(rows) => write!(f, ", last {rows}"),
            Self::Window(span) => write!(f, ", {span}"),
        }
    }
}

impl Feature {
    /// The recipe, such as `mean(orders.amount, 30d)`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The smallest `depth` that reaches it. The entity's own columns have depth 1.
    pub fn depth(&self) -> usize {
        let counts_parents = self.value == Value::Row && matches!(self.hops.last(), Some(Hop::Parent(_)));
        1 + self.hops.len() - usize::from(counts_parents)
    }

    /// Its column in the flat table.
    pub fn field(&self) -> Field {
        let data_type = match self.output {
            Output::Count => DataType::Int64,
            Output::Category => DataType::Utf8View,
            _ => DataType::Float64,
        };
        Field::new(&self.name, data_type, true)
    }

    /// The table that its hops end at.
    pub(crate) fn table(&self, schema: &Schema, entity: usize) -> usize {
        self.hops.last().map_or(entity, |hop| hop.table(schema))
    }

    pub(crate) fn spell(&self, schema: &Schema, entity: usize) -> String {
        let columns = &schema.tables()[self.table(schema, entity)].columns;
        let mut recipe = match self.value {
            Value::Row => None,
            Value::Time => Some("time".to_owned()),
            Value::Column(at) => Some(columns[at].name.clone()),
            Value::Is(at, level) => Some(match columns[at].levels.get(level) {
                Some(text) => format!("{} = '{text}'", columns[at].name),
                None => format!("{} = #{}", columns[at].name, level + 1),
            }),
        };
        for hop in self.hops.iter().rev() {
            let table = hop.name(schema);
            let path = recipe.map_or(table.clone(), |rest| format!("{table}.{rest}"));
            recipe = Some(match hop {
                Hop::Parent(_) => path,
                Hop::Children(_, Function::Last, _) => format!("last({path})"),
                Hop::Children(_, function, over) => format!("{}({path}{over})", function.name()),
            });
        }
        let mut recipe = recipe.unwrap_or_default();
        if !matches!(self.hops.first(), Some(Hop::Children(..))) {
            recipe = format!("{}.{recipe}", schema.tables()[entity].name);
        }
        if self.output == Output::Age { format!("days_since({recipe})") } else { recipe }
    }
}
