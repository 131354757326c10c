//! The line for the failures that were only counted, which makes each client's total whole.

use std::sync::Arc;

use tracer_diagnose::report::{Basis, Code, SCHEMA, Severity, Verdict};
use tracer_evidence::Timestamp;
use tracer_evidence::packet::Origin;
use tracer_evidence::question::Subject;

use super::fold::Storm;
use super::{Agent, DIAGNOSES};
use crate::event::{Event, Parties};

impl Agent {
    pub(super) async fn report_storm(self: Arc<Self>, Storm { example, count }: Storm) {
        let _turn = DIAGNOSES.acquire().await;
        let snapshot = self.gather(Subject::Failure(example.clone())).await;
        let report = tracer_diagnose::diagnose(&snapshot).ok();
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
