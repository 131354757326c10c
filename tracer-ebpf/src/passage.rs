//! A packet enters or leaves the node by a pod's interface or an uplink.

use aya_ebpf::programs::TcContext;
use tracer_common::limits::{NODE_SLOT, WIDE_SLOTS};
use tracer_common::packet::{TCP, place, segment};
use tracer_common::tables::{Handshake, ending};

use crate::handshakes::{self, MOMENT_NANOS};
use crate::kernel::{self, Skb, address_of};
use crate::work::Work;
use crate::{
    conntrack, direction, edges, fast_path, maps, node, notes, parse, report, storm, tunnels, watch,
};

pub struct Packet {
    pub skb: Skb,
    pub ifindex: u32,
    /// The address of its IP header, and of the end of its linear part.
    pub header: u64,
    end: u64,
}

impl Packet {
    #[inline(always)]
    pub fn of_classifier(context: &TcContext) -> Self {
        let skb = Skb::of_classifier(context);
        let header = skb.network_header();
        // SAFETY: the context is a valid `__sk_buff`.
        let ifindex = unsafe { kernel::volatile(&(*context.skb.skb).ifindex) };
        Self { skb, ifindex, header, end: address_of(context.data_end() as *const u8) }
    }

    #[inline(always)]
    pub fn at(skb: Skb, ifindex: u32, header: u64) -> Self {
        Self { skb, ifindex, header, end: skb.tail() }
    }
}

#[inline(always)]
pub fn observe(work: &mut Work, Packet { skb, ifindex, header, end }: Packet, place: u16) {
    let Some(interface) = maps::interface(ifindex) else { return };
    let may_be_tunnels = interface.slot < WIDE_SLOTS && (place == place::ENTERED || skb.in_ifindex() == 0);
    let header =
        if may_be_tunnels { tunnels::look_inside(&mut work.event.sighting, header, end) } else { header };
    if !parse::packet(&mut work.event.sighting, header, end) || work.kind() == segment::OTHER_TCP {
        return;
    }
    let sighting = &mut work.event.sighting;
    sighting.at = kernel::now();
    sighting.place = place;
    sighting.ifindex = ifindex;
    sighting.netns = node::netns_of(skb.device());
    if sighting.netns == 0 {
        return;
    }

    if place == place::ENTERED {
        work.source = interface.slot;
        work.source_ifindex = ifindex;
        direction::orient(work, NODE_SLOT);
        watch::report(work);
        // The tunnel device sees it again, unwrapped.
        if work.is_wrapped() {
            return;
        }
        if work.is_reply() {
            answer_entered(work);
        } else if work.opens_flow() {
            request_entered(work);
        }
    } else {
        if !work.is_wrapped() {
            conntrack::attach(&mut work.event.sighting, skb.conntrack());
        }
        notes::find_source(work, skb, NODE_SLOT);
        direction::orient(work, interface.slot);
        watch::report(work);
        if work.is_wrapped() {
            return;
        }
        if work.is_reply() {
            answer_left(work, interface.slot);
        } else if work.opens_flow() {
            request_left(work);
        }
    }
}

#[inline(never)]
fn request_entered(work: &mut Work) {
    let sighting = &work.event.sighting;
    if work.kind() == segment::EMPTY_DATAGRAM {
        fast_path::expect_reply(sighting.flow.client_port, sighting.at);
    } else if let Some(entry) = handshakes::continued(work) {
        entry.entry_ifindex = sighting.ifindex;
        if entry.ending == ending::PENDING && sighting.at.wrapping_sub(entry.started) > MOMENT_NANOS {
            report::attempt(work, entry, ending::UNANSWERED);
        }
        return;
    }
    if let Some(entry) = handshakes::begin(work, work.source) {
        entry.entry_ifindex = sighting.ifindex;
    }
}

#[inline(never)]
fn request_left(work: &mut Work) {
    let sighting = &work.event.sighting;
    let probe = work.kind() == segment::EMPTY_DATAGRAM;
    if probe {
        fast_path::expect_reply(sighting.flow.client_port, sighting.at);
    }
    let known = if probe && work.source == NODE_SLOT { None } else { handshakes::continued(work) };
    let Some(entry) = known.or_else(|| handshakes::begin(work, work.source)) else { return };
    entry.left_at = sighting.at;
    entry.exit_ifindex = sighting.ifindex;
    entry.tracked = work.is_tracked().into();
    entry.conntrack_mark = sighting.conntrack.mark;
    handshakes::translate(entry, &sighting.flow);
}

/// What this answer makes of an attempt; `PENDING` if it settles nothing.
#[inline(always)]
fn verdict(work: &Work) -> u8 {
    match work.kind() {
        segment::RESET => ending::REFUSED,
        segment::ICMP => ending::ICMP,
        segment::ICMP_TOO_BIG => ending::PENDING,
        _ => ending::ACCEPTED,
    }
}

#[inline(always)]
fn awaits_answer(entry: &Handshake) -> bool {
    entry.awaits_answer != 0 && entry.ending != ending::ACCEPTED
}

#[inline(never)]
fn answer_entered(work: &mut Work) {
    let Some(entry) = handshakes::answered(work, NODE_SLOT) else { return };
    let sighting = &work.event.sighting;
    if !handshakes::may_answer(work, entry) || !awaits_answer(entry) || verdict(work) == ending::PENDING {
        return;
    }
    entry.answer = sighting.segment;
    entry.answer_ifindex = sighting.ifindex;
    entry.answer_entered_at = sighting.at;
    if entry.slot == NODE_SLOT {
        settle(work, entry);
    }
}

/// `client` is the slot of the interface that it leaves by.
#[inline(never)]
fn answer_left(work: &mut Work, client: u32) {
    // First, since Linux 6.1's verifier loses a verdict that is held across this call, and removes live code.
    let answered = handshakes::answered(work, client);
    let verdict = verdict(work);
    if verdict == ending::PENDING {
        return;
    }
    let sighting = &work.event.sighting;
    let is_tcp = sighting.flow.protocol == TCP;
    let known = answered.filter(|entry| {
        let same_datagram =
            verdict == ending::ICMP && handshakes::is_same_datagram(entry, verdict, sighting.at);
        entry.slot == client
            && if is_tcp || verdict != ending::ICMP { awaits_answer(entry) } else { same_datagram }
    });
    // An error about a datagram that is not on record counts only if a pod cannot have made it up. One about
    // a segment fails no connection: it is a finished one's last packet, or its socket will tell.
    let credible = verdict == ending::ICMP && !is_tcp && (work.is_tracked() || work.source < WIDE_SLOTS);
    let entry = match known {
        Some(entry) => entry,
        None if credible && !storm::covers(client, work.event.first.server_port) => {
            let Some(entry) = handshakes::begin(work, client) else { return };
            entry
        }
        None => return,
    };
    if entry.answer_entered_at == 0 || entry.answer.kind != sighting.segment.kind {
        entry.answer = sighting.segment;
        entry.answer_ifindex = work.source_ifindex;
        entry.answer_entered_at = if work.source_ifindex == 0 { 0 } else { sighting.at - 1 };
    }
    // A pod ignores a reply that was not translated back. If a later program does that, its socket tells.
    if verdict == ending::ACCEPTED && client >= WIDE_SLOTS && !entry.first.same(&work.event.first) {
        return;
    }
    if work.is_tracked() {
        entry.last = sighting.conntrack.translated;
        handshakes::list_ports(entry);
    }
    entry.entry_ifindex = sighting.ifindex;
    entry.answer_left_at = sighting.at;
    settle(work, entry);
    if verdict == ending::ACCEPTED {
        edges::accepted_from_beyond(entry);
        if is_hairpin(entry) {
            report::hairpin(work, entry);
        }
    }
}

/// Whether NAT sent a pod's request back to that pod.
#[inline(always)]
fn is_hairpin(entry: &Handshake) -> bool {
    let (client, server) = (&entry.first.client, &entry.last.server);
    entry.slot >= WIDE_SLOTS && (client[0] ^ server[0]) | (client[1] ^ server[1]) == 0
}

#[inline(always)]
fn settle(work: &mut Work, entry: &mut Handshake) {
    match verdict(work) {
        ending::ACCEPTED => entry.ending = ending::ACCEPTED,
        failure => report::attempt(work, entry, failure),
    }
}
