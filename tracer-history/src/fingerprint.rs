//! When two failures are the same, and when they have the same cause.

use std::hash::{DefaultHasher, Hash, Hasher};

use tracer_findings::general::failure_storm;

use super::frame::Detail;
use crate::prelude::*;

/// The same for failures that one record, with one snapshot, can stand for.
pub fn kind(event: &Event) -> u64 {
    let mut hasher = DefaultHasher::new();
    if event.is(failure_storm::CODE) {
        // Its flow and evidence are those of ever new examples.
        (&event.src, &event.code, event.severity).hash(&mut hasher);
        return hasher.finish();
    }
    (&event.src, &event.dst, event.flow.server, &event.parties.backend_pod).hash(&mut hasher);
    (event.verdict.to_string(), &event.node, event.fault()).hash(&mut hasher);
    hasher.finish()
}

/// The same on every node, whoever the client was and whichever replica of a workload it met.
pub fn cause(detail: &Detail) -> String {
    let Detail { event, ends } = detail;
    let workload = ends.behind.iter().find(|party| matches!(party, Src::Workload { .. }));
    let replica = event.parties.backend_pod.as_ref().map(ToString::to_string);
    let parts = event.key.iter().map(|part| match workload {
        _ if *part == event.src => "the client".to_owned(),
        Some(workload) if Some(part) == replica.as_ref() => workload.to_string(),
        _ => part.clone(),
    });
    [event.code.clone()].into_iter().chain(parts).chain(event.quote.clone()).join(" ")
}
