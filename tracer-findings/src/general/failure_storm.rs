use crate::prelude::*;

finding! {
    code: "failure-storm",
    cause: "In `tail`: a client, or a whole node, failed in more ways than are diagnosed, so the rest were counted.",
    names: "The client, and how many of its failures were only counted.",
    fix: "Look for a scan, a flood or an outage, and ask `tracer explain` about one destination.",
    fixtures: &[Fires("failure-storm"), Silent("port-closed")],
}

/// `example` is the report on one failure of that time.
pub fn of(example: Option<&Report>) -> Finding {
    let example = example.and_then(|Report { src, dst, findings, .. }| {
        Some(format!("Another of that time, from {src} to {dst}: {}.", findings.first()?.title))
    });
    let title = "too many kinds of failure came at once, so these were counted and not diagnosed";
    Finding::error(key![CODE], Basis::Observed, title).because_all(Cluster, example).fix(
        "look for a scan, a flood or an outage in the lines beside this one; `tracer explain` still answers",
    )
}
