//! The evenly spaced times that a series lies on, past and future.

use std::time::Duration;

use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};

use super::clock::{Clock, DAY, date_time};
use crate::Result;
use crate::error::refuse;

/// Daily rows with no weekend among this many are working days.
const MIN_WORKING_DAYS: usize = 10;
/// As a day of the month, this is each month's last.
const LAST_DAY: u32 = 31;

/// The distance from one row of a series to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Calendar months. Month ends stay month ends.
    Months(u32),
    /// A fixed time. Whole days keep their local hour when the clocks change.
    Time(Duration),
    /// For a time column that holds numbers.
    Units(u64),
}

/// What times are counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ruler {
    Months,
    WorkingDays,
    WallClock,
    Elapsed,
}

/// A step as so many marks of a ruler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pace {
    ruler: Ruler,
    marks: i128,
}

impl Ruler {
    fn mark(self, clock: &Clock, time: i128) -> i128 {
        match self {
            Self::Months => {
                let date = date_time(clock.wall(time));
                i128::from(date.year()) * 12 + i128::from(date.month0())
            }
            Self::WorkingDays => {
                // 1970 began on a Thursday.
                let days = clock.wall(time).div_euclid(DAY) + 3;
                5 * days.div_euclid(7) + days.rem_euclid(7)
            }
            Self::WallClock => clock.wall(time),
            Self::Elapsed => time,
        }
    }
}

impl Pace {
    pub fn given(step: Step, clock: &Clock) -> Result<Self> {
        let Clock { name, data_type, .. } = clock;
        let (ruler, marks) = match (step, clock.has_calendar()) {
            (Step::Months(months), true) => (Ruler::Months, months.into()),
            (Step::Time(time), true) => match time.as_nanos() as i128 {
                nanos if nanos % DAY == 0 => (Ruler::WallClock, nanos),
                nanos if nanos % clock.tick() == 0 => (Ruler::Elapsed, nanos),
                _ => refuse!("step is finer than '{name}' can hold as {data_type}; cast it to TIMESTAMP"),
            },
            (Step::Units(units), false) => (Ruler::Elapsed, units.into()),
            (_, true) => refuse!("'{name}' holds times, so step takes an interval such as INTERVAL '1 day'"),
            (_, false) => refuse!("'{name}' holds numbers, so step takes a whole number such as 1"),
        };
        if marks == 0 {
            refuse!("step must be more than zero");
        }
        Ok(Self { ruler, marks })
    }

    /// The median distance between `times`, which ascend strictly, if all of them lie on its grid.
    pub fn infer(clock: &Clock, times: &[i128]) -> Option<Self> {
        let median = |ruler: Ruler| {
            let marks: Vec<_> = times.iter().map(|&time| ruler.mark(clock, time)).collect();
            let mut gaps: Vec<_> = marks.windows(2).map(|pair| pair[1] - pair[0]).collect();
            let middle = gaps.len().checked_sub(1)? / 2;
            Some(Self { ruler, marks: *gaps.select_nth_unstable(middle).1 }).filter(|pace| pace.marks > 0)
        };
        let candidates = match clock.has_calendar() {
            true => vec![
                median(Ruler::Months),
                median(Ruler::WorkingDays).filter(|pace| pace.marks == 1 && times.len() >= MIN_WORKING_DAYS),
                median(Ruler::WallClock).filter(|pace| pace.marks % DAY == 0),
                median(Ruler::Elapsed),
                median(Ruler::WallClock),
            ],
            false => vec![median(Ruler::Elapsed)],
        };
        candidates.into_iter().flatten().find(|&pace| Grid::through(clock, pace, times).is_some())
    }

    /// The mean length of a step, in days.
    pub fn days(self) -> f64 {
        self.marks as f64
            * match self.ruler {
                Ruler::Months => 365.25 / 12.0,
                Ruler::WorkingDays => 7.0 / 5.0,
                Ruler::WallClock | Ruler::Elapsed => 1.0 / DAY as f64,
            }
    }

    pub fn is_monthly(self) -> bool {
        self.ruler == Ruler::Months
    }
}

/// Numbers the times that lie whole steps from an anchor.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub pace: Pace,
    origin: i128,
    day_of_month: u32,
    time_of_day: i128,
}

impl Grid {
    pub fn anchored(clock: &Clock, pace: Pace, anchor: i128) -> Self {
        let wall = clock.wall(anchor);
        let day_of_month = if date_time(wall + DAY).day() == 1 { LAST_DAY } else { date_time(wall).day() };
        Self { pace, origin: pace.ruler.mark(clock, anchor), day_of_month, time_of_day: wall.rem_euclid(DAY) }
    }

    /// A grid that holds all of `times` exactly.
    pub fn through(clock: &Clock, pace: Pace, times: &[i128]) -> Option<Self> {
        // A short month or a clock change may have moved the last time, so the one before gets a turn.
        let anchored = times.iter().rev().take(2).flat_map(|&anchor| {
            let grid = Self::anchored(clock, pace, anchor);
            [grid, Self { day_of_month: date_time(clock.wall(anchor)).day(), ..grid }]
        });
        anchored.into_iter().find(|grid| times.iter().all(|&time| grid.holds(clock, time)))
    }

    pub fn holds(&self, clock: &Clock, time: i128) -> bool {
        self.time(clock, self.position(clock, time)) == time
    }

    /// The number of the nearest time on the grid.
    pub fn position(&self, clock: &Clock, time: i128) -> i64 {
        // Leaves room to add and subtract positions.
        const FARTHEST: i128 = 1 << 60;
        let Pace { ruler, marks } = self.pace;
        (ruler.mark(clock, time) - self.origin + marks / 2).div_euclid(marks).clamp(-FARTHEST, FARTHEST)
            as i64
    }

    pub fn time(&self, clock: &Clock, position: i64) -> i128 {
        let mark = self.origin + i128::from(position) * self.pace.marks;
        let on_day = |days: i128| clock.time(days * DAY + self.time_of_day);
        match self.pace.ruler {
            Ruler::Months => {
                let (year, month) = (mark.div_euclid(12).clamp(0, 10_001), mark.rem_euclid(12) + 1);
                let date = |day| NaiveDate::from_ymd_opt(year as i32, month as u32, day);
                let date = (1..=self.day_of_month).rev().find_map(date).expect("each month has a first day");
                on_day(date.to_epoch_days().into())
            }
            Ruler::WorkingDays => on_day(7 * mark.div_euclid(5) + mark.rem_euclid(5) - 3),
            Ruler::WallClock => clock.time(mark),
            Ruler::Elapsed => mark,
        }
    }
}
