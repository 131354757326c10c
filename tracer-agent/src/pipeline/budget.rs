//! Keeps the agent's CPU time under its cap, by how many diagnoses it allows.

use rustix::time::{ClockId, clock_gettime};

use crate::prelude::*;

/// Diagnoses stop while the whole agent has taken more than one part in so many of a core.
const PARTS_OF_A_CORE: u64 = 11;
/// That much may be spent at once, so that an outage's first failures all get a diagnosis.
const SAVED_UP: Duration = Duration::from_secs(3);
/// A costly question, say, is made up for within this time.
const LONGEST_DEBT: Duration = Duration::from_secs(3);
/// These are allowed whatever else takes the time, so that each cause is still named.
const LEAST_DIAGNOSES: Rate = Rate { interval: Duration::from_millis(250), burst: 50 };

pub struct Budget {
    time: TokenBucket,
    least: TokenBucket,
    /// The agent's CPU time when it was last charged.
    charged: Duration,
}

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

impl Budget {
    pub fn new(cpu_time: Duration) -> Self {
        let time = TokenBucket::new(Rate::share_of_time(PARTS_OF_A_CORE, SAVED_UP));
        Self { time, least: TokenBucket::new(LEAST_DIAGNOSES), charged: cpu_time }
    }

    /// Takes all that the agent has spent since the last call.
    pub fn charge(&mut self, now: Instant, cpu_time: Duration) {
        self.time.take_time(now, cpu_time.saturating_sub(self.charged));
        self.time.forgive_beyond(now, LONGEST_DEBT);
        self.charged = cpu_time;
    }

    pub fn has_room(&self, now: Instant) -> bool {
        self.time.has_token(now) || self.least.has_token(now)
    }

    /// Whether one more diagnosis may begin.
    pub fn try_take(&mut self, now: Instant) -> bool {
        self.least.try_take(now) || self.time.has_token(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The diagnoses of the second minute, each of which costs 2 ms, beside other work of so much each second.
    fn diagnoses_beside(other_work: Duration) -> u32 {
        let (mut budget, start, mut spent, mut made) =
            (Budget::new(Duration::ZERO), Instant::now(), Duration::ZERO, 0);
        for tick in 0..12_000 {
            let now = start + Duration::from_millis(10 * tick);
            spent += other_work / 100;
            budget.charge(now, spent);
            if budget.try_take(now) {
                spent += Duration::from_millis(2);
                made += u32::from(tick >= 6000);
            }
        }
        made
    }

    #[test]
    fn diagnoses_get_what_other_work_leaves_of_the_cap_and_never_less_than_the_least() {
        let each_second = [0, 50, 500].map(|millis| diagnoses_beside(Duration::from_millis(millis)) / 60);
        assert_eq!(each_second, [45, 20, 4]);
    }

    #[test]
    fn a_long_stretch_of_other_work_leaves_only_a_short_debt() {
        let (mut budget, now) = (Budget::new(Duration::ZERO), Instant::now());
        budget.charge(now, Duration::from_mins(10));
        assert_eq!(
            [2, 4].map(|after| budget.time.has_token(now + Duration::from_secs(after))),
            [false, true]
        );
    }
}
