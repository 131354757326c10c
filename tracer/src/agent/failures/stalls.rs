//! Brings the failures of open connections into the form in which the client dialled them.

use std::sync::Arc;

use tracer_diagnose::kernel::{self, Layer};
use tracer_evidence::net::Direction;
use tracer_evidence::packet::{ConntrackState, Ending, Event, Failure, Segment};
use tracer_evidence::stall::Stall;

use super::Agent;

const FIN: u8 = 0x01;

/// Whether it shows at the server's end or in a reply, where the flow is known only after NAT.
pub fn is_of_replies(failure: &Failure) -> bool {
    matches!(failure.attempt.ending, Ending::Stalled(stall) if stall.direction == Direction::Reply)
}

impl Agent {
    /// Other failures stay as they are.
    pub(super) async fn as_dialled(self: &Arc<Self>, mut failure: Failure) -> Failure {
        if self.is_untranslated_reply(&failure).await {
            failure.attempt.ending = Ending::Stalled(Stall::untranslated());
            failure.drop = None;
        }
        if is_of_replies(&failure) {
            let (flow, ending) = (failure.attempt.flow, failure.attempt.ending);
            if let Ok(attempt) = self.blocking(move |agent| agent.trace_back(flow, ending)).await {
                failure.attempt = attempt;
            }
        }
        failure
    }

    /// Whether no socket wanted a reply because it still bore the backend's address, though conntrack knows the flow.
    async fn is_untranslated_reply(self: &Arc<Self>, failure: &Failure) -> bool {
        let Some(sighting) = failure.drop.as_ref().filter(|sighting| {
            sighting.direction == Direction::Reply
                && matches!(sighting.segment, Segment::Tcp { flags } if flags & FIN == 0)
                && matches!(&sighting.event, Event::Dropped(drop) if kernel::layer(drop) == Layer::NoSocket)
        }) else {
            return false;
        };
        let flow = sighting.flow;
        let entry = self.blocking(move |agent| agent.conntrack(flow)).await.ok().flatten();
        entry.is_some_and(|entry| {
            entry.state == ConntrackState::Established
                && entry.original.client == flow.client
                && entry.original.server != flow.server
        })
    }
}
