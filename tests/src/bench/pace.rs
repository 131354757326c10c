//! Times a load by turns with a yardstick, since a shared machine's speed changes from moment to moment.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::table::Spread;

const YARDSTICK_TIME: Duration = Duration::from_micros(500);

pub struct Pace {
    pub per_second: f64,
    /// The rate over the yardstick's. Only this compares well between moments.
    pub relative: f64,
    pub operations: u64,
}

/// How many operations `step` does in this time, and how many a second.
pub fn repeat(time: Duration, mut step: impl FnMut() -> std::io::Result<u64>) -> Result<(u64, f64)> {
    let (start, mut operations) = (Instant::now(), 0);
    while start.elapsed() < time {
        operations += step()?;
    }
    Ok((operations, operations as f64 / start.elapsed().as_secs_f64()))
}

/// The medians of so many slices.
pub fn of(
    slices: usize,
    mut yardstick: impl FnMut() -> std::io::Result<u64>,
    mut slice: impl FnMut() -> Result<(u64, f64)>,
) -> Result<Pace> {
    let mut yardstick = || anyhow::Ok(repeat(YARDSTICK_TIME, &mut yardstick)?.1);
    let (mut before, mut rates, mut relative, mut operations) = (yardstick()?, Vec::new(), Vec::new(), 0);
    for _ in 0..slices {
        let ((done, rate), after) = (slice()?, yardstick()?);
        rates.push(rate);
        relative.push(rate / before.midpoint(after));
        (before, operations) = (after, operations + done);
    }
    Ok(Pace { per_second: Spread::of(rates).median, relative: Spread::of(relative).median, operations })
}
