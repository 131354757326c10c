//! The failures of the last minutes, with room of its own for each origin.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use itertools::Itertools;
use tracer_common::tables::{Handshake, Ports};
use tracer_evidence::packet::{Attempt, Failure, Origin};

use crate::ports::PortSet;

const RETENTION_NANOS: u64 = 600_000_000_000;
const MAX_ORIGINS: usize = 1024;
const RECORDS_PER_POD: usize = 64;
/// For the node and for each uplink, which many clients share.
const RECORDS_PER_SHARED_ORIGIN: usize = 512;
/// One failure that goes on and on must not push out the others.
const RECORDS_PER_KIND: usize = 8;

pub struct FailureRecord {
    pub failure: Failure,
    /// On the monotonic clock.
    pub at: u64,
    pub fold_key: u64,
    /// Its entry in the kernel's table, as it was then.
    pub handshake: Option<Box<Handshake>>,
}

/// A failure as the kernel told of it.
pub struct Reported {
    pub failure: Failure,
    /// `None` for a routine drop.
    pub proof: Option<Proof>,
}

/// What was known of a failure when it came. Its repeats soon push that out of every table.
#[derive(Clone)]
pub struct Proof(pub(crate) Arc<FailureRecord>);

impl fmt::Debug for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Proof").finish_non_exhaustive()
    }
}

/// What searches go by. A record itself is some twenty cache lines.
struct Entry {
    kind: (u64, bool),
    client: IpAddr,
    /// In each form of its flow.
    client_ports: [u16; 4],
    record: Arc<FailureRecord>,
}

#[derive(Default)]
pub struct RecentFailures {
    /// Oldest first.
    origins: HashMap<Origin, VecDeque<Entry>>,
}

impl RecentFailures {
    /// Failures with one `fold_key` are of one kind.
    pub fn add(&mut self, record: Arc<FailureRecord>, fold_key: u64, from_pod: bool) {
        let Failure { attempt: Attempt { origin, flow, .. }, drop, is_remainder, .. } = &record.failure;
        if self.origins.len() >= MAX_ORIGINS && !self.origins.contains_key(origin) {
            let quietest = self.origins.iter().min_by_key(|(_, all)| all.back().map(|last| last.record.at));
            if let Some(quietest) = quietest.map(|(origin, _)| origin.clone()) {
                self.origins.remove(&quietest);
            }
        }
        let (entries, kind) = (self.origins.entry(origin.clone()).or_default(), (fold_key, *is_remainder));
        let mut alike = entries.iter().positions(|entry| entry.kind == kind);
        // The first one says when it began.
        if let Some(second) = alike.nth(1).filter(|_| alike.count() + 2 >= RECORDS_PER_KIND) {
            entries.remove(second);
        } else if entries.len() >= if from_pod { RECORDS_PER_POD } else { RECORDS_PER_SHARED_ORIGIN } {
            entries.remove(oldest_of_busiest_client(entries));
        }
        let (client, port) = (flow.client.ip(), flow.client.port());
        let [first, last] = record.handshake.as_deref().map_or([port; 2], |it| Ports::of(it).clients);
        let client_ports = [port, drop.as_ref().map_or(port, |drop| drop.flow.client.port()), first, last];
        entries.push_back(Entry { kind, client, client_ports, record });
    }

    pub fn expire(&mut self, now: u64) {
        self.origins.retain(|_, entries| {
            while entries.pop_front_if(|oldest| oldest.record.at + RETENTION_NANOS < now).is_some() {}
            !entries.is_empty()
        });
    }

    /// Each origin's come oldest first.
    pub fn records(&self) -> impl Iterator<Item = &FailureRecord> {
        self.origins.values().flatten().map(|entry| &*entry.record)
    }

    /// Those that have one of these client ports in any form of their flow, and a few others.
    pub fn with_client_ports<'a>(&'a self, ports: &PortSet) -> Vec<&'a FailureRecord> {
        let mut found = Vec::new();
        for entries in self.origins.values() {
            for Entry { client_ports: [a, b, c, d], record, .. } in entries {
                if ports.may_hold(*a) | ports.may_hold(*b) | ports.may_hold(*c) | ports.may_hold(*d) {
                    found.push(&**record);
                }
            }
        }
        found
    }
}

fn oldest_of_busiest_client(entries: &VecDeque<Entry>) -> usize {
    if entries.iter().map(|entry| entry.client).all_equal() {
        return 0;
    }
    let mut clients = HashMap::<_, (usize, usize)>::new();
    for (place, entry) in entries.iter().enumerate() {
        clients.entry(entry.client).or_insert((0, place)).0 += 1;
    }
    let busiest = clients.into_values().max_by_key(|&(count, oldest)| (count, Reverse(oldest)));
    busiest.map_or(0, |(_, oldest)| oldest)
}

#[cfg(test)]
mod tests {
    use tracer_evidence::Timestamp;
    use tracer_evidence::net::{Flow, NetnsId, Protocol};
    use tracer_evidence::packet::Ending;

    use super::*;

    fn record(pod: u64, fold_key: u64, at: u64) -> FailureRecord {
        let address = ([192, 0, 2, 1], 80).into();
        let attempt = Attempt {
            at: Timestamp::UNIX_EPOCH,
            origin: Origin::Local(NetnsId(pod)),
            flow: Flow { protocol: Protocol::Tcp, client: address, server: address },
            ending: Ending::Refused,
            sender: None,
            dialled: None,
        };
        FailureRecord { failure: Failure::of(attempt, 1), at, fold_key, handshake: None }
    }

    fn add(recent: &mut RecentFailures, record: FailureRecord, from_pod: bool) {
        let fold_key = record.fold_key;
        recent.add(Arc::new(record), fold_key, from_pod);
    }

    #[test]
    fn one_pod_cannot_push_out_another() {
        let mut recent = RecentFailures::default();
        add(&mut recent, record(1, 0, 0), true);
        (1..1000).for_each(|key| add(&mut recent, record(2, key, key), true));
        assert_eq!(recent.records().count(), RECORDS_PER_POD + 1);
        assert!(recent.records().any(|record| record.fold_key == 0));
    }

    #[test]
    fn one_client_beyond_an_uplink_cannot_push_out_another() {
        let mut recent = RecentFailures::default();
        let mut quiet = record(1, 0, 0);
        quiet.failure.attempt.flow.client.set_ip([192, 0, 2, 9].into());
        add(&mut recent, quiet, false);
        (1..1000).for_each(|key| add(&mut recent, record(1, key, key), false));
        assert_eq!(recent.records().count(), RECORDS_PER_SHARED_ORIGIN);
        assert!(recent.records().any(|record| record.fold_key == 0));
    }

    #[test]
    fn a_lasting_failure_keeps_its_first_and_newest_records_until_they_expire() {
        let mut recent = RecentFailures::default();
        (0..100).for_each(|at| add(&mut recent, record(1, 5, at), true));
        let times = |recent: &RecentFailures| recent.records().map(|record| record.at).collect::<Vec<_>>();
        assert_eq!(times(&recent), [0, 93, 94, 95, 96, 97, 98, 99]);
        recent.expire(RETENTION_NANOS + 99);
        assert_eq!(times(&recent), [99]);
    }
}
