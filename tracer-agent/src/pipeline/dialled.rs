//! Brings failures that were seen after NAT into the form in which the client dialled them.

use tracer_evidence::stall::Stall;

use super::observation::{Batch, layer};
use crate::node::LocalNode;
use crate::prelude::*;

const FIN: u8 = 0x01;

/// For the failures of open connections. Others stay as they are.
pub async fn as_dialled(node: &Arc<LocalNode>, mut batch: Batch) -> Batch {
    for seen in &mut batch {
        if is_untranslated_reply(node, &seen.failure).await {
            seen.failure.attempt.ending = Ending::Stalled(Stall::untranslated());
            seen.failure.drop = None;
        }
    }
    if !batch.iter().any(|seen| is_of_replies(&seen.failure)) {
        return batch;
    }
    let mut dialled = batch.clone();
    let trace_back = move |node: &LocalNode| {
        let flows: Vec<_> = dialled.iter().map(|seen| seen.failure.attempt.flow).collect();
        for (seen, record) in dialled.iter_mut().zip(node.observer()?.recorded(&flows)) {
            if is_of_replies(&seen.failure) {
                seen.failure = before_nat(node, seen.failure.clone(), record);
            }
        }
        Ok(dialled)
    };
    node.blocking(trace_back).await.unwrap_or(batch)
}

/// The failure in the form in which it came to this node. `record` is what this node has of it. It blocks.
pub fn before_nat(node: &LocalNode, seen: Failure, record: Option<Failure>) -> Failure {
    let Attempt { at, flow: forwarded, ending, .. } = seen.attempt;
    let attempt = match record {
        Some(own) if seen.is_of_handshake() => Attempt { ending, ..own.attempt },
        // Another node's clock may date the end before the beginning, and the good handshake would then be the last word.
        Some(Failure { attempt: own, .. }) => {
            Attempt { at: at.max(shift(own.at, SignedDuration::from_micros(1))), ending, ..own }
        }
        // Ordinary datagrams leave no record, so here the address has to do.
        None => {
            let flow = node.conntrack(forwarded).ok().flatten().map_or(forwarded, |entry| entry.original);
            let netns = node.netns_at(flow.client.ip(), at);
            let origin = netns.map_or(Origin::Remote { interface: String::new() }, Origin::Local);
            Attempt::new(at, origin, flow, ending)
        }
    };
    Failure { attempt, forwarded, ..seen }
}

/// Whether it shows at the server's end or in a reply, where the flow is known only after NAT.
fn is_of_replies(failure: &Failure) -> bool {
    let Flow { client, server, .. } = failure.attempt.flow;
    let stays_in_one_namespace = client.ip().is_loopback() || client.ip() == server.ip();
    matches!(failure.attempt.ending, Ending::Stalled(stall) if stall.direction == Direction::Reply)
        && !stays_in_one_namespace
}

/// Whether no socket wanted a reply because it still bore the backend's address, though conntrack knows the flow.
async fn is_untranslated_reply(node: &Arc<LocalNode>, failure: &Failure) -> bool {
    let Some(sighting) = failure.drop.as_ref().filter(|sighting| {
        sighting.direction == Direction::Reply
            && matches!(sighting.segment, Segment::Tcp { flags } if flags & FIN == 0)
            && layer(failure) == Some(Layer::NoSocket)
    }) else {
        return false;
    };
    let flow = sighting.flow;
    let entry = node.blocking(move |node| node.conntrack(flow)).await.ok().flatten();
    entry.is_some_and(|entry| {
        entry.state == ConntrackState::Established
            && entry.original.client == flow.client
            && entry.original.server != flow.server
    })
}
