//! The line for the failures that were only counted, which makes each client's total whole.

use tracer_findings::general::failure_storm;

use super::dedup::Deduplicator;
use super::handover::Handover;
use super::publisher::Publisher;
use super::queue::Storm;
use super::standing::STANDS_FOR;
use super::workloads::with_workloads;
use crate::gather::Gatherer;
use crate::losses::Loss;
use crate::node::LocalNode;
use crate::prelude::*;

/// Apart from those of single failures, so that a storm delays no other pod's.
pub const MAX_DIAGNOSES: usize = 4;
/// Each takes a diagnosis, just when the agent can least afford one.
pub const LINES: Rate = Rate { interval: Duration::from_millis(200), burst: 40 };

/// An origin, or one client beyond it.
type StormKey = (Origin, Option<IpAddr>, Severity);

pub struct Storms {
    pub node: Arc<LocalNode>,
    pub gatherer: Arc<Gatherer>,
    pub handover: Arc<Handover>,
    pub dedup: Arc<Mutex<Deduplicator>>,
    pub publisher: Arc<Publisher>,
    /// The counts that wait for their line, each with its newest example.
    pub waiting: Mutex<HashMap<StormKey, (u64, Attempt)>>,
    pub turns: Semaphore,
    pub pace: Mutex<TokenBucket>,
    /// Each storm's last line that had a diagnosis.
    pub last: Mutex<HashMap<StormKey, (Instant, Event)>>,
}

impl Storms {
    /// The failed handshakes of another node's pod are counted there.
    pub fn add(self: &Arc<Self>, storm: Storm) {
        let storms = Arc::clone(self);
        tokio::spawn(async move {
            let Storm { example, member, severity, handshakes, others } = storm;
            let node = match member {
                Some(client) => storms.handover.node_of(client).await,
                None => None,
            };
            let is_counted =
                matches!(&node, Some(node) if handshakes > 0 && storms.handover.is_watching(node).await);
            let count = others.saturating_add(if is_counted { 0 } else { handshakes });
            let count = match severity {
                Severity::Error => storms.dedup.lock().without_early(&example.origin, None, count),
                _ => count,
            };
            let key = (
                example.origin.clone(),
                node.and(member).filter(|it| *it == example.flow.client.ip()),
                severity,
            );
            if count > 0
                && !storms.report_as_before(&key, count, &example)
                && storms.join(&key, count, example)
            {
                storms.report(&key).await;
            }
        });
    }

    /// When several pods are in a storm, an earlier line says whose it is. Whether there was one.
    fn report_as_before(&self, key: &StormKey, count: u64, example: &Attempt) -> bool {
        let last = self.last.lock();
        let Some((at, last)) = last.get(key).filter(|_| last.len() > MAX_DIAGNOSES) else { return false };
        let is_same_client =
            last.flow.client.ip() == example.flow.client.ip() && !self.node.has_new_client(last);
        let stands = is_same_client && at.elapsed() < STANDS_FOR;
        if stands {
            let event = Event {
                time: Timestamp::now(),
                flow: example.flow,
                count,
                evidence: Vec::new(),
                ..last.clone()
            };
            self.publish(event, example.clone(), None);
        }
        stands
    }

    fn publish(&self, event: Event, example: Attempt, snapshot: Option<&Snapshot>) {
        Loss::Undiagnosed.add(event.count);
        self.publisher.history.note_undiagnosed();
        self.publisher.publish(event, example, snapshot);
    }

    /// A storm has one line in the making at a time, and later counts join it. Whether this count began it.
    fn join(&self, key: &StormKey, count: u64, example: Attempt) -> bool {
        let mut waiting = self.waiting.lock();
        let earlier = waiting.get(key).map(|(earlier, _)| *earlier);
        waiting.insert(key.clone(), (count.saturating_add(earlier.unwrap_or(0)), example));
        earlier.is_none()
    }

    async fn report(&self, key: &StormKey) {
        let wait = {
            let (mut pace, now) = (self.pace.lock(), Instant::now());
            let wait = pace.time_to_token(now);
            pace.take(now, 1);
            wait
        };
        sleep(wait).await;
        let _turn = self.turns.acquire().await;
        let Some((_, example)) = self.waiting.lock().get(key).cloned() else { return };
        let snapshot = self.gatherer.gather(Subject::Failure(example.clone())).await;
        let count = self.waiting.lock().remove(key).map_or(0, |(count, _)| count);
        let has_one_client = key.1.is_some() || matches!(example.origin, Origin::Local(_));
        let report = tracer_diagnose::diagnose(&snapshot).ok();
        // A pod whose failures are muted is muted however many they are. An uplink stands for many clients.
        let failure = Failure::of(example.clone(), count);
        let diagnosed = report.clone().and_then(|report| Event::of(report, &failure, &self.node.name));
        if let Some(event) = diagnosed.filter(|_| has_one_client)
            && self.publisher.mutes(&with_workloads(event, &snapshot), &example)
        {
            return;
        }

        let mut parties = Parties::default();
        let src = match (&example.origin, &report) {
            // Any number of clients share an uplink, and the example's may be none of these.
            (Origin::Remote { interface }, _) if !has_one_client => match interface.as_str() {
                "" => "elsewhere".to_owned(),
                interface => format!("beyond {interface}"),
            },
            (_, None) => example.flow.client.ip().to_string(),
            (_, Some(report)) => {
                let attempt = report.attempts.first();
                parties.src_node = attempt.and_then(|attempt| attempt.src_node.clone());
                parties.src_pod = attempt.and_then(|attempt| attempt.src_pod.clone());
                report.src.clone()
            }
        };
        let line =
            Event::new(failure_storm::of(report.as_ref()), Timestamp::now(), &self.node.name, example.flow);
        let event = Event { src, dst: "various".to_owned(), count, parties, severity: key.2, ..line };
        let (event, mut last) = (with_workloads(event, &snapshot), self.last.lock());
        last.retain(|_, (at, _)| at.elapsed() < STANDS_FOR);
        last.insert(key.clone(), (Instant::now(), event.clone()));
        self.publish(event, example, Some(&snapshot));
    }
}
