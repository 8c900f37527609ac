//! The ways in which a member can look at a table.

use std::collections::BTreeSet;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::local;
use super::survey::Survey;
use crate::ensemble::plan::MemberPlan;
use crate::learner::Learner;
use crate::preprocess::derived::Derivation;
use crate::preprocess::recipe::Recipe;
use Idea::*;

/// The most columns that a member gains from pairs, from means or from counts.
const MOST_ADDED: usize = 8;

/// One change to a plain member. They apply in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Idea {
    /// This one of the weights' recipes, in place of the one that the member was dealt.
    Prepare(usize),
    Discriminants,
    Components,
    Pairs,
    /// Half of the table's own columns, drawn by their importance. Derived ones still draw on all.
    Half,
    Quarter,
    One,
    Means,
    Counts,
    /// A context for each half of the rows, and for each quarter.
    Halves,
    Quarters,
}

/// What the built-in model's members take in turn without thinking. A mean can merge categories that differ
/// in other ways, so the first keeps them.
const USUAL: [&[Idea]; 2] = [&[Discriminants], &[Discriminants, Pairs, Half, Means]];

/// What is tried first, the most promising first. The weights' recipes follow.
const LIST: &[&[Idea]] = &[
    &[],
    USUAL[0],
    USUAL[1],
    &[Pairs, Means, Quarters],
    &[Discriminants, One, Means],
    &[Components, Means],
    &[Discriminants, Pairs, Means, Halves],
    &[Half],
    &[Components, Half],
    &[Discriminants, Quarter],
    &[Pairs],
    &[Discriminants, Means],
    &[Quarters],
    &[Counts],
];

/// Some ideas together. With none, a member stays plain.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct View(BTreeSet<Idea>);

/// An upper bound on the inputs of a member that was dealt `features`.
pub(super) fn most_columns(features: usize) -> usize {
    let axes = Derivation::Components(vec![0; features]).columns(0) + Derivation::MOST_DISCRIMINANTS;
    features + axes + MOST_ADDED + 2 * MOST_ADDED.min(features)
}

impl View {
    pub fn usual(recipe: &Recipe, survey: &Survey, member: &MemberPlan) -> Vec<Self> {
        USUAL.iter().map(|ideas| Self::of(ideas, recipe, survey, member)).collect()
    }

    /// The distinct views that the list has for this table, the plain one first.
    pub fn listed(recipe: &Recipe, survey: &Survey, member: &MemberPlan) -> Vec<Self> {
        let recipes = recipe.views.len() * recipe.target_transforms.len();
        let all = LIST.iter().map(|ideas| ideas.to_vec()).chain((0..recipes).map(|at| vec![Prepare(at)]));
        let mut seen = BTreeSet::new();
        all.map(|ideas| Self::of(&ideas, recipe, survey, member))
            .filter(|view| seen.insert(view.clone()))
            .collect()
    }

    /// Those of the ideas that can change this table.
    fn of(ideas: &[Idea], recipe: &Recipe, survey: &Survey, member: &MemberPlan) -> Self {
        let applies = |idea: &Idea| match idea {
            Prepare(_) => recipe.views.len() * recipe.target_transforms.len() > 1,
            Discriminants => member.features.len() > 1 || !survey.codes.is_empty(),
            One => member.features.len() > 1,
            Components | Pairs => survey.numbers.len() > 1,
            Half => member.features.len() > 3,
            Quarter => member.features.len() > 5,
            Means | Counts => !survey.codes.is_empty(),
            Halves => member.rows.len() >= local::LEAST_ROWS,
            Quarters => member.rows.len() >= 2 * local::LEAST_ROWS,
        };
        Self(ideas.iter().copied().filter(applies).collect())
    }

    /// The ideas of both. Where two are of one kind, this view's stays.
    pub fn and(&self, other: &Self) -> Self {
        let rivals = |a: &Idea, b: &Idea| {
            matches!(
                (a, b),
                (Prepare(_), Prepare(_))
                    | (Half | Quarter | One, Half | Quarter | One)
                    | (Halves | Quarters, Halves | Quarters)
            )
        };
        let added = other.0.iter().filter(|idea| !self.0.iter().any(|own| rivals(own, idea)));
        Self(self.0.iter().chain(added).copied().collect())
    }

    /// The member with this view: one plan, or one for each local part.
    pub fn dress(
        &self,
        mut member: MemberPlan,
        learner: &Learner,
        survey: &Survey,
        rng: &mut ChaCha8Rng,
    ) -> Vec<MemberPlan> {
        let (table, transforms) = (&learner.table, &learner.pretrained.recipe.target_transforms);
        let dealt = member.features.clone();
        let own = |columns: &[usize]| {
            Vec::from_iter(columns.iter().copied().filter(|column| dealt.binary_search(column).is_ok()))
        };
        let mut cuts = 0;
        member.shuffler = ChaCha8Rng::seed_from_u64(rng.random());
        for &idea in &self.0 {
            let MemberPlan { features, derivations, .. } = &mut member;
            let mut draw = |count: usize| survey.draw(&dealt, rng)[..count].to_vec();
            match idea {
                Prepare(at) => {
                    member.view = at / transforms.len();
                    member.target_transform = transforms[at % transforms.len()];
                }
                // Over all the columns that screening picked by these labels, they would fit the noise.
                Discriminants => derivations.push(Derivation::Discriminants(own(&survey.ranking))),
                Components => derivations.push(Derivation::Components(own(&survey.numbers))),
                Pairs => {
                    let count = dealt.len().div_ceil(2).min(MOST_ADDED);
                    derivations.extend(survey.draw_pairs(count, rng).map(Derivation::Pair));
                }
                Half => *features = draw(dealt.len().div_ceil(2)),
                Quarter => *features = draw(dealt.len().div_ceil(4)),
                One => *features = draw(1),
                Means => {
                    // A mean takes the place of a category, and stands beside a number.
                    let codes = survey.codes.iter().copied().filter(|column| features.contains(column));
                    let (replaced, beside): (Vec<_>, Vec<_>) = codes.partition(|&at| table.categorical[at]);
                    features.retain(|column| !replaced.contains(column));
                    let encoded = replaced.into_iter().chain(beside.into_iter().take(MOST_ADDED));
                    derivations.extend(encoded.map(Derivation::Mean));
                }
                Counts => {
                    derivations
                        .extend(own(&survey.codes).into_iter().take(MOST_ADDED).map(Derivation::Count));
                }
                Halves => cuts = 1,
                Quarters => cuts = 2,
            }
        }
        learner.pin(&mut member);
        let mut parts = vec![member];
        for _ in 0..cuts {
            let halve = |part| local::halve(part, table, &survey.draw(&dealt, rng), rng);
            parts = parts.into_iter().flat_map(halve).collect();
        }
        parts
    }
}

impl std::fmt::Display for View {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let name = |idea: &Idea| match idea {
            Prepare(at) => format!("recipe {}", at + 1),
            Discriminants => "discriminants".into(),
            Components => "components".into(),
            Pairs => "pairs".into(),
            Half => "half the features".into(),
            Quarter => "a quarter of the features".into(),
            One => "one feature".into(),
            Means => "target means".into(),
            Counts => "counts".into(),
            Halves => "2 local contexts".into(),
            Quarters => "4 local contexts".into(),
        };
        match self.0.is_empty() {
            true => f.write_str("plain"),
            false => f.write_str(&Vec::from_iter(self.0.iter().map(name)).join(" + ")),
        }
    }
}
