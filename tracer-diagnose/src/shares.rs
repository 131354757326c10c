//! How the failures of an `intermittent` call are spread over its backends.

use serde::Serialize;
use tracer_evidence::Timestamp;
use tracer_evidence::change::{Change, EndpointState, Object, What};
use tracer_evidence::cluster::Name;
use tracer_evidence::history::shift;
use tracer_evidence::request::ListChanges;

use crate::attempts::traffic::WINDOW;
use crate::inquiry::{Inquiry, Step};
use crate::report::{Basis, Report, Verdict};

/// A backend that got ready within this many minutes is called new.
const NEW_FOR_MINUTES: i32 = 60;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BackendShare {
    /// `None` for the attempts that reached no backend.
    pub backend: Option<String>,
    pub pod: Option<Name>,
    pub node: Option<String>,
    pub attempts: usize,
    pub failures: usize,
    /// From 0 to 1.
    pub failure_share: f64,
    /// Set if it became a ready endpoint within the last hour.
    pub ready_since: Option<Timestamp>,
}

/// The worst first. Empty for any other verdict.
pub fn of(inquiry: &Inquiry, report: &Report) -> Step<Vec<BackendShare>> {
    if report.verdict != Verdict::Intermittent {
        return Ok(Vec::new());
    }
    let service = report.attempts.iter().find_map(|attempt| attempt.service.clone());
    let since = shift(report.time, -WINDOW * NEW_FOR_MINUTES);
    let request = ListChanges { objects: Vec::from_iter(service.map(Object::Service)), since };
    // A snapshot from before there were shares lacks this answer, and keeps the report that it had.
    let Ok(changes) = inquiry.ask_why(&inquiry.question.node, request)? else { return Ok(Vec::new()) };
    let mut shares: Vec<BackendShare> = Vec::new();
    let judged =
        report.attempts.iter().filter(|it| it.basis != Basis::Predicted && it.verdict != Verdict::Unknown);
    for attempt in judged {
        let index = shares.iter().position(|share| share.backend == attempt.backend).unwrap_or_else(|| {
            shares.push(BackendShare {
                backend: attempt.backend.clone(),
                pod: attempt.backend_pod.clone(),
                node: attempt.backend_node.clone(),
                attempts: 0,
                failures: 0,
                failure_share: 0.0,
                ready_since: attempt.backend_pod.as_ref().and_then(|pod| ready_since(changes, pod)),
            });
            shares.len() - 1
        });
        let share = &mut shares[index];
        share.attempts += attempt.count;
        share.failures += if attempt.verdict.is_failure() { attempt.count } else { 0 };
        share.failure_share = share.failures as f64 / share.attempts.max(1) as f64;
    }
    shares
        .sort_by(|a, b| b.failure_share.total_cmp(&a.failure_share).then_with(|| a.backend.cmp(&b.backend)));
    Ok(shares)
}

fn ready_since(changes: &[Change], name: &Name) -> Option<Timestamp> {
    let is_it = |change: &&Change| matches!(&change.what, What::Endpoint { pod: Some(pod), state: EndpointState::Ready, .. } if pod == name);
    changes.iter().rfind(is_it).map(|change| change.at)
}
