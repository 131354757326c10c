//! Token buckets.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

/// One token in each `interval`, of which `burst` can be saved up.
#[derive(Clone, Copy)]
pub struct Rate {
    pub interval: Duration,
    pub burst: u32,
}

impl Rate {
    pub const UNLIMITED: Self = Self { interval: Duration::ZERO, burst: 1 };

    /// For work that may take one part in `parts` of the time, after a `burst`. A token is a microsecond of work.
    pub const fn share_of_time(parts: u64, burst: Duration) -> Self {
        Self { interval: Duration::from_micros(parts), burst: burst.as_micros() as u32 }
    }
}

pub struct TokenBucket {
    rate: Rate,
    /// `None` until the first token is taken.
    full_at: Option<Instant>,
}

impl TokenBucket {
    /// It starts full.
    pub const fn new(rate: Rate) -> Self {
        Self { rate, full_at: None }
    }

    /// How long until it is full again.
    pub fn time_to_full(&self, now: Instant) -> Duration {
        self.full_at.map_or(Duration::ZERO, |full_at| full_at.saturating_duration_since(now))
    }

    /// How long until it has a token.
    pub fn time_to_token(&self, now: Instant) -> Duration {
        (self.time_to_full(now) + self.rate.interval).saturating_sub(self.rate.interval * self.rate.burst)
    }

    pub fn has_token(&self, now: Instant) -> bool {
        self.time_to_token(now).is_zero()
    }

    /// Takes a token, if it has one.
    pub fn try_take(&mut self, now: Instant) -> bool {
        let has_token = self.has_token(now);
        self.take(now, has_token.into());
        has_token
    }

    /// Takes tokens even if that leaves a debt.
    pub fn take(&mut self, now: Instant, tokens: u32) {
        self.full_at = Some(now + self.time_to_full(now) + self.rate.interval * tokens);
    }

    /// Cuts a debt down to what is paid back in that time.
    pub fn forgive_beyond(&mut self, now: Instant, longest: Duration) {
        let excess = self.time_to_token(now).saturating_sub(longest);
        self.full_at = self.full_at.map(|full_at| full_at - excess);
    }

    /// Pays for work that began at `start`, at a rate from [`Rate::share_of_time`].
    pub fn take_time(&mut self, start: Instant, spent: Duration) {
        self.take(start, spent.as_micros().try_into().unwrap_or(u32::MAX));
    }
}

/// A bucket for each key, and one for all keys together.
///
/// A key is forgotten once its bucket is full, so the shared rate bounds the memory too.
pub struct KeyedBuckets<K> {
    rate: Rate,
    buckets: HashMap<K, TokenBucket>,
    shared: TokenBucket,
}

impl<K: Eq + Hash> KeyedBuckets<K> {
    pub fn new(each: Rate, shared: Rate) -> Self {
        Self { rate: each, buckets: HashMap::new(), shared: TokenBucket::new(shared) }
    }

    /// Takes a token from both buckets, or from neither.
    pub fn try_take(&mut self, key: K, now: Instant) -> bool {
        let is_taken =
            self.buckets.get(&key).is_none_or(|own| own.has_token(now)) && self.shared.try_take(now);
        if is_taken {
            self.buckets.retain(|_, bucket| !bucket.time_to_full(now).is_zero());
            self.buckets.entry(key).or_insert(TokenBucket::new(self.rate)).take(now, 1);
        }
        is_taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_bucket_gives_its_burst_then_its_rate_and_saves_no_more_than_its_burst() {
        let (mut bucket, start) = (TokenBucket::new(Rate { interval: SECOND, burst: 5 }), Instant::now());
        let taken = [0, 0, 2, 100].map(|at| (0..50).filter(|_| bucket.try_take(start + SECOND * at)).count());
        assert_eq!(taken, [5, 0, 2, 5]);
        assert_eq!(bucket.time_to_token(start + SECOND * 100), SECOND);
    }

    #[test]
    fn work_beyond_the_burst_is_paid_back_before_more_is_allowed() {
        let (mut bucket, start) = (TokenBucket::new(Rate::share_of_time(10, 2 * SECOND)), Instant::now());
        bucket.take_time(start, SECOND);
        assert!(bucket.has_token(start));
        bucket.take_time(start, 2 * SECOND);
        assert_eq!([9, 11].map(|at| bucket.has_token(start + SECOND * at)), [false, true]);
    }

    #[test]
    fn a_noisy_key_uses_up_only_its_own_tokens_and_idle_keys_are_forgotten() {
        let (each, shared) =
            (Rate { interval: SECOND, burst: 20 }, Rate { interval: SECOND / 20, burst: 200 });
        let (mut buckets, now) = (KeyedBuckets::new(each, shared), Instant::now());
        let mut taken = |key, at| (0..1000).filter(|_| buckets.try_take(key, at)).count();
        assert_eq!([taken(0, now), taken(1, now)], [20, 20]);
        assert_eq!((2..100).map(|key| taken(key, now)).sum::<usize>(), 160);
        assert_eq!([taken(0, now + 3 * SECOND), taken(0, now + 100 * SECOND)], [3, 20]);
        assert_eq!(buckets.buckets.len(), 1);
    }
}
