//! How long ago the handshake table can last have forgotten something.

use std::time::Duration;

use jiff::Timestamp;
use tracer_evidence::net::Flow;
use tracer_evidence::packet::Origin;

use crate::slots::{Lease, SlotTable};
use crate::state::State;
use crate::{clock, decode};

/// Another node may have seen only a later try of a SYN.
const RETRY_NANOS: u64 = 3_000_000_000;

impl State {
    pub fn memory(&mut self) -> Duration {
        let horizon = |lease: Lease| match self.handshakes.of(lease) {
            Ok(entries) => {
                let start = lease.since.max(self.losses.unrecorded_until(lease.slot));
                entries.map(|entry| entry.displaced).fold(start, u64::max)
            }
            Err(_) => u64::MAX,
        };
        let horizon = uplinks(&self.decoder.slots).map(horizon).max();
        self.time_since(horizon)
    }

    /// The same for one flow, whose few entries are overwritten far less often than some entry is.
    pub fn memory_of(&self, flow: Flow) -> Duration {
        let flow = decode::raw_flow(flow);
        let horizon =
            |it: Lease| self.handshakes.displaced(it, &flow).max(self.losses.unrecorded_until(it.slot));
        self.time_since(uplinks(&self.decoder.slots).map(horizon).max())
    }

    fn time_since(&self, horizon: Option<u64>) -> Duration {
        let horizon = horizon.filter(|_| self.sees_everything()).unwrap_or(u64::MAX);
        Duration::from_nanos(clock::monotonic().saturating_sub(horizon))
    }

    pub fn may_have_forgotten(&mut self, origin: &Origin, at: Timestamp) -> bool {
        self.has_forgotten_a_failure(origin, self.decoder.clock.monotonic_at(at).saturating_sub(RETRY_NANOS))
    }

    /// Whether that origin's table has lost an attempt that began since then, and was not accepted.
    pub fn has_forgotten_a_failure(&mut self, origin: &Origin, since: u64) -> bool {
        let lease = self.decoder.slots.leases().find(|(holder, _)| *holder == origin);
        let Some((_, lease)) = lease else { return false };
        self.losses.unrecorded_until(lease.slot) > since
            || self
                .handshakes
                .of(lease)
                .is_ok_and(|mut entries| entries.any(|it| it.displaced_failure >= since))
    }
}

fn uplinks(slots: &SlotTable) -> impl Iterator<Item = Lease> {
    slots.leases().filter(|(origin, _)| matches!(origin, Origin::Remote { .. })).map(|(_, lease)| lease)
}
