//! Which aggregates are taken of which values, and which go first when the budget is short.

use serde::{Deserialize, Serialize};

use crate::recipe::Function::{self, *};
use crate::recipe::Output;
use crate::recipe::Over::{self, *};
use crate::time::Span;

/// A set of aggregates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Primitives {
    /// The classic ones, and those that tell recent rows from old ones.
    Default,
    /// Deep feature synthesis: count, min, max, mean, standard deviation and mode over all history.
    Classic,
}

/// What is being aggregated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    Rows,
    /// The rows' own time.
    Time,
    /// 0 or 1 for a declared level.
    Level,
    Value(Output),
}

/// Where an aggregate stands in its recipe.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    /// The rows have an order in time.
    pub history: bool,
    /// It is under another aggregate.
    pub nested: bool,
    /// The rows are past labels.
    pub labels: bool,
    /// Its subject is an aggregate over a parent that other entities share, which keeps changing.
    pub shared: bool,
}

/// An aggregate and its rank. A feature's rank is the sum along its recipe, and low ranks are kept. They
/// follow from the validation splits of the tasks in docs/relational.md.
pub(crate) type Choice = (Function, Over, u8);

impl Primitives {
    pub(crate) fn choices(self, subject: Subject, place: Place, horizon: Option<Span>) -> Vec<Choice> {
        if self == Self::Classic {
            return classic(subject).iter().map(|&function| (function, All, 0)).collect();
        }
        let mut choices = match (place.nested, place.shared) {
            (false, false) if place.labels => past_labels(subject),
            (false, false) => outermost(subject, horizon),
            (true, false) => nested(subject),
            // Anything but the newest row's would cost each row its whole history.
            (_, true) if place.history => vec![(Last, Newest(1), 1)],
            (_, true) => classic(subject).iter().take(1).map(|&function| (function, All, 2)).collect(),
        };
        if !place.history {
            choices.retain(|&(_, over, _)| over == All);
        }
        choices
    }
}

fn classic(subject: Subject) -> &'static [Function] {
    match subject {
        Subject::Rows => &[Count],
        Subject::Time | Subject::Value(Output::Age) => &[Max, Min, Mean],
        Subject::Value(Output::Number | Output::Count) => &[Mean, Max, Min, Std],
        Subject::Value(Output::Category) => &[Mode],
        Subject::Level | Subject::Value(Output::Identity) => &[],
    }
}

fn outermost(subject: Subject, horizon: Option<Span>) -> Vec<Choice> {
    let spans =
        horizon.map_or([7, 30, 365].map(Span::days), |span| [1, 3, 12].map(|times| span.times(times)));
    let [short, medium, long] = spans.map(Window);
    match subject {
        Subject::Rows => vec![(Count, All, 0), (Count, short, 0), (Count, medium, 0), (Count, long, 0)],
        Subject::Time => {
            vec![(Max, All, 0), (Min, All, 0), (Min, Newest(3), 2), (Min, Newest(10), 4), (Mean, All, 5)]
        }
        Subject::Level => vec![(Mean, All, 3), (Sum, short, 3), (Mean, Newest(10), 5)],
        Subject::Value(Output::Number | Output::Count) => vec![
            (Last, Newest(1), 1),
            (Sum, short, 1),
            (Mean, All, 2),
            (Mean, Newest(3), 2),
            (Max, All, 3),
            (Mean, medium, 4),
            (Sum, medium, 5),
            (Sum, All, 5),
            (Mean, Newest(10), 6),
            (Mean, short, 6),
            (Mean, long, 6),
            (Min, All, 6),
            (Std, All, 6),
            (Sum, long, 7),
        ],
        Subject::Value(Output::Category) => {
            vec![(Last, Newest(1), 1), (Mode, All, 3), (Distinct, All, 3), (ModeShare, All, 6)]
        }
        Subject::Value(Output::Age) => vec![(Last, Newest(1), 2), (Max, All, 4)],
        Subject::Value(Output::Identity) => vec![(Distinct, All, 2)],
    }
}

fn past_labels(subject: Subject) -> Vec<Choice> {
    match subject {
        Subject::Rows => vec![(Count, All, 0)],
        Subject::Level => vec![(Mean, All, 1)],
        Subject::Value(Output::Number) => vec![(Last, Newest(1), 0), (Mean, All, 0), (Mean, Newest(3), 0)],
        Subject::Value(Output::Category) => vec![(Last, Newest(1), 0), (Mode, All, 0)],
        Subject::Time | Subject::Value(_) => Vec::new(),
    }
}

fn nested(subject: Subject) -> Vec<Choice> {
    match subject {
        Subject::Rows => vec![(Count, All, 0)],
        Subject::Level => vec![(Mean, All, 1)],
        Subject::Value(Output::Number | Output::Count) => {
            vec![(Sum, All, 0), (Mean, All, 1), (Mean, Newest(10), 0)]
        }
        Subject::Time | Subject::Value(_) => Vec::new(),
    }
}
