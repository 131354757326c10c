//! Folds repeats, and shares the diagnoses out fairly among the interfaces that failures come in by.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::time::Instant;
use tracer_evidence::net::{Flow, Protocol};
use tracer_evidence::packet::{Ending, Failure, Origin};

use super::{Witness, routine};

/// Repeats of a failure are reported at most this often.
const WINDOW: Duration = Duration::from_secs(2);
/// A SYN that was sent again gets this long to be answered after all.
const GRACE: Duration = Duration::from_millis(500);
/// A client whose idle connection failed gets this long to open a new one, which shows that the server is up.
const RECONNECT: Duration = Duration::from_secs(2);
/// One origin gets a diagnosis this often, after a burst.
const SPACING: Duration = Duration::from_millis(200);
const BURST: u32 = 20;
/// How many kinds of failure one origin may have waiting. More are only counted.
const MAX_KINDS: usize = 128;
/// How many of a kind's flows are remembered, so that a retry is not counted as a new failure.
const MAX_FLOWS: usize = 16;
/// Retries of one connection come for about this long.
const RETRIES: Duration = Duration::from_secs(20);
/// A datagram's drop and its ICMP error come within this time.
const ECHO: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Kind {
    protocol: Protocol,
    client: IpAddr,
    server: SocketAddr,
    /// For a hairpin that worked.
    accepted: bool,
}

struct Fold {
    /// The earliest time of its next report.
    due: Instant,
    waiting: Option<(Failure, Witness)>,
    flows: Vec<(Flow, Instant)>,
}

struct Share {
    folds: HashMap<Kind, Fold>,
    /// When it will have earned its whole burst again.
    rested: Instant,
}

/// Routine drops and stalls have shares of their own, so they never crowd out real failures.
#[derive(Default)]
pub struct Folder {
    shares: HashMap<(Origin, bool, bool), Share>,
    left_out: u64,
    next_sweep: Option<Instant>,
}

impl Folder {
    pub fn add(&mut self, now: Instant, mut failure: Failure, witness: Witness) {
        let flow = failure.attempt.flow;
        let is_stall = matches!(failure.attempt.ending, Ending::Stalled(_));
        let key = (failure.attempt.origin.clone(), routine::is_plainly_routine(&failure), is_stall);
        let share = self.shares.entry(key).or_insert_with(|| Share { folds: HashMap::new(), rested: now });
        self.next_sweep.get_or_insert(now + WINDOW);
        let accepted = failure.attempt.ending == Ending::Accepted;
        let kind = Kind { protocol: flow.protocol, client: flow.client.ip(), server: flow.server, accepted };
        if share.folds.len() >= MAX_KINDS && !share.folds.contains_key(&kind) {
            share.folds.retain(|_, fold| fold.waiting.is_some() || fold.due > now);
            if share.folds.len() >= MAX_KINDS {
                self.left_out += failure.count;
                return;
            }
        }
        let fold =
            share.folds.entry(kind).or_insert_with(|| Fold { due: now, waiting: None, flows: Vec::new() });
        let memory = if flow.protocol == Protocol::Tcp { RETRIES } else { ECHO };
        fold.flows.retain(|(_, seen)| now - *seen < memory);
        // A hairpin that worked is told of once, so its flow comes again only with the count of others.
        // Connections that got no port all have the same flow.
        if !accepted && flow.client.port() != 0 && fold.flows.iter().any(|(known, _)| *known == flow) {
            failure.count = failure.count.saturating_sub(1);
        } else {
            fold.flows.insert(0, (flow, now));
            fold.flows.truncate(MAX_FLOWS);
        }
        if failure.count == 0 {
            return;
        }
        match &fold.waiting {
            Some((earlier, _)) => failure.count = failure.count.saturating_add(earlier.count),
            None if failure.attempt.ending == Ending::Unanswered => fold.due = fold.due.max(now + GRACE),
            None if matches!(failure.attempt.ending, Ending::Stalled(stall) if stall.follows_a_pause()) => {
                fold.due = fold.due.max(now + RECONNECT);
            }
            None => {}
        }
        fold.waiting = Some((failure, witness));
    }

    /// When to call `take_due` again, unless a failure comes first.
    pub fn next_due(&self) -> Option<Instant> {
        let waits =
            self.shares.values().flat_map(|share| share.folds.values()).any(|fold| fold.waiting.is_some());
        if waits { Some(Instant::now() + SPACING / 4) } else { self.next_sweep }
    }

    /// Up to `limit` failures to diagnose now, and how many have been left out since that was last said.
    pub fn take_due(&mut self, now: Instant, limit: usize) -> (Vec<(Failure, Witness)>, u64) {
        let mut ready = Vec::new();
        // The origin that has had least goes first.
        let mut shares: Vec<_> = self.shares.values_mut().collect();
        shares.sort_by_key(|share| share.rested);
        for share in shares {
            for fold in share.folds.values_mut().filter(|fold| fold.due <= now && fold.waiting.is_some()) {
                if ready.len() >= limit || share.rested >= now + SPACING * BURST {
                    break;
                }
                share.rested = share.rested.max(now) + SPACING;
                fold.due = now + WINDOW;
                ready.extend(fold.waiting.take());
            }
        }
        if self.next_sweep.is_none_or(|sweep| sweep > now) {
            return (ready, 0);
        }
        for share in self.shares.values_mut() {
            share.folds.retain(|_, fold| fold.waiting.is_some() || now < fold.due + RETRIES);
        }
        self.shares.retain(|_, share| !share.folds.is_empty());
        self.next_sweep = (!self.shares.is_empty()).then_some(now + WINDOW);
        (ready, std::mem::take(&mut self.left_out))
    }
}

#[cfg(test)]
mod tests {
    use tracer_evidence::Timestamp;
    use tracer_evidence::net::NetnsId;
    use tracer_evidence::packet::Attempt;

    use super::*;

    fn refusal(pod: u64, client_port: u16, server_port: u16) -> Failure {
        let (client, server) = (([10, 0, 0, 1], client_port).into(), ([10, 0, 0, 2], server_port).into());
        let flow = Flow { protocol: Protocol::Tcp, client, server };
        let origin = Origin::Local(NetnsId(pod));
        let attempt =
            Attempt { at: Timestamp::UNIX_EPOCH, origin, flow, ending: Ending::Refused, sender: None };
        Failure { attempt, count: 1, drop: None }
    }

    fn counts(folder: &mut Folder, now: Instant) -> Vec<u64> {
        folder.take_due(now, usize::MAX).0.iter().map(|(failure, _)| failure.count).collect()
    }

    #[test]
    fn the_first_failure_goes_at_once_and_repeats_become_a_count() {
        let (mut folder, start) = (Folder::default(), Instant::now());
        folder.add(start, refusal(1, 40000, 80), Witness::Kernel);
        assert_eq!(counts(&mut folder, start), [1]);
        for port in 40001..40006 {
            folder.add(start, refusal(1, port, 80), Witness::Kernel);
        }
        assert_eq!(counts(&mut folder, start + WINDOW / 2), [0; 0]);
        assert_eq!(counts(&mut folder, start + WINDOW), [5]);
    }

    #[test]
    fn one_connection_counts_once_however_often_it_is_seen() {
        let (mut folder, start) = (Folder::default(), Instant::now());
        folder.add(start, refusal(1, 40000, 80), Witness::Kernel);
        folder.add(start, refusal(1, 40000, 80), Witness::Peer);
        assert_eq!(counts(&mut folder, start), [1]);
        folder.add(start + WINDOW, refusal(1, 40000, 80), Witness::Kernel);
        assert_eq!(counts(&mut folder, start + 2 * WINDOW), [0; 0]);
    }

    #[test]
    fn a_pod_that_scans_ports_is_limited_and_counted_and_delays_no_other_pod() {
        let (mut folder, start) = (Folder::default(), Instant::now());
        for port in 1..=1000 {
            folder.add(start, refusal(1, 40000, port), Witness::Kernel);
        }
        assert_eq!(counts(&mut folder, start).len(), BURST as usize);
        folder.add(start, refusal(2, 40000, 80), Witness::Kernel);
        let (ready, _) = folder.take_due(start, 1);
        assert_eq!(ready[0].0.attempt.origin, Origin::Local(NetnsId(2)));
        assert_eq!(folder.take_due(start + WINDOW, 0).1, 1000 - MAX_KINDS as u64);
    }

    #[test]
    fn nothing_is_kept_and_no_timer_runs_once_failures_end() {
        let (mut folder, start) = (Folder::default(), Instant::now());
        folder.add(start, refusal(1, 40000, 80), Witness::Kernel);
        counts(&mut folder, start);
        counts(&mut folder, start + WINDOW + RETRIES);
        assert!(folder.shares.is_empty());
        assert_eq!(folder.next_due(), None);
    }
}
