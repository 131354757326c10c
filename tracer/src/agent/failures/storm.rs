//! The line for the failures that were only counted, which makes each client's total whole.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tracer_diagnose::report::{Basis, Code, SCHEMA, Severity, Verdict};
use tracer_evidence::Timestamp;
use tracer_evidence::packet::{Attempt, Failure, Origin};
use tracer_evidence::question::Subject;

use super::fold::Storm;
use crate::agent::outlets::Loss;
use crate::agent::{Agent, lock};
use crate::event::{Event, Parties};

/// Apart from those of single failures, so that a storm delays no other pod's.
static DIAGNOSES: Semaphore = Semaphore::const_new(4);

impl Agent {
    /// An origin has one line in the making at a time, and later counts join it.
    pub(super) fn note_storm(self: &Arc<Self>, Storm { example, count }: Storm) {
        let mut waiting = lock(&self.failures.storms);
        if !waiting.contains_key(&example.origin) {
            tokio::spawn(Arc::clone(self).report_storm(example.clone()));
        }
        let total = waiting.entry(example.origin).or_default();
        *total = total.saturating_add(count);
    }

    async fn report_storm(self: Arc<Self>, example: Attempt) {
        let _turn = DIAGNOSES.acquire().await;
        let snapshot = self.gather(Subject::Failure(example.clone())).await;
        let count = lock(&self.failures.storms).remove(&example.origin).unwrap_or_default();
        let report = tracer_diagnose::diagnose(&snapshot).ok();
        // A pod whose failures are muted is muted however many they are. An uplink stands for many clients.
        let failure = Failure { attempt: example.clone(), count, drop: None };
        let diagnosed = report.clone().and_then(|report| Event::of(report, &failure, &self.node));
        if let (Origin::Local(_), Some(event)) = (&example.origin, diagnosed)
            && self.failures.mutes(&event.with_workloads(&snapshot), &example)
        {
            return;
        }
        Loss::Undiagnosed.add(count);
        self.history.note_undiagnosed();
        let evidence = report.iter().filter_map(|report| {
            let (src, dst, title) = (&report.src, &report.dst, &report.findings.first()?.title);
            Some(format!("Another of that time, from {src} to {dst}: {title}."))
        });
        let mut parties = Parties::default();
        let src = match (&example.origin, &report) {
            // Any number of clients share an uplink, and the example's may be none of these.
            (Origin::Remote { interface }, _) if interface.is_empty() => "elsewhere".to_owned(),
            (Origin::Remote { interface }, _) => format!("beyond {interface}"),
            (Origin::Local(_), None) => example.flow.client.ip().to_string(),
            (Origin::Local(_), Some(report)) => {
                parties.src_node = Some(self.node.clone());
                parties.src_pod = report.attempts.first().and_then(|attempt| attempt.src_pod.clone());
                report.src.clone()
            }
        };
        let event = Event {
            schema: SCHEMA,
            time: Timestamp::now(),
            node: self.node.clone(),
            src,
            dst: "various".to_owned(),
            verdict: Verdict::Unknown,
            code: Code::FailureStorm.to_string(),
            severity: Severity::Error,
            basis: Basis::Observed,
            title: "too many kinds of failure came at once, so these were counted and not diagnosed"
                .to_owned(),
            evidence: evidence.collect(),
            fix: "look for a scan or a flood in the lines beside this one; `tracer explain` still answers"
                .to_owned(),
            count,
            flow: example.flow,
            parties,
        };
        self.failures.publish(event, example, &snapshot);
    }
}
