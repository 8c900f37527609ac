//! A progress bar on standard error for long fits and predictions. It shows on a terminal only.

use std::time::Duration;

use datafusion_tabpfn::{Progress, TabPfn};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

const QUIET_START: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_millis(100);
const STEPS: u64 = 1000;

/// It disappears when dropped.
pub fn bar(quiet: bool) -> ProgressBar {
    if quiet { ProgressBar::hidden() } else { ProgressBar::new(STEPS).with_finish(ProgressFinish::AndClear) }
}

/// Keeps `bar` up to date. It never returns, so it is raced against the statement.
pub async fn follow(tabpfn: &TabPfn, bar: &ProgressBar) -> std::convert::Infallible {
    let style = |template| ProgressStyle::with_template(template).expect("the templates are valid");
    let fitting = style("fitting {wide_bar} {percent:>3}% {elapsed}");
    let predicting = style("predicting {spinner} {msg} rows {elapsed}");
    tokio::time::sleep(QUIET_START).await;
    loop {
        let (mut fitted, mut predicted) = (None, None);
        for progress in tabpfn.progress() {
            match progress {
                Progress::Fitting(share) => fitted = Some(share),
                Progress::Predicting(rows) => *predicted.get_or_insert(0) += rows as u64,
                _ => {}
            }
        }
        if let Some(share) = fitted {
            bar.set_style(fitting.clone());
            bar.set_position((share * STEPS as f64) as u64);
            bar.tick();
        } else if let Some(rows) = predicted {
            bar.set_style(predicting.clone());
            bar.set_message(HumanCount(rows).to_string());
            bar.tick();
        }
        tokio::time::sleep(REFRESH).await;
    }
}
