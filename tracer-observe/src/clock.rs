//! Turns the programs' monotonic times into times of day.

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

/// A smaller change of the offset is noise. Ignoring it gives one packet the same time on every reading.
const STEP_NANOS: i128 = 1_000_000;
/// Of so many readings of the two clocks, the quickest counts.
const READINGS: usize = 3;

pub struct Clock {
    offset: i128,
}

/// The thread may be preempted between the two clocks, so the offset is uncertain by the time that it took.
#[derive(Clone, Copy)]
struct Reading {
    offset: i128,
    took: u64,
}

impl Reading {
    fn take() -> Self {
        let (before, time, after) = (monotonic(), Timestamp::now(), monotonic());
        Self { offset: time.as_nanosecond() - i128::from(after), took: after - before }
    }

    fn best(mut take: impl FnMut() -> Self) -> Self {
        let first = take();
        (1..READINGS).map(|_| take()).fold(first, |best, it| if it.took < best.took { it } else { best })
    }
}

impl Clock {
    pub fn new() -> Self {
        Self { offset: Reading::best(Reading::take).offset }
    }

    /// Follows the system's clock if that has been set.
    pub fn adjust(&mut self) {
        self.follow(Reading::best(Reading::take));
    }

    fn follow(&mut self, Reading { offset, took }: Reading) {
        if (offset - self.offset).abs() > STEP_NANOS + i128::from(took) {
            self.offset = offset;
        }
    }

    pub fn time(&self, monotonic: u64) -> Timestamp {
        Timestamp::from_nanosecond(self.offset + i128::from(monotonic)).unwrap_or_default()
    }

    pub fn monotonic_at(&self, time: Timestamp) -> u64 {
        u64::try_from(time.as_nanosecond() - self.offset).unwrap_or_default()
    }
}

/// Now, in nanoseconds, as `bpf_ktime_get_ns` counts.
pub fn monotonic() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLI: i128 = 1_000_000;

    fn preempted(millis: i128) -> Reading {
        Reading { offset: -millis * MILLI, took: (millis * MILLI) as u64 }
    }

    #[test]
    fn a_preempted_reading_does_not_set_the_clock() {
        let mut readings = [8, 0, 30].map(preempted).into_iter();
        let mut clock = Clock { offset: Reading::best(|| readings.next().unwrap()).offset };
        clock.follow(preempted(200));
        assert_eq!(clock.offset, 0);
    }

    #[test]
    fn a_small_step_of_the_systems_clock_is_followed_and_noise_is_not() {
        let mut clock = Clock { offset: 0 };
        let offsets = [900, 5 * MILLI, -20 * MILLI].map(|offset| {
            clock.follow(Reading { offset, took: 100 });
            clock.offset
        });
        assert_eq!(offsets, [0, 5 * MILLI, -20 * MILLI]);
    }
}
