//! Gathers like failures into batches, and shares the turns to report them out fairly among their clients.

use tracer_evidence::stall::Delay;
use tracer_observe::Unreported;

use super::budget::Budget;
use super::observation::{Batch, CallPath, EndingKind, Observation, is_plainly_routine};
use crate::node::drops::drop_site;
use crate::prelude::*;

/// A kind gets a turn at most this often.
const INTERVAL: Duration = Duration::from_secs(1);
/// What was left out is counted up this often.
const SWEEP: Duration = Duration::from_secs(2);
/// A SYN that was sent again gets this long to be answered after all.
const GRACE: Duration = Duration::from_millis(500);
/// A client whose idle connection failed gets this long to open a new one, which shows that the server is up.
const RECONNECT: Duration = Duration::from_secs(2);
/// A bare reset waits for a report that says more of its connection, which may wait for the pod's status.
const RESET_DELAY: Duration = Duration::from_secs(4);
/// A server gets this long to close a connection that its client has left.
const NOTICED: Duration = Duration::from_millis(400);
/// While the budget is spent, a failure waits this long for a turn.
const PATIENCE: Duration = Duration::from_millis(2500);
/// The turns of one share.
const TURNS: Rate = Rate { interval: Duration::from_millis(200), burst: 20 };
/// How many kinds of failure one share may have waiting. More are only counted.
const MAX_KINDS: usize = 128;
/// Beyond this many in a share, a failure is only added to the count of the last of its kind.
const MAX_WAITING: usize = 256;
/// Beyond this many shares, other nodes' clients use that of the interface which they came by.
const MAX_SHARES: usize = 1024;
/// A storm is over when nothing was left out for this long. The kernel's last counts have come by then.
const CALM: Duration = Duration::from_secs(5);
/// A share outlives its last failure by this long, in case the kernel has counted more.
const LINGER: Duration = Duration::from_secs(20);

#[derive(PartialEq, Eq, Hash)]
struct LaneKey {
    path: CallPath,
    ending_kind: EndingKind,
    site: Option<DropSite>,
    is_handed_over: bool,
}

struct Lane {
    /// The earliest time of its next turn.
    due: Instant,
    last_turn: Option<Instant>,
    /// Each with the time from which it may go.
    waiting: Vec<(Instant, Observation)>,
}

impl Lane {
    fn is_due(&self, now: Instant) -> bool {
        self.due <= now && self.waiting.first().is_some_and(|(ready, _)| *ready <= now)
    }

    fn take(&mut self, now: Instant) -> Batch {
        let ready = self.waiting.partition_point(|(ready, _)| *ready <= now);
        self.waiting.drain(..ready).map(|(_, seen)| seen).collect()
    }
}

struct Share {
    lanes: HashMap<LaneKey, Lane>,
    turns: TokenBucket,
    storm: Storm,
    /// Whether its own client has had more failures than there was room for, since the last sweep.
    is_overrun: bool,
    stormy_until: Instant,
}

/// The failures of one share that were only counted.
#[derive(Clone)]
pub struct Storm {
    pub example: Attempt,
    /// Set if they are all of one client, which runs on another node. The example may be another's.
    pub member: Option<IpAddr>,
    pub severity: Severity,
    pub handshakes: u64,
    pub others: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ShareClass {
    Failure,
    Routine,
    Stall,
    /// Most of those are only warnings.
    Closing,
}

/// Routine drops, stalls and closings have shares of their own, so they never crowd out real failures. So has each pod
/// of another node, though they all come by one interface.
#[derive(Default)]
pub struct FairQueue {
    shares: HashMap<(Origin, Option<IpAddr>, ShareClass), Share>,
    /// When each destination last had a turn.
    served: HashMap<[SocketAddr; 2], Instant>,
    next_sweep: Option<Instant>,
}

impl FairQueue {
    /// `is_member` says that its client runs on another node of the cluster.
    pub fn add(&mut self, now: Instant, seen: Observation, is_member: bool) {
        let (share, delay) = self.share(now, &seen, is_member);
        share.add(now, seen, delay);
    }

    /// The failure's share, and how long it is to wait there.
    fn share(&mut self, now: Instant, seen: &Observation, is_member: bool) -> (&mut Share, Duration) {
        let attempt = &seen.failure.attempt;
        let (class, delay) = match attempt.ending {
            // Most turn out to be no failure.
            ending if matches!(ending.delay(), Some(Delay::Abandoned(_))) && seen.handed_over.is_none() => {
                (ShareClass::Routine, NOTICED)
            }
            ending if seen.is_closing() => {
                (ShareClass::Closing, if ending == Ending::Reset { RESET_DELAY } else { RECONNECT })
            }
            Ending::Stalled(_) => (ShareClass::Stall, Duration::ZERO),
            _ if is_plainly_routine(&seen.failure) => (ShareClass::Routine, Duration::ZERO),
            Ending::Unanswered => (ShareClass::Failure, GRACE),
            _ => (ShareClass::Failure, Duration::ZERO),
        };
        let mut key = (attempt.origin.clone(), is_member.then(|| attempt.flow.client.ip()), class);
        if self.shares.len() >= MAX_SHARES && !self.shares.contains_key(&key) {
            key.1 = None;
        }
        let (member, severity) = (key.1, seen.severity_undiagnosed());
        let fresh = || Share {
            lanes: HashMap::new(),
            turns: TokenBucket::new(TURNS),
            storm: Storm { example: attempt.clone(), member, severity, handshakes: 0, others: 0 },
            is_overrun: false,
            stormy_until: now,
        };
        self.next_sweep.get_or_insert(now + SWEEP);
        (self.shares.entry(key).or_insert_with(fresh), delay)
    }

    /// When to call `take_due` again, unless a failure comes first.
    pub fn next_due(&self) -> Option<Instant> {
        let mut lanes = self.shares.values().flat_map(|share| share.lanes.values());
        if lanes.any(|lane| !lane.waiting.is_empty()) {
            Some(Instant::now() + TURNS.interval / 4)
        } else {
            self.next_sweep
        }
    }

    /// Up to `limit` batches to report now, each paid from the budget. None is empty.
    pub fn take_due(&mut self, now: Instant, limit: usize, budget: &mut Budget) -> Vec<Batch> {
        if limit == 0 || !budget.has_room(now) {
            return Vec::new();
        }
        let (mut turns, mut due) = (Vec::new(), Vec::new());
        for share in self.shares.values_mut().filter(|share| share.turns.has_token(now)) {
            let (place, had) = (turns.len(), share.turns.time_to_full(now));
            let lanes = share.lanes.iter_mut().filter(|(_, lane)| lane.is_due(now));
            due.extend(lanes.map(|(key, lane)| (had, place, key.path.destination(), lane)));
            turns.push(&mut share.turns);
        }
        // The share that has had least goes first, and then the kind whose last turn is longest ago.
        due.sort_unstable_by_key(|(had, .., lane)| (*had, lane.last_turn, lane.due.max(lane.waiting[0].0)));
        let mut ready = Vec::new();
        // Before all of them goes one kind for each destination that has had no turn lately.
        for is_for_any in [false, true] {
            for (_, share, destination, lane) in &mut due {
                let is_wanted =
                    is_for_any || self.served.get(destination).is_none_or(|at| now >= *at + INTERVAL);
                if !is_wanted || !lane.is_due(now) || !turns[*share].has_token(now) {
                    continue;
                }
                if ready.len() >= limit || !budget.try_take(now) {
                    return ready;
                }
                turns[*share].take(now, 1);
                self.served.insert(*destination, now);
                (lane.due, lane.last_turn) = (now + INTERVAL, Some(now));
                ready.push(lane.take(now));
            }
        }
        ready
    }

    /// While the budget is spent: the failures that have waited too long for a turn. Routine ones are left out.
    pub fn take_overdue(&mut self, now: Instant) -> Batch {
        let mut overdue = Vec::new();
        for ((.., class), share) in &mut self.shares {
            let is_overdue =
                |lane: &&mut Lane| lane.waiting.first().is_some_and(|(ready, _)| *ready + PATIENCE <= now);
            let taken = share.lanes.values_mut().filter(is_overdue).flat_map(|lane| {
                lane.due = lane.due.max(now);
                lane.take(now)
            });
            overdue.extend(taken.filter(|_| *class != ShareClass::Routine));
        }
        overdue
    }

    /// Counts a failure that gets no diagnosis.
    pub fn count(&mut self, now: Instant, seen: &Observation, is_member: bool) {
        self.share(now, seen, is_member).0.storm.add(seen);
    }

    /// Now and then, forgets old kinds and gives the storms. `unreported` is what the kernel left out.
    pub fn sweep(
        &mut self,
        now: Instant,
        unreported: impl FnOnce() -> Vec<Unreported>,
        is_member: impl Fn(IpAddr) -> bool,
    ) -> Vec<Storm> {
        if self.next_sweep.is_none_or(|sweep| sweep > now) {
            return Vec::new();
        }
        let mut storms = Vec::new();
        for Unreported { origin, client, handshakes, others } in unreported() {
            if let Some(Share { storm, is_overrun, .. }) =
                self.shares.get_mut(&(origin.clone(), client, ShareClass::Failure))
            {
                storm.handshakes = storm.handshakes.saturating_add(handshakes);
                storm.others = storm.others.saturating_add(others);
                *is_overrun = true;
            } else if let Some((_, share)) = self.shares.iter().find(|((of, ..), _)| *of == origin) {
                let (example, severity) = (share.storm.example.clone(), Severity::Error);
                storms.push(Storm {
                    example,
                    member: client.filter(|it| is_member(*it)),
                    severity,
                    handshakes,
                    others,
                });
            }
        }
        for ((.., class), share) in &mut self.shares {
            storms.extend(share.sweep(now).filter(|_| *class != ShareClass::Routine));
        }
        self.served.retain(|_, at| now < *at + INTERVAL);
        self.shares.retain(|_, share| !share.lanes.is_empty());
        self.next_sweep = (!self.shares.is_empty()).then_some(now + SWEEP);
        storms
    }
}

impl Storm {
    fn add(&mut self, seen: &Observation) {
        let total = if seen.failure.is_of_handshake() { &mut self.handshakes } else { &mut self.others };
        *total = total.saturating_add(if seen.is_early_notice() { 0 } else { seen.failure.count });
    }
}

impl Share {
    fn add(&mut self, now: Instant, seen: Observation, delay: Duration) {
        self.storm.example.clone_from(&seen.failure.attempt);
        let site = seen.failure.drop.as_ref().and_then(drop_site);
        let is_handed_over = seen.handed_over.is_some();
        let kind = LaneKey { path: seen.path(), ending_kind: seen.ending_kind(), site, is_handed_over };
        if self.lanes.len() >= MAX_KINDS && !self.lanes.contains_key(&kind) {
            self.lanes.retain(|_, lane| !lane.waiting.is_empty() || lane.due > now);
            if self.lanes.len() >= MAX_KINDS {
                self.is_overrun = true;
                return self.storm.add(&seen);
            }
        }
        let is_full = self.lanes.values().map(|lane| lane.waiting.len()).sum::<usize>() >= MAX_WAITING;
        let lane =
            self.lanes.entry(kind).or_insert_with(|| Lane { due: now, last_turn: None, waiting: Vec::new() });
        match lane.waiting.last_mut() {
            Some(_) if is_full && seen.is_early_notice() => {}
            Some((_, last)) if is_full => {
                last.failure.count = last.failure.count.saturating_add(seen.failure.count)
            }
            _ => lane.waiting.push((now + delay, seen)),
        }
    }

    fn sweep(&mut self, now: Instant) -> Option<Storm> {
        if std::mem::take(&mut self.is_overrun) {
            self.stormy_until = now + CALM;
        }
        // In a storm the queue never empties, and its evidence is overwritten while it waits.
        if now < self.stormy_until {
            let overdue = self.lanes.values_mut().filter(|lane| lane.is_due(now));
            overdue.flat_map(|lane| lane.take(now)).for_each(|seen| self.storm.add(&seen));
        }
        self.lanes.retain(|_, lane| !lane.waiting.is_empty() || now < lane.due + LINGER);
        let storm = (self.storm.handshakes > 0 || self.storm.others > 0).then(|| self.storm.clone());
        (self.storm.handshakes, self.storm.others) = (0, 0);
        storm
    }
}

#[cfg(test)]
pub(super) mod tests;
