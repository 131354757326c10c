//! Takes a batch of failures to its lines: whose they are, which of them are alike, and why those failed.

use tracer_evidence::signature::Kind;

use super::abandoned::Abandonments;
use super::dedup::Deduplicator;
use super::diagnoses::{Conditions, Diagnosis, DiagnosisCache, DiagnosisCell};
use super::dialled::as_dialled;
use super::handover::Handover;
use super::lines::{Line, Lines};
use super::observation::{Batch, Observation};
use super::publisher::Publisher;
use super::queue::Storm;
use super::routine::without_routine;
use super::sites::{NodeSite, has_no_site, with_own_sites, with_sites};
use super::standing::StandingDiagnoses;
use super::storm::Storms;
use super::workloads::with_workloads;
use crate::gather::Gatherer;
use crate::node::LocalNode;
use crate::prelude::*;

/// The failures of a batch that would need more are only counted.
const MAX_DIAGNOSES: usize = 8;

pub struct Reporter {
    pub node: Arc<LocalNode>,
    pub gatherer: Arc<Gatherer>,
    pub handover: Arc<Handover>,
    pub abandonments: Arc<Abandonments>,
    pub diagnoses: Mutex<DiagnosisCache>,
    pub standing: Mutex<StandingDiagnoses>,
    pub dedup: Arc<Mutex<Deduplicator>>,
    pub storms: Arc<Storms>,
    pub lines: Arc<Lines>,
    pub publisher: Arc<Publisher>,
}

impl Reporter {
    pub async fn report(&self, mut batch: Batch) {
        if batch[0].handed_over.is_none() {
            batch = self.abandonments.sift(batch).await;
            if batch.is_empty() {
                return;
            }
            batch = without_routine(&self.node, &self.publisher, as_dialled(&self.node, batch).await).await;
            // The client's node may ask about it.
            batch.last().into_iter().for_each(|newest| self.recall(newest));
        }
        if !batch.is_empty() {
            batch = self.handover.hand_over(batch).await;
        }
        batch.retain(|seen| !self.dedup.lock().is_settled(Instant::now(), seen));
        if batch.is_empty() {
            return;
        }
        let (mut lines, mut made) = (Vec::new(), 0);
        // The newest has most of its evidence left.
        for (seen, site) in with_sites(&self.node, &self.gatherer, batch).await.into_iter().rev() {
            let attempt = &seen.failure.attempt;
            let is_open = attempt.flow.protocol == Protocol::Tcp && !seen.failure.is_of_handshake();
            let is_certain = matches!(site.site, Site::Dropped(_)) && !is_open;
            let conditions = self.conditions(&seen, site.clone());
            let cell =
                self.diagnoses.lock().cell(Instant::now(), seen.path(), conditions.clone(), attempt.at);
            let is_new = cell.get().is_none();
            made += usize::from(is_new);
            let is_affordable = !is_new || made <= MAX_DIAGNOSES;
            let diagnosis =
                if is_affordable { self.shared_diagnosis(&cell, &seen, &site).await } else { None };
            let Some(diagnosis) = &diagnosis else {
                // A drop whose evidence is gone by now still happened.
                if (is_certain || !is_affordable) && !seen.is_early_notice() {
                    let severity = seen.severity_undiagnosed();
                    let others = self.dedup.lock().add(Instant::now(), &seen, severity);
                    self.storms.add(Storm {
                        example: attempt.clone(),
                        member: None,
                        severity,
                        handshakes: 0,
                        others,
                    });
                }
                continue;
            };
            if is_new && !is_open && !diagnosis.strays_from(&site) {
                self.standing.lock().add(Instant::now(), &seen, conditions, &diagnosis.event);
            }
            lines.push(self.count(&seen, Arc::clone(diagnosis)));
        }
        self.lines.add(lines.into_iter().rev());
    }

    /// For batches that get no turn. Gives back the failures for which no diagnosis stands.
    pub async fn report_as_before(&self, all: Batch) -> Batch {
        let may_stand = |it: &Observation| !has_no_site(&it.failure) && self.standing.lock().has_call_of(it);
        let (mut plain, mut rest): (Batch, Batch) = all.into_iter().partition(may_stand);
        plain.retain(|seen| !self.dedup.lock().is_settled(Instant::now(), seen));
        // All at once, which spares each a search of the kernel's table and a change of threads.
        let sited = self.node.blocking(move |node| {
            let (own, told): (Batch, Batch) = plain.into_iter().partition(|it| it.handed_over.is_none());
            Ok([own, told]
                .into_iter()
                .filter(|it| !it.is_empty())
                .flat_map(|it| with_own_sites(node, it))
                .collect_vec())
        });
        let mut lines = Vec::new();
        for (seen, site) in sited.await.unwrap_or_default() {
            let conditions = self.conditions(&seen, site);
            let standing = self.standing.lock().get(Instant::now(), &seen, &conditions);
            let Some(diagnosis) = standing.filter(|it| !self.node.has_new_client(&it.event)) else {
                rest.push(seen);
                continue;
            };
            lines.push(self.count(&seen, diagnosis));
        }
        self.lines.add(lines);
        // Another node's word of the same connection may still get a turn.
        for seen in rest.iter_mut().filter(|seen| !seen.is_early_notice()) {
            seen.failure.count = self.dedup.lock().add(Instant::now(), seen, seen.severity_undiagnosed());
        }
        rest
    }

    fn count(&self, seen: &Observation, diagnosis: Arc<Diagnosis>) -> Line {
        let count = self.dedup.lock().add(Instant::now(), seen, diagnosis.event.severity);
        Line { diagnosis, attempt: with_failing_end(&seen.failure.attempt), count }
    }

    /// The cell's, which this failure fills unless its diagnosis is of another site.
    async fn shared_diagnosis(
        &self,
        cell: &DiagnosisCell,
        seen: &Observation,
        site: &NodeSite,
    ) -> Option<Arc<Diagnosis>> {
        let shared = cell.get_or_try_init(async || match self.diagnose(seen).await {
            Some(own) if own.strays_from(site) => Err(own),
            like => Ok(like),
        });
        shared.await.map_or_else(Some, Option::clone)
    }

    fn conditions(&self, seen: &Observation, site: NodeSite) -> Conditions {
        let (at, server) = (seen.failure.attempt.at, seen.failure.attempt.destination());
        let cluster = self.node.cluster.as_ref();
        let service = cluster.and_then(|it| it.service_generation(server.ip(), server.port(), at));
        Conditions { site, ending_kind: seen.ending_kind(), service }
    }

    /// A pod's newer failures push this one's evidence out while it waits its turn.
    fn recall(&self, seen: &Observation) {
        if let (Ok(observer), Some(proof)) = (self.node.observer(), &seen.proof) {
            observer.recall(proof);
        }
    }

    async fn diagnose(&self, seen @ Observation { failure, .. }: &Observation) -> Option<Arc<Diagnosis>> {
        self.recall(seen);
        let mut attempt = with_failing_end(&failure.attempt);
        // Loopback calls `skb_orphan`, so the kernel learns the sender only from the refusal.
        if attempt.sender.is_none() && attempt.origin == Origin::Local(self.node.host.node()) {
            let flow = attempt.flow;
            let sender = self.node.blocking(move |node| Ok(node.observer()?.trace(flow).sender));
            attempt.sender = sender.await.ok().flatten();
        }
        let snapshot = self.gatherer.gather(Subject::Failure(attempt.clone())).await;
        let mut event = Event::of(tracer_diagnose::diagnose(&snapshot).ok()?, failure, &self.node.name)?;
        // A pod that is starting fails its probes, and the kubelet reports those itself.
        if is_kubelets_probe(&attempt, &event, &self.node.name) {
            event.severity = Severity::Note;
        }
        Some(Arc::new(Diagnosis { event: with_workloads(event, &snapshot), snapshot: Some(snapshot).into() }))
    }
}

/// A handshake that was dropped has failed, even if a later try got through.
fn with_failing_end(attempt: &Attempt) -> Attempt {
    let ending = if attempt.ending == Ending::Accepted { Ending::Unanswered } else { attempt.ending };
    Attempt { ending, ..attempt.clone() }
}

fn is_kubelets_probe(attempt: &Attempt, event: &Event, node: &str) -> bool {
    let distributions = || tracer_plugins::signatures().iter().filter(|it| it.kind == Kind::Distribution);
    let is_kubelet = |name: &str| name == "kubelet" || distributions().any(|it| it.process(name).is_some());
    attempt.sender.as_ref().is_some_and(|sender| is_kubelet(&sender.command))
        && event.parties.service.is_none()
        && (attempt.flow.server.ip().is_loopback() || event.parties.backend_node.as_deref() == Some(node))
}
