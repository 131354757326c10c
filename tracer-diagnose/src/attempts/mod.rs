//! The attempts that a verdict rests on: probes, real traffic, predictions and past failures.

mod lasting;
pub mod lookup;
pub mod opened;
pub mod past;
pub mod probe;
pub mod seen_lookups;
pub mod size;
pub mod traffic;

use tracer_evidence::net::Direction;

use crate::client::Client;
use crate::findings::{self, Case, sidecar};
use crate::inquiry::{Step, together};
use crate::journey::predict::Predictor;
use crate::journey::{Journey, Stop, hops};
use crate::report::{Attempt, Basis, Finding, Severity, Verdict};
use crate::words::printable;

/// An attempt with its findings.
#[derive(Clone)]
pub struct Judged {
    pub attempt: Attempt,
    pub findings: Vec<Finding>,
}

impl Judged {
    pub fn of(case: Case) -> Step<Self> {
        let Case { client, target, journey, .. } = case;
        let findings = findings::of(case)?;
        let server = journey.server.as_ref();
        let mut judged = Self {
            attempt: Attempt {
                service: target.service.map(|service| service.name.clone()),
                backend: server.map(|server| printable(&server.label)),
                backend_pod: server.and_then(|server| server.pod).map(|pod| pod.name.clone()),
                backend_node: server.map(|server| printable(&server.node)),
                backend_port: server.map(|server| server.address.port()),
                path: hops::hops(client, target, journey),
                ..Attempt::of(client, journey.symptom(), journey.basis)
            },
            findings,
        };
        findings::capacity::amend_path(&mut judged.attempt.path, &judged.findings);
        // Silence is no verdict on a datagram, nor is the end of what can be predicted.
        let is_lost =
            matches!(journey.stops[..], [Stop::Lost(Direction::Request)]) && journey.answer.is_none();
        if is_lost && case.silence_may_be_success() && !judged.has_cause() {
            judged.attempt.verdict = Verdict::Unknown;
        }
        if let Some(findings) = sidecar::behind_servers_proxy(case)? {
            judged.findings.splice(0..0, findings);
            judged.attempt.verdict = Verdict::Unknown;
        }
        // Policy that is enforced out of sight overrules what the readable rules predict.
        if judged.attempt.verdict == Verdict::Ok && judged.has_cause() {
            judged.attempt.verdict = Verdict::Timeout;
        }
        Ok(judged)
    }

    pub fn has_cause(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }
}

impl Attempt {
    pub(crate) fn of(client: &Client, verdict: Verdict, basis: Basis) -> Self {
        Self {
            src: printable(&client.label),
            src_pod: client.pod.map(|pod| pod.name.clone()),
            src_node: client.node.as_deref().map(printable),
            service: None,
            backend: None,
            backend_pod: None,
            backend_node: None,
            backend_port: None,
            verdict,
            basis,
            count: 1,
            path: Vec::new(),
            full_size: Vec::new(),
        }
    }
}

pub fn judge_all<'a>(predictor: Predictor<'_, 'a>, journeys: &[Journey<'a>]) -> Step<Vec<Judged>> {
    together(journeys.iter().map(|journey| Judged::of(Case::new(predictor, journey))))
}
