//! Takes failures in, queues the wanted ones, and starts the report of each batch that is due.

use tokio::sync::mpsc::Receiver;
use tokio::task::JoinSet;
use tokio::time::sleep_until;
use tracer_evidence::stall::Delay;
use tracer_observe::{Observer, Reported};

use super::budget::{Budget, cpu_time};
use super::observation::{Batch, Observation, is_plainly_routine};
use super::queue::FairQueue;
use super::report::Reporter;
use super::sites::RuleCapture;
use super::storm::Storms;
use crate::mute::Mute;
use crate::node::LocalNode;
use crate::prelude::*;
use crate::sources::{Meter, ProbeRegistry};

/// How many batches are reported at once.
const MAX_REPORTS: usize = 16;
/// A pass looks at all that waits, so failures that come close together share one.
const BETWEEN_PASSES: Duration = Duration::from_millis(40);
const WHILE_SPENT: Duration = Duration::from_millis(300);

pub struct Intake {
    pub node: Arc<LocalNode>,
    pub probes: Arc<ProbeRegistry>,
    pub meter: Arc<Meter>,
    pub mute: Arc<Mute>,
    pub reporter: Arc<Reporter>,
    pub storms: Arc<Storms>,
}

impl Intake {
    pub async fn run(
        self,
        mut own: Receiver<Reported>,
        mut alarms: Receiver<Failure>,
        mut handed_over: Receiver<Observation>,
    ) {
        let (mut queue, turns) = (FairQueue::default(), Arc::new(Semaphore::new(MAX_REPORTS)));
        let (rules, mut budget) =
            (Arc::new(RuleCapture::new(Arc::clone(&self.node))), Budget::new(cpu_time()));
        // One at a time, of the overdue failures. It gives back those that are only to be counted.
        let mut shortcut = JoinSet::<Batch>::new();
        let (mut due, mut next_pass) = (None, Instant::now());
        loop {
            let arrived = tokio::select! {
                biased;
                () = sleep_until(due.unwrap_or(next_pass).into()), if due.is_some() => None,
                Some(rest) = shortcut.join_next() => {
                    due = Some(next_pass);
                    for seen in rest.iter().flatten() {
                        queue.count(Instant::now(), seen, self.is_from_another_node(&seen.failure.attempt));
                    }
                    continue;
                }
                Some(failure) = alarms.recv() => Some(Observation { failure, proof: None, handed_over: None }),
                Some(seen) = handed_over.recv() => Some(seen),
                Some(Reported { failure, proof }) = own.recv() => {
                    rules.capture(&failure);
                    self.meter.note(&failure);
                    Some(Observation { failure, proof, handed_over: None })
                }
            };
            let now = Instant::now();
            if let Some(arrived) = arrived {
                if self.is_wanted(&arrived.failure) {
                    let is_member = self.is_from_another_node(&arrived.failure.attempt);
                    queue.add(now, arrived, is_member);
                    due = Some(next_pass);
                }
                if due.is_none_or(|due| due > now) {
                    continue;
                }
            }
            budget.charge(now, cpu_time());
            for batch in queue.take_due(now, turns.available_permits(), &mut budget) {
                let (reporter, turn) = (Arc::clone(&self.reporter), Arc::clone(&turns).try_acquire_owned());
                tokio::spawn(async move {
                    reporter.report(batch).await;
                    drop(turn);
                });
            }
            let is_spent = !budget.has_room(now);
            if is_spent && shortcut.is_empty() {
                let (reporter, overdue) = (Arc::clone(&self.reporter), queue.take_overdue(now));
                shortcut.spawn(async move { reporter.report_as_before(overdue).await });
            }
            let unreported = || {
                self.reporter.diagnoses.lock().expire(now);
                self.reporter.standing.lock().expire(now);
                self.reporter.dedup.lock().expire(now);
                self.node.observer().map(Observer::unreported).unwrap_or_default()
            };
            let storms = queue.sweep(now, unreported, |client| self.is_member(client));
            storms.into_iter().for_each(|storm| self.storms.add(storm));
            next_pass = now + if is_spent { WHILE_SPENT } else { BETWEEN_PASSES };
            due = queue.next_due().map(|due| due.max(next_pass));
        }
    }

    /// Whether it is news of an application's own traffic, and not muted outright.
    fn is_wanted(&self, failure: &Failure) -> bool {
        let is_routine = is_plainly_routine(failure);
        // An open connection fails with each of its segments, so a count of those is no count of connections.
        let counts_segments = failure.is_remainder
            && failure.drop.as_ref().is_some_and(|drop| matches!(drop.segment, Segment::Tcp { .. }));
        failure.count > 0
            && (is_routine || !counts_segments)
            && !self.node.host.is_own_query(failure.attempt.flow)
            && (is_routine || !self.mute.silences_unseen(failure))
            && (failure.attempt.ending.delay().is_some_and(Delay::is_a_measure)
                || !self.probes.contains(&failure.attempt))
    }

    fn is_from_another_node(&self, attempt: &Attempt) -> bool {
        matches!(attempt.origin, Origin::Remote { .. }) && self.is_member(attempt.flow.client.ip())
    }

    fn is_member(&self, client: IpAddr) -> bool {
        self.node.cluster.as_ref().is_some_and(|cluster| cluster.may_be_member(client))
    }
}
