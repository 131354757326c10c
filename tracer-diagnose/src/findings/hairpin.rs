//! A pod that fails to reach its own Service makes people suspect hairpin mode.

use tracer_evidence::net::Direction;

use super::{Case, service_selector};
use crate::report::{Code, Finding, Severity};

/// Says so when the cause lies elsewhere.
pub fn note(case: Case, causes: &[Finding]) -> Option<Finding> {
    let (service, pod) = (case.target.service?, case.client.pod?);
    let leg = case.journey.legs.first()?;
    let is_settled =
        causes.iter().any(|cause| !matches!(cause.code, Code::CauseUnknown | Code::PacketDropped));
    if !service_selector::selects(service, pod) || !is_settled {
        return None;
    }
    let why = if !case.journey.is_translated() {
        "The packet stops before any backend is chosen, so it never has to turn round."
    } else if !case.journey.is_hairpin() {
        "The Service chose another pod."
    } else if leg.left.is_some() || leg.going(Direction::Reply).next().is_some() {
        "The packet turned round and came back into the pod, as it should."
    } else {
        "The packet is stopped before it gets to the turn."
    };
    let title = format!("{} calls its own Service, but hairpin is not the problem", pod.name);
    let finding = Finding::error(Code::HairpinNotTheCause, case.read(), title).severity(Severity::Note);
    Some(finding.on(&leg.node).because(why).fix("leave hairpin mode as it is"))
}
