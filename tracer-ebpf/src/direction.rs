//! Tells the client from the server.

use tracer_common::packet::{Flow, segment};

use crate::work::Work;
use crate::{handshakes, watch};

/// Where Linux's default range of client ports begins.
pub const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// Turns the sighting's flow so that it runs from client to server, and sets the flow as first seen.
/// `toward` is the slot that the packet is heading for, as far as that is known.
#[inline(never)]
pub fn orient(work: &mut Work, toward: u32) {
    let reply = match work.kind() {
        segment::SYN => false,
        segment::SYN_ACK => true,
        _ if work.is_tracked() => work.is_reply(),
        _ => guess_reply(work, toward),
    };
    set(work, reply);
}

#[inline(always)]
pub fn set(work: &mut Work, reply: bool) {
    let tracked = work.is_tracked();
    let sighting = &mut work.event.sighting;
    sighting.reply = reply.into();
    if reply {
        sighting.flow = sighting.flow.reversed();
    }
    work.event.first = if tracked { sighting.conntrack.original } else { sighting.flow };
}

#[inline(always)]
fn guess_reply(work: &Work, toward: u32) -> bool {
    let flow = &work.event.sighting.flow;
    if is_known(flow, work.source) {
        return false;
    }
    if is_known(&flow.reversed(), toward) {
        return true;
    }
    let from_client_port = flow.client_port >= FIRST_EPHEMERAL_PORT;
    let to_client_port = flow.server_port >= FIRST_EPHEMERAL_PORT;
    match work.kind() {
        segment::EMPTY_DATAGRAM => false,
        segment::ICMP | segment::ICMP_TOO_BIG => to_client_port || !from_client_port,
        _ => to_client_port && !from_client_port,
    }
}

#[inline(never)]
fn is_known(flow: &Flow, slot: u32) -> bool {
    handshakes::find(flow, slot).is_some() || watch::covers(flow, 0)
}
