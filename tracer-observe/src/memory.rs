//! How long ago the handshake table can last have forgotten something.

use std::time::Duration;

use tracer_common::limits::{SUCCESS_HANDICAP_NANOS, WAYS};
use tracer_common::tables::{Handshake, ending};
use tracer_evidence::packet::Origin;

use crate::clock;
use crate::state::State;

impl State {
    pub fn memory(&mut self) -> Duration {
        let uplinks =
            self.decoder.roster.tenants().filter(|(origin, _)| matches!(origin, Origin::Remote { .. }));
        let horizons = uplinks.map(|(_, tenancy)| match self.handshakes.of(tenancy) {
            Ok(entries) => horizon(&entries.copied().collect::<Vec<_>>()).max(tenancy.since),
            Err(_) => u64::MAX,
        });
        let horizon = horizons.max().filter(|_| self.sees_everything()).unwrap_or(u64::MAX);
        Duration::from_nanos(clock::monotonic().saturating_sub(horizon))
    }
}

/// Only a full set evicts, and what it evicted was older than its newest entry and worth less than any.
fn horizon(entries: &[Handshake]) -> u64 {
    let worth = |entry: &Handshake| {
        entry.started + if entry.ending == ending::ACCEPTED { 0 } else { SUCCESS_HANDICAP_NANOS }
    };
    let full_sets =
        entries.chunk_by(|a, b| a.index / WAYS == b.index / WAYS).filter(|set| set.len() == WAYS as usize);
    let bound =
        |set: &[Handshake]| set.iter().map(worth).chain(set.iter().map(|entry| entry.started).max()).min();
    full_sets.filter_map(bound).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(ending: u8, starts: &[u64]) -> Vec<Handshake> {
        let entry = |(index, &started)| Handshake { index, started, ending, ..Handshake::default() };
        (0..).zip(starts).map(entry).collect()
    }

    #[test]
    fn only_full_sets_limit_the_memory() {
        assert_eq!(horizon(&set(ending::ACCEPTED, &[10, 20, 30])), 0);
        assert_eq!(horizon(&set(ending::ACCEPTED, &[10, 20, 30, 40])), 10);
    }

    #[test]
    fn failures_may_have_displaced_a_newer_success() {
        assert_eq!(horizon(&set(ending::REFUSED, &[10, 20, 30, 40])), 40);
    }
}
