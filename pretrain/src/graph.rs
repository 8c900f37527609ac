//! Random directed acyclic graphs, whose nodes come in causal order.

use crate::dice::Dice;

const MAX_NODES: usize = 12;

pub(crate) struct Node {
    pub parents: Vec<usize>,
    /// How many of its variables become columns.
    pub shown: usize,
    pub hidden: usize,
}

#[derive(Clone, Copy)]
enum Wiring {
    /// Every edge has the same chance.
    Random,
    /// Edges run from one layer to the next.
    Layers,
    /// Nodes with many children attract more.
    Hubs,
    /// One parent each, mostly the node before.
    Chains,
    /// The first node causes all others.
    Star,
    Unconnected,
}

/// The nodes show `columns` variables between them.
pub(crate) fn draw(dice: &mut Dice, columns: usize, hides: bool) -> Vec<Node> {
    let mut shown = vec![1; dice.count(1, columns.min(MAX_NODES))];
    let shares = dice.shares(shown.len(), 0.8);
    for _ in shown.len()..columns {
        shown[dice.weighted(shares.iter().copied())] += 1;
    }
    // A node that shows nothing confounds its children.
    while hides && columns > 1 && shown.len() < MAX_NODES && dice.chance(0.25) {
        shown.insert(dice.count(1, shown.len()) - 1, 0);
    }
    let wiring = dice.pick(&[
        (Wiring::Random, 3.0),
        (Wiring::Layers, 2.0),
        (Wiring::Hubs, 2.0),
        (Wiring::Chains, 1.0),
        (Wiring::Star, 1.5),
        (Wiring::Unconnected, 1.0),
    ]);
    let (density, layer) = (dice.uniform(0.2, 0.8), dice.count(1, 4));
    let mut nodes: Vec<Node> = Vec::new();
    for (at, shown) in shown.into_iter().enumerate() {
        let children = |parent| nodes.iter().filter(|node| node.parents.contains(&parent)).count();
        let parents = match wiring {
            _ if at == 0 => Vec::new(),
            Wiring::Random => (0..at).filter(|_| dice.chance(density)).collect(),
            Wiring::Layers => {
                (0..at).filter(|parent| parent / layer + 1 == at / layer && dice.chance(0.8)).collect()
            }
            Wiring::Hubs => {
                let attraction = (0..at).map(|parent| 0.5 + children(parent) as f32);
                let mut parents = dice.repeat(2, |dice| dice.weighted(attraction.clone()));
                parents.dedup();
                parents
            }
            Wiring::Chains => vec![at - dice.count(1, at)],
            Wiring::Star => vec![0],
            Wiring::Unconnected => Vec::new(),
        };
        let hidden = if shown == 0 { dice.count(1, 4) } else { usize::from(hides && dice.chance(0.12)) };
        nodes.push(Node { parents, shown, hidden });
    }
    nodes
}
