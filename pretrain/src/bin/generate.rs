//! Draws batches of tasks for the training driver, one for each line of JSON on standard input.
//!
//! An answer is a line of JSON that describes each task, then native f32 of `[tasks, features + 1,
//! rows]` with the target last. Given a checkpoint's `inference_config` as its argument, it prepares each
//! task as one ensemble member would see it.

use std::error::Error;
use std::io::{Write, stdin, stdout};

use serde::Deserialize;
use serde_json::json;
use tabpfn_engine::Task::{Classification, Regression};
use tabpfn_engine::pretraining::Preparation;
use tabpfn_pretrain::{Shape, Task};

#[derive(Deserialize)]
struct Request {
    rows: usize,
    context: usize,
    features: usize,
    /// The seed and the number of classes of each task.
    tasks: Vec<(u64, usize)>,
}

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let preparation = std::env::args().nth(1).map(|recipe| Preparation::new(&recipe)).transpose()?;
    let (mut output, mut cells) = (stdout().lock(), Vec::<f32>::new());
    for line in stdin().lines() {
        let Request { rows, context, features, tasks } = serde_json::from_str(&line?)?;
        let mut descriptions = Vec::new();
        cells.clear();
        for (seed, classes) in tasks {
            let task = Task::draw(Shape::new(rows, context, features, classes)?, seed);
            descriptions.push(json!({
                "setting": format!("{:?}", task.setting),
                "mechanism": task.mechanism.map(|mechanism| format!("{mechanism:?}")),
                "sharp": task.sharp,
            }));
            let columns = task.features.iter().map(|column| (&column.values[..], column.text));
            let start = cells.len();
            match &preparation {
                Some(preparation) => {
                    let kind = if classes == 0 { Regression } else { Classification };
                    cells.extend(preparation.apply(columns, (&task.target, kind), context, seed));
                }
                None => {
                    columns.map(|column| column.0).chain([&task.target[..]]).for_each(|x| cells.extend(x))
                }
            }
            if cells.len() - start != rows * (features + 1) {
                return Err(
                    "the recipe adds or drops columns, but the tasks of a batch need one width".into()
                );
            }
        }
        writeln!(output, "{}", json!(descriptions))?;
        output.write_all(bytemuck::cast_slice(&cells))?;
        output.flush()?;
    }
    Ok(())
}
