//! Arithmetic on whole variables, in loops that vectorise.

use std::borrow::Borrow;

use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath::{Exp, Ln, Sin, Sum, SumSquareSub, Tanh};

use crate::dice::Dice;

/// One number for each row. Codes of categories are whole numbers from 0.
pub(crate) type Values = Vec<f32>;

/// Standardised values stay within this, so that no chain of mechanisms can overflow.
const LIMIT: f32 = 12.0;

pub(crate) fn map(x: &[f32], f: impl Fn(f32) -> f32) -> Values {
    x.iter().map(|&x| f(x)).collect()
}

pub(crate) fn zip(x: &[f32], y: &[f32], f: impl Fn(f32, f32) -> f32) -> Values {
    x.iter().zip(y).map(|(&x, &y)| f(x, y)).collect()
}

fn apply(op: impl SimdUnaryOp<f32>, mut x: Values) -> Values {
    op.map_mut(&mut x);
    x
}

pub(crate) fn tanh(x: Values) -> Values {
    apply(Tanh {}, x)
}

pub(crate) fn sin(x: Values) -> Values {
    apply(Sin::new(), x)
}

pub(crate) fn ln(x: Values) -> Values {
    apply(Ln::default(), x)
}

/// Levels off where its result could no longer be squared and summed.
pub(crate) fn exp(mut x: Values) -> Values {
    x.iter_mut().for_each(|x| *x = x.clamp(-20.0, 14.0));
    apply(Exp {}, x)
}

/// Exact below 2^22. `f32::round` is a call for each value on plain x86-64.
#[inline]
pub(crate) fn round(x: f32) -> f32 {
    const SHIFT: f32 = 1.5 * (1 << 23) as f32;
    (x + SHIFT) - SHIFT
}

#[inline]
pub(crate) fn flag(condition: bool) -> f32 {
    if condition { 1.0 } else { 0.0 }
}

pub(crate) fn mean(x: &[f32]) -> f32 {
    Sum::new(x).dispatch() / x.len() as f32
}

/// To mean 0 and deviation 1, or to zeros if only rounding varies.
pub(crate) fn standardize(mut x: Values) -> Values {
    let mean = mean(&x);
    let deviation = (SumSquareSub::new(&x, mean).dispatch() / x.len() as f32).sqrt();
    let scale = if deviation > 1e-4 * mean.abs() + 1e-6 { 1.0 / deviation } else { 0.0 };
    x.iter_mut().for_each(|x| *x = ((*x - mean) * scale).clamp(-LIMIT, LIMIT));
    x
}

/// Draws in the tails of a standardised variable, so that a few rows cannot hold all its variance.
#[inline]
pub(crate) fn soften(x: f32) -> f32 {
    x / (1.0 + x * x / 20.0).sqrt()
}

/// The weighted sum of at least one variable.
pub(crate) fn combine(terms: &[impl Borrow<Values>], weights: &[f32]) -> Values {
    let mut sum = map(terms[0].borrow(), |x| weights[0] * x);
    for (terms, weights) in terms[1..].chunks(4).zip(weights[1..].chunks(4)) {
        if let ([a, b, c, d], &[p, q, r, s]) = (terms, weights) {
            let four = a.borrow().iter().zip(b.borrow()).zip(c.borrow()).zip(d.borrow());
            sum.iter_mut()
                .zip(four)
                .for_each(|(sum, (((a, b), c), d))| *sum += p * a + q * b + r * c + s * d);
        } else {
            for (term, weight) in terms.iter().zip(weights) {
                sum.iter_mut().zip(term.borrow()).for_each(|(sum, x)| *sum += weight * x);
            }
        }
    }
    sum
}

/// A standardised sum with random weights.
pub(crate) fn blend(dice: &mut Dice, terms: &[impl Borrow<Values>]) -> Values {
    standardize(combine(terms, &dice.normals(terms.len())))
}

/// Of two standardised variables, with `share` of the variance from the second.
pub(crate) fn mix(x: &[f32], y: &[f32], share: f32) -> Values {
    let (of_x, of_y) = ((1.0 - share).sqrt(), share.sqrt());
    zip(x, y, |x, y| of_x * x + of_y * y)
}

pub(crate) fn noisy(dice: &mut Dice, x: &[f32], share: f32) -> Values {
    mix(x, &dice.noise(), share)
}

pub(crate) fn look_up(codes: &[f32], table: &[f32]) -> Values {
    map(codes, |code| table[code as u32 as usize])
}

pub(crate) fn take(x: &[f32], rows: &[usize]) -> Values {
    rows.iter().map(|&row| x[row]).collect()
}
