//! Remembers a kind's newest failures, so that none is counted twice.

use std::time::Duration;

use tokio::time::Instant;
use tracer_evidence::Timestamp;
use tracer_evidence::net::{Flow, Protocol};
use tracer_evidence::packet::{Ending, Failure};

use super::Witness;

const MAX_REPORTS: usize = 16;
/// Retries of one connection come for about this long.
pub const RETRIES: Duration = Duration::from_secs(20);
/// A datagram's drop and its ICMP error come within this time.
const ECHO: Duration = Duration::from_millis(500);

struct Report {
    flow: Flow,
    witness: Witness,
    /// By the witness's clock.
    happened: Timestamp,
    came: Instant,
}

/// Newest first.
#[derive(Default)]
pub struct Counted(Vec<Report>);

impl Counted {
    /// Whether one of the failures that this report stands for has been counted. Takes note of the report.
    pub fn includes(&mut self, now: Instant, failure: &Failure, witness: Witness) -> bool {
        let (flow, ending) = (failure.attempt.flow, failure.attempt.ending);
        // A hairpin that worked is told of once. Connections that got no port all have the same flow.
        if ending == Ending::Accepted || flow.client.port() == 0 {
            return false;
        }
        let is_tcp = flow.protocol == Protocol::Tcp;
        self.0.retain(|report| now - report.came < if is_tcp { RETRIES } else { ECHO });
        let happened = failure.drop.as_ref().map_or(failure.attempt.at, |drop| drop.at);
        let of_flow = || self.0.iter().filter(|report| report.flow == flow);
        // The kernel sends a report again to carry the count of the like failures that followed it.
        if of_flow().any(|report| (report.witness, report.happened) == (witness, happened)) {
            return false;
        }
        // A kernel counts each datagram and each refusal once, but an open connection fails with each segment.
        let may_recur = is_tcp && ending != Ending::Refused;
        let is_counted = of_flow().any(|report| may_recur || report.witness != witness);
        self.0.insert(0, Report { flow, witness, happened, came: now });
        self.0.truncate(MAX_REPORTS);
        is_counted
    }
}
