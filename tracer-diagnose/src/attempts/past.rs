//! Replays the failures that are on record, each by the cluster as it was.

use tracer_evidence::Timestamp;
use tracer_evidence::question::Subject;
use tracer_evidence::request::ListFailures;

use super::{Judged, traffic};
use crate::inquiry::{Step, together};
use crate::journey::predict::Predictor;

/// Earliest first.
pub fn since(predictor: Predictor, since: Timestamp) -> Step<Vec<Judged>> {
    let Predictor { inquiry, client, target } = predictor;
    let is_anyone = client.node.is_none() && client.addresses.is_empty();
    let request = ListFailures {
        client: (!is_anyone).then(|| client.label.clone()),
        protocol: target.protocol,
        server: target.address,
        since,
    };
    let lists =
        together(traffic::entry_nodes(predictor)?.iter().map(|node| inquiry.ask(node, request.clone())))?;
    // Only failures are replayed, so a snapshot cannot nest replays.
    let mut snapshots: Vec<_> = lists.into_iter().flatten().flatten().collect();
    snapshots.retain(|snapshot| matches!(snapshot.question.subject, Subject::Failure(_)));
    snapshots.sort_by_key(|snapshot| snapshot.question.at);
    let mut judged = Vec::new();
    for report in snapshots.into_iter().filter_map(|snapshot| crate::diagnose(snapshot).ok()) {
        let Some(attempt) = report.attempts.into_iter().next() else { continue };
        if attempt.verdict.is_failure() && (!is_anyone || attempt.src_node.is_none()) {
            report.blind_spots.into_iter().for_each(|spot| inquiry.blind_spot(spot));
            judged.push(Judged { attempt, findings: report.findings });
        }
    }
    Ok(judged)
}
