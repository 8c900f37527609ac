//! Follows foreign keys both ways from the entity, and lists every recipe that the primitives allow.

use std::collections::HashSet;

use crate::Result;
use crate::error::refuse;
use crate::plan::Settings;
use crate::primitives::{Place, Subject};
use crate::recipe::{Feature, Hop, Output, Over, Value, keeps_changing};
use crate::schema::{Link, Schema};

/// The most recipes that are weighed, since their number grows exponentially with depth.
const MAX_CANDIDATES: usize = 200_000;

/// A feature, as yet without a name, and its rank.
type Candidate = (Feature, u8);

/// Also returns the positions of the tables that were reached.
pub(crate) fn candidates(schema: &Schema, settings: Settings) -> Result<(Vec<Candidate>, HashSet<usize>)> {
    let mut walk = Walk { schema, settings, reached: HashSet::new(), weighed: 0 };
    let mut found = walk.values(settings.entity, settings.depth - 1, None, false)?;
    found.retain(|(feature, _)| feature.output != Output::Identity);
    Ok((found, walk.reached))
}

struct Walk<'a> {
    schema: &'a Schema,
    settings: Settings,
    reached: HashSet<usize>,
    weighed: usize,
}

impl Walk<'_> {
    /// All that can be said of a row of `table` in so many hops, other than by going `back`.
    fn values(
        &mut self,
        table: usize,
        hops: usize,
        back: Option<Link>,
        nested: bool,
    ) -> Result<Vec<Candidate>> {
        let schema = self.schema;
        self.reached.insert(table);
        let mut found = Vec::new();
        for (at, column) in schema.tables()[table].columns.iter().enumerate() {
            found.push(leaf(Value::Column(at), column.kind.into()));
            let levels = (0..column.levels.len().max(column.open)).filter(|_| nested);
            found.extend(levels.map(|level| leaf(Value::Is(at, level), Output::Number)));
        }
        for link in schema.links_from(table).filter(|&link| Some(link) != back) {
            let mut values = Vec::from_iter(back.map(|_| leaf(Value::Row, Output::Identity)));
            if hops > 0 {
                values.extend(self.values(schema.key(link).parent, hops - 1, None, nested)?);
            }
            found.extend(values.iter().map(|value| behind(Hop::Parent(link), u8::from(nested), value)));
        }
        for link in schema.links_to(table).filter(|_| hops > 0) {
            found.extend(self.aggregates(link, hops - 1, nested)?);
        }
        self.weighed += 1 + found.len();
        if self.weighed > MAX_CANDIDATES {
            refuse!(
                "depth {} gives more than {MAX_CANDIDATES} recipes to choose from; lower it, or exclude columns",
                self.settings.depth
            );
        }
        Ok(found)
    }

    fn aggregates(&mut self, link: Link, hops: usize, nested: bool) -> Result<Vec<Candidate>> {
        let (child, history) = (&self.schema.tables()[link.0], self.schema.is_history(link));
        let mut values = vec![leaf(Value::Row, Output::Identity)];
        values.extend((history && child.time.is_none()).then(|| leaf(Value::Time, Output::Age)));
        values.extend(self.values(link.0, hops, Some(link), true)?);

        let mut found = Vec::new();
        for value in &values {
            let Feature { hops, output, .. } = &value.0;
            let subject = match (&hops[..], value.0.value) {
                ([], Value::Row) => Subject::Rows,
                ([], Value::Time) => Subject::Time,
                ([], Value::Column(at)) if child.time.as_ref() == Some(&child.columns[at].name) => {
                    Subject::Time
                }
                (_, Value::Is(..)) if hops.iter().all(|hop| matches!(hop, Hop::Parent(_))) => Subject::Level,
                _ => Subject::Value(*output),
            };
            let place =
                Place { history, nested, labels: child.horizon.is_some(), shared: keeps_changing(hops) };
            let choices = self.settings.primitives.choices(subject, place, self.settings.horizon);
            found.extend(choices.into_iter().map(|(function, over, rank)| {
                debug_assert!(!nested || !matches!(over, Over::Window(_)));
                behind(Hop::Children(link, function, over), rank, value)
            }));
        }
        Ok(found)
    }
}

fn leaf(value: Value, output: Output) -> Candidate {
    (Feature { name: String::new(), output, hops: Vec::new(), value }, 0)
}

fn behind(hop: Hop, rank: u8, (inner, inner_rank): &Candidate) -> Candidate {
    let output =
        if let Hop::Children(_, function, _) = hop { function.output(inner.output) } else { inner.output };
    let hops = [&[hop], &inner.hops[..]].concat();
    (Feature { name: String::new(), output, hops, value: inner.value }, rank + inner_rank)
}
