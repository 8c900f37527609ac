//! Which rows are the context, and what it must hold.

use crate::column::Column;
use crate::dice::Dice;
use crate::values::{noisy, take};
use crate::{Shape, Task};

pub(crate) fn rearrange(task: &mut Task, rows: &[usize]) {
    for values in task.features.iter_mut().map(|column| &mut column.values).chain([&mut task.target]) {
        *values = take(values, rows);
    }
}

/// Holds out the rows at one end of a variable, strictly or only by tendency.
pub(crate) fn hold_out_edge(dice: &mut Dice, task: &mut Task, variable: &[f32], context: usize) {
    let (blur, side) =
        (if dice.chance(0.6) { 0.0 } else { dice.uniform(0.05, 0.7) }, dice.pick(&[(1.0, 0.7), (-1.0, 0.3)]));
    let position = noisy(dice, variable, blur);
    let mut rows: Vec<_> = (0..dice.rows).collect();
    rows.select_nth_unstable_by(context - 1, |&a, &b| (side * position[a]).total_cmp(&(side * position[b])));
    rearrange(task, &rows);
}

/// A fit never meets a constant column, a constant target or a class that it has no row of.
pub(crate) fn complete_context(dice: &mut Dice, task: &mut Task, shape: Shape) {
    let constant = |values: &[f32]| {
        let mut present = values[..shape.context].iter().filter(|x| !x.is_nan());
        present.next().is_none_or(|first| present.all(|x| x == first))
    };
    for column in task.features.iter_mut().filter(|column| constant(&column.values)) {
        *column = Column::numbers(dice.noise());
    }
    if shape.classes == 0 {
        if constant(&task.target) {
            task.target = dice.noise();
        }
        return;
    }
    let mut sizes = vec![0; shape.classes];
    task.target[..shape.context].iter().for_each(|&label| sizes[label as usize] += 1);
    for class in 0..shape.classes {
        while sizes[class] == 0 {
            let label = &mut task.target[dice.below(shape.context)];
            if sizes[*label as usize] > 1 {
                sizes[*label as usize] -= 1;
                (*label, sizes[class]) = (class as f32, 1);
            }
        }
    }
}
