//! New axes for a table: its principal components, or its linear discriminants.

use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use super::{AMPLE_ROWS, Context};
use crate::preprocess::scaler::Scaler;
use crate::stats::{Moments, STANDARD_LIMIT, argmax, best, levels};

pub(super) const MOST_AXES: usize = 24;
pub(super) const MOST_TERMS: usize = 192;
/// A category with fewer rows gets no term.
const LEAST_ROWS: usize = 3;
/// An axis with less than this share of the first one's strength is rounding error.
const NEGLIGIBLE: f64 = 1e-6;
/// The penalties that are compared, for each row.
const RIDGES: [f64; 9] = [1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Axes {
    terms: Vec<Term>,
    /// For each axis, the weight of each term.
    weights: Vec<Vec<f64>>,
}

/// A standardised number, or the indicator of one category.
#[derive(Clone, Serialize, Deserialize)]
struct Term {
    source: usize,
    reading: Reading,
    mean: f64,
    deviation: f64,
}

#[derive(Clone, Serialize, Deserialize)]
enum Reading {
    Number(Scaler),
    Category(f64),
}

impl Reading {
    fn apply(&self, x: f64) -> f64 {
        match self {
            Self::Number(scaler) => scaler.apply(x),
            Self::Category(level) => f64::from(x == *level),
        }
    }
}

impl Term {
    fn all(context: &Context, source: usize) -> Vec<Self> {
        let (values, categorical) = (context.column(source), context.table.categorical[source]);
        let common = |level: &f64| values.iter().filter(|&x| x == level).nth(LEAST_ROWS - 1).is_some();
        let readings = match categorical {
            true => {
                levels(&values).into_iter().filter(common).take(MOST_TERMS).map(Reading::Category).collect()
            }
            false => vec![Reading::Number(Scaler::fit(context.scaling, &values))],
        };
        let term = |reading: Reading| {
            let moments = Moments::of(&Vec::from_iter(values.iter().map(|&x| reading.apply(x))));
            // Indicators share a scale, so that the penalty weighs most on rare categories.
            let (mean, deviation) = (moments.mean, moments.deviation(values.len()));
            let scale = if categorical { 0.5 } else { deviation };
            (deviation > 0.0).then_some(Self { source, reading, mean, deviation: scale })
        };
        readings.into_iter().filter_map(term).collect()
    }

    fn apply(&self, x: f64) -> f64 {
        let z = (self.reading.apply(x) - self.mean) / self.deviation;
        if z.is_nan() { 0.0 } else { z.clamp(-STANDARD_LIMIT, STANDARD_LIMIT) }
    }
}

/// The terms, and the context's rows on their principal components.
struct Rotation {
    terms: Vec<Term>,
    /// Each component's sum of squares.
    squares: DVector<f64>,
    components: DMatrix<f64>,
    scores: DMatrix<f64>,
}

impl Rotation {
    /// Earlier sources have the first claim on the terms. `None` if no source varies.
    fn fit(context: &Context, sources: &[usize]) -> Option<Self> {
        let terms =
            Vec::from_iter(sources.iter().flat_map(|&source| Term::all(context, source)).take(MOST_TERMS));
        let cells = DMatrix::from_fn(context.rows.len(), terms.len(), |row, term| {
            terms[term].apply(context.table.columns[terms[term].source][context.rows[row]])
        });
        let (squares, components) = leading(cells.transpose() * &cells, terms.len())?;
        Some(Self { terms, squares, scores: cells * &components, components })
    }
}

/// Up to `most` of a symmetric matrix's largest eigenvalues, with their vectors, unless it has none.
fn leading(matrix: DMatrix<f64>, most: usize) -> Option<(DVector<f64>, DMatrix<f64>)> {
    let eigen = (!matrix.is_empty()).then(|| matrix.symmetric_eigen())?;
    let (values, mut order) = (&eigen.eigenvalues, best(eigen.eigenvalues.as_slice(), most));
    order.retain(|&at| values[at] > NEGLIGIBLE * values.amax());
    (!order.is_empty()).then(|| (values.select_rows(&order), eigen.eigenvectors.select_columns(&order)))
}

fn columns(matrix: &DMatrix<f64>) -> Vec<Vec<f64>> {
    matrix.column_iter().take(MOST_AXES).map(|column| column.iter().copied().collect()).collect()
}

impl Axes {
    const NONE: (Self, Vec<Vec<f64>>) = (Self { terms: Vec::new(), weights: Vec::new() }, Vec::new());

    /// Of numeric sources. Also returns the context's columns.
    pub fn components(context: &Context, sources: &[usize]) -> (Self, Vec<Vec<f64>>) {
        let Some(Rotation { terms, components, scores, .. }) = Rotation::fit(context, sources) else {
            return Self::NONE;
        };
        (Self { terms, weights: columns(&components) }, columns(&scores))
    }

    /// Penalised discriminants by optimal scoring; a number has one. It also returns the context's columns.
    pub fn discriminants(context: &Context, sources: &[usize]) -> (Self, Vec<Vec<f64>>) {
        let Some(Rotation { terms, squares, components, scores }) = Rotation::fit(context, sources) else {
            return Self::NONE;
        };
        let targets = context.targets();
        let targets = DMatrix::from_vec(scores.nrows(), targets.len(), targets.concat());
        let products = scores.transpose() * &targets;
        let ridge = ridge(&squares, &products, &targets);
        let shrunk = DMatrix::from_fn(products.nrows(), products.ncols(), |component, target| {
            products[(component, target)] / (squares[component] + ridge)
        });
        let most = MOST_AXES.min(targets.ncols().max(2) - 1);
        let Some((_, scoring)) = leading(products.transpose() * &shrunk, most) else { return Self::NONE };

        let (slopes, scored) = (shrunk * &scoring, targets * scoring);
        let mut own = &scores * &slopes;
        // Where rows are few, each is left out of its own axes, or they would look better on it than on any
        // other. That moves it away from its label, which among equal rows would give the label away.
        let are_few = own.nrows() < AMPLE_ROWS * terms.len() * own.ncols();
        let mostly_differ = 2 * levels(own.column(0).as_slice()).len() > own.nrows();
        for row in (0..own.nrows()).filter(|_| are_few && mostly_differ) {
            let part = |component: usize| scores[(row, component)].powi(2) / (squares[component] + ridge);
            let leverage: f64 = (0..squares.len()).map(part).sum();
            for axis in 0..own.ncols() {
                own[(row, axis)] = (own[(row, axis)] - leverage * scored[(row, axis)]) / (1.0 - leverage);
            }
        }
        (Self { terms, weights: columns(&(components * slopes)) }, columns(&own))
    }

    /// Sums term by term, not by matrix product, so that a row's result is the same in any batch.
    pub fn apply(&self, table: &[&[f64]]) -> Vec<Vec<f64>> {
        let mut axes = vec![vec![0.0; table[0].len()]; self.weights.len()];
        for (index, term) in self.terms.iter().enumerate() {
            let values = Vec::from_iter(table[term.source].iter().map(|&x| term.apply(x)));
            for (axis, weights) in axes.iter_mut().zip(&self.weights) {
                axis.iter_mut().zip(&values).for_each(|(sum, z)| *sum += z * weights[index]);
            }
        }
        axes
    }

    pub fn sources(&self) -> impl Iterator<Item = usize> {
        self.terms.iter().map(|term| term.source)
    }

    pub fn bytes(&self) -> usize {
        let scaler =
            |term: &Term| if let Reading::Number(scaler) = &term.reading { scaler.bytes() } else { 0 };
        self.terms.len() * (size_of::<Term>() + self.weights.len() * size_of::<f64>())
            + self.terms.iter().map(scaler).sum::<usize>()
    }
}

/// The penalty with the lowest error by generalised cross-validation.
fn ridge(squares: &DVector<f64>, products: &DMatrix<f64>, targets: &DMatrix<f64>) -> f64 {
    let (rows, total) = (targets.nrows() as f64, targets.norm_squared());
    let error = |ridge: f64| {
        let (mut residual, mut freedom) = (total, rows - 1.0);
        for (square, products) in squares.iter().zip(products.row_iter()) {
            let kept = square / (square + ridge);
            residual -= products.norm_squared() / square * kept * (2.0 - kept);
            freedom -= kept;
        }
        residual / freedom.powi(2)
    };
    rows * RIDGES[argmax(RIDGES.map(|ridge| -error(rows * ridge)))]
}
