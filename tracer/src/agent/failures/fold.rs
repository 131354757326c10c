//! Folds repeats, and shares the diagnoses out fairly among the interfaces that failures come in by.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::time::Instant;
use tracer_evidence::net::Protocol;
use tracer_evidence::packet::{Attempt, Ending, Failure, Origin};

use super::counted::{Counted, RETRIES};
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
/// A storm is over when nothing was left out for this long. The kernel's last counts have come by then.
const CALM: Duration = Duration::from_secs(5);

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
    /// What waited when refusals gave way to silence, or silence to refusals. It has another cause.
    earlier: Option<(Failure, Witness)>,
    counted: Counted,
}

struct Share {
    folds: HashMap<Kind, Fold>,
    /// When it will have earned its whole burst again.
    rested: Instant,
    newest: Attempt,
    /// Failures that no report stands for, since the last sweep.
    left_out: u64,
    stormy_until: Instant,
}

/// The failures of one origin that were only counted.
pub struct Storm {
    pub example: Attempt,
    pub count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Class {
    Failure,
    Routine,
    Stall,
}

/// Routine drops and stalls have shares of their own, so they never crowd out real failures.
#[derive(Default)]
pub struct Folder {
    shares: HashMap<(Origin, Class), Share>,
    next_sweep: Option<Instant>,
}

impl Folder {
    pub fn add(&mut self, now: Instant, mut failure: Failure, witness: Witness) {
        let flow = failure.attempt.flow;
        let class = match failure.attempt.ending {
            Ending::Stalled(_) => Class::Stall,
            _ if routine::is_plainly_routine(&failure) => Class::Routine,
            _ => Class::Failure,
        };
        let share = self.shares.entry((failure.attempt.origin.clone(), class)).or_insert_with(|| Share {
            folds: HashMap::new(),
            rested: now,
            newest: failure.attempt.clone(),
            left_out: 0,
            stormy_until: now,
        });
        share.newest.clone_from(&failure.attempt);
        self.next_sweep.get_or_insert(now + WINDOW);
        let accepted = failure.attempt.ending == Ending::Accepted;
        let kind = Kind { protocol: flow.protocol, client: flow.client.ip(), server: flow.server, accepted };
        if share.folds.len() >= MAX_KINDS && !share.folds.contains_key(&kind) {
            share.folds.retain(|_, fold| fold.waiting.is_some() || fold.due > now);
            if share.folds.len() >= MAX_KINDS {
                share.left_out = share.left_out.saturating_add(failure.count);
                return;
            }
        }
        let fresh = || Fold { due: now, waiting: None, earlier: None, counted: Counted::default() };
        let fold = share.folds.entry(kind).or_insert_with(fresh);
        if fold.counted.includes(now, &failure, witness) {
            failure.count = failure.count.saturating_sub(1);
        }
        if failure.count == 0 {
            return;
        }
        let has_turned = |(old, old_witness): &mut (Failure, Witness)| {
            *old_witness == witness && is_refusal(old) != is_refusal(&failure)
        };
        if fold.earlier.is_none() {
            fold.earlier = fold.waiting.take_if(has_turned);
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

    /// Up to `limit` failures to diagnose now.
    pub fn take_due(&mut self, now: Instant, limit: usize) -> Vec<(Failure, Witness)> {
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
                ready.extend(fold.take());
            }
        }
        ready
    }

    /// Once in a window, forgets old kinds and gives the storms. `unreported` is what the kernel left out.
    pub fn sweep(&mut self, now: Instant, unreported: impl FnOnce() -> Vec<(Origin, u64)>) -> Vec<Storm> {
        if self.next_sweep.is_none_or(|sweep| sweep > now) {
            return Vec::new();
        }
        for (origin, count) in unreported() {
            if let Some(share) = self.shares.get_mut(&(origin, Class::Failure)) {
                share.left_out = share.left_out.saturating_add(count);
            }
        }
        let mut storms = Vec::new();
        for ((_, class), share) in &mut self.shares {
            let count = share.sweep(now);
            if count > 0 && *class != Class::Routine {
                storms.push(Storm { example: share.newest.clone(), count });
            }
        }
        self.shares.retain(|_, share| !share.folds.is_empty());
        self.next_sweep = (!self.shares.is_empty()).then_some(now + WINDOW);
        storms
    }
}

fn is_refusal(failure: &Failure) -> bool {
    failure.attempt.flow.protocol == Protocol::Tcp
        && (failure.attempt.ending == Ending::Refused || routine::found_no_socket(failure))
}

impl Fold {
    fn take(&mut self) -> impl Iterator<Item = (Failure, Witness)> + use<> {
        self.earlier.take().into_iter().chain(self.waiting.take())
    }
}

impl Share {
    /// Gives the number of failures that were left out.
    fn sweep(&mut self, now: Instant) -> u64 {
        let mut count = std::mem::take(&mut self.left_out);
        if count > 0 {
            self.stormy_until = now + CALM;
        }
        // In a storm the queue never empties, and its evidence is overwritten while it waits.
        if now < self.stormy_until {
            let overdue = self.folds.values_mut().filter(|fold| fold.due <= now);
            for (failure, _) in overdue.flat_map(Fold::take) {
                count = count.saturating_add(failure.count);
            }
        }
        self.folds.retain(|_, fold| fold.waiting.is_some() || now < fold.due + RETRIES);
        count
    }
}

#[cfg(test)]
mod tests;
