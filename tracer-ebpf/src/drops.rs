//! The kernel drops a packet, in the node's namespace or a pod's.

use core::mem::MaybeUninit;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_get_stack;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_common::layout::{CLASSIFIED_REASONS, reason};
use tracer_common::limits::{NODE_SLOT, WIDE_SLOTS};
use tracer_common::packet::{Flow, NO_REASON, NO_UID, TCP, UDP, place, segment};
use tracer_common::tables::{Handshake, ORIGIN_BY_ADDRESS, ending};

use crate::kernel::{self, LAYOUT, Skb, Socket, layout, read, volatile};
use crate::notes::{self, Note};
use crate::work::Work;
use crate::{
    conntrack, direction, fast_path, handshakes, maps, parse, report, sockets, tunnels, watch, words,
};

const PACKET_BROADCAST: u8 = 1;
const PACKET_MULTICAST: u8 = 2;
const PACKET_OTHERHOST: u8 = 3;
/// The program's own frames and the tracepoint's come first.
const STACK_FRAMES: usize = 12;

#[inline(always)]
pub fn is_wanted(reason: u32) -> bool {
    match reason_class(reason) {
        reason::NO_LOSS => false,
        reason::UNREAD => fast_path::is_any_watched(),
        _ => true,
    }
}

/// Where the kernel dropped it. If the compiler has split the freeing function in two, the tracepoint names only
/// the first half, as on arm64 with Linux 5.10. The stack then has its caller.
#[inline(never)]
pub fn location(context: &BtfTracePointContext) -> u64 {
    let named = kernel::argument(context, 1);
    if !layout!(freeing).contains(named) {
        return named;
    }
    let mut stack = MaybeUninit::<[u64; STACK_FRAMES]>::uninit();
    // SAFETY: the helper fills the whole buffer, whether it fails or not.
    let stack = unsafe {
        bpf_get_stack(context.as_ptr(), stack.as_mut_ptr().cast(), size_of_val(&stack) as u32, 0);
        stack.assume_init_ref()
    };
    let mut caller = 0;
    for index in 1..STACK_FRAMES {
        // All ones if the frame before is the named one. A branch would cost the verifier a path for each.
        let difference = stack[index - 1] ^ named;
        let is_next = volatile(&((difference | difference.wrapping_neg()) >> 63)).wrapping_sub(1);
        caller |= stack[index] & is_next;
    }
    if caller == 0 { named } else { caller }
}

/// `receiver` is the socket that the packet was meant for, on kernels that say.
#[inline(always)]
pub fn observe(work: &mut Work, skb: Skb, receiver: Socket) {
    locate(work, skb, receiver);
    let Some(here) = maps::namespace_slot(work.event.sighting.netns) else { return };
    match skb.packet_type() {
        PACKET_BROADCAST | PACKET_MULTICAST => return,
        // On the node, that is any frame that a bridge forwards.
        PACKET_OTHERHOST if here != NODE_SLOT => return,
        _ => {}
    }
    if !read_headers(work, skb, here) {
        return;
    }
    describe(work, skb);
    if is_last_ack(work, skb) {
        return;
    }
    orient(work, skb, here);
    work.event.routine = is_routine(work).into();
    if work.event.routine != 0 && matches!(work.kind(), segment::ICMP | segment::ICMP_TOO_BIG) {
        // Some kernels free each error that they have handled as if it were dropped.
        return;
    }
    count(work, here);
}

#[inline(always)]
fn reason_class(reason: u32) -> u8 {
    match reason {
        NO_REASON => reason::VAGUE,
        number if number as usize >= CLASSIFIED_REASONS => reason::FAULT,
        // The second read hides from the compiler that the mask, which the verifier needs, is idle.
        _ => {
            let number = volatile(&reason) as usize % CLASSIFIED_REASONS;
            volatile(&LAYOUT.reason_classes[number])
        }
    }
}

/// A packet has no device before it is routed, nor once TCP has taken it.
#[inline(never)]
fn locate(work: &mut Work, skb: Skb, receiver: Socket) {
    let sighting = &mut work.event.sighting;
    let device = skb.device();
    sighting.netns = device.netns();
    if sighting.netns != 0 {
        sighting.ifindex = device.ifindex();
        return;
    }
    sighting.netns = receiver.netns();
    if sighting.netns == 0 {
        sighting.netns = skb.route_device().netns();
    }
    if sighting.netns == 0 {
        sighting.netns = skb.socket().netns();
    }
}

/// A pod's own tunnels are its own business, and could name anyone inside.
#[inline(never)]
fn read_headers(work: &mut Work, skb: Skb, here: u32) -> bool {
    notes::find_source(work, skb, here);
    let (mut header, end) = (skb.network_header(), skb.tail());
    if here == NODE_SLOT && work.source < WIDE_SLOTS {
        header = tunnels::look_inside(&mut work.event.sighting, header, end);
    }
    if work.is_wrapped() && work.source == NODE_SLOT {
        notes::find_inner_source(work, skb);
    }
    parse::packet(&mut work.event.sighting, header, end)
}

#[inline(never)]
fn describe(work: &mut Work, skb: Skb) {
    let sighting = &mut work.event.sighting;
    sighting.at = kernel::now();
    sighting.place = place::DROPPED;
    sighting.drop.mark = read(skb.0, layout!(skb_mark));
    let owned = work.socket.0 != 0 && sockets::is_full(work.socket);
    sighting.drop.uid = if owned { read(work.socket.0, layout!(sk_uid)) } else { NO_UID };
    let nfct = skb.conntrack();
    if nfct == 0 {
        sighting.drop.failed_checksum = skb.failed_checksum().into();
    } else if !work.is_wrapped() {
        conntrack::attach(&mut work.event.sighting, nfct);
    }
}

/// Both ends have had all their data by then.
#[inline(never)]
fn is_last_ack(work: &Work, skb: Skb) -> bool {
    work.kind() == segment::OTHER_TCP
        && work.event.sighting.segment.tcp_flags == parse::TCP_ACK
        && work.is_tracked()
        && conntrack::is_finished(skb.conntrack())
}

/// A datagram dropped in a pod or a tunnel gets its direction and its first form from the node's conntrack entry.
#[inline(never)]
fn orient(work: &mut Work, skb: Skb, here: u32) {
    let mut flows = MaybeUninit::<[Flow; 2]>::uninit();
    // SAFETY: they lie on the stack, and are made of integers.
    let [original, translated] = unsafe { words::clear(flows.as_mut_ptr()) };
    let through_node = (here != NODE_SLOT || work.is_wrapped())
        && work.event.sighting.flow.protocol == UDP
        && conntrack::tuples(Note::of(skb).conntrack(), original, translated);
    if through_node {
        let sighting = &work.event.sighting;
        let arrived = if work.is_tracked() { &sighting.conntrack.original } else { &sighting.flow };
        if translated.same(arrived) && !work.is_reply() {
            direction::set(work, false);
            work.event.first = *original;
            return;
        }
        if original.same(&sighting.flow.reversed()) {
            return direction::set(work, true);
        }
    }
    direction::orient(work, here);
}

#[inline(always)]
fn is_routine(work: &Work) -> bool {
    let datagram = matches!(work.kind(), segment::DATAGRAM | segment::EMPTY_DATAGRAM);
    let handshake = matches!(work.kind(), segment::SYN | segment::SYN_ACK);
    match reason_class(work.event.sighting.drop.reason) {
        reason::ROUTINE | reason::UNREAD => true,
        reason::ROUTINE_LATER => work.is_reply() || !(datagram || handshake),
        reason::VAGUE => {
            !(datagram || handshake || layout!(filtering).contains(work.event.sighting.drop.location))
        }
        _ => false,
    }
}

#[inline(always)]
fn count(work: &mut Work, here: u32) {
    let known = attempt(work, here);
    if let Some(entry) = &known {
        words::copy(&mut work.event.first, &entry.first);
    }
    watch::report(work);

    let is_new = known.is_none() && may_open_attempt(work);
    let entry = if is_new { handshakes::begin(work, work.source) } else { known };
    let Some(entry) = entry else {
        work.event.origin = if work.is_reply() && (work.is_tracked() || work.is_wrapped()) {
            ORIGIN_BY_ADDRESS
        } else {
            work.source
        };
        return report::lone(work, ending::DROPPED);
    };
    if work.event.routine != 0 {
        return report::aftermath(work, entry);
    }
    words::copy(&mut entry.drop, &work.event.sighting);
    if here == NODE_SLOT && work.is_tracked() && entry.left_at == 0 {
        handshakes::translate(entry, &work.event.sighting.conntrack.translated);
    }
    if is_new { report::first_drop(work, entry) } else { report::attempt(work, entry, ending::DROPPED) }
}

#[inline(always)]
fn may_open_attempt(work: &Work) -> bool {
    let is_opening = matches!(work.kind(), segment::SYN | segment::EMPTY_DATAGRAM | segment::DATAGRAM);
    is_opening && work.event.routine == 0 && !work.is_reply()
}

/// The known attempt that this drop ends, or follows if it is routine. Packets of open connections have none.
#[inline(never)]
fn attempt(work: &Work, here: u32) -> Option<&'static mut Handshake> {
    if work.kind() == segment::OTHER_TCP {
        None
    } else if work.is_reply() {
        let opening = |entry: &Handshake| entry.ending != ending::ACCEPTED || work.kind() != segment::RESET;
        handshakes::answered(work, here)
            .filter(|entry| entry.awaits_answer != 0 && opening(entry) && handshakes::may_answer(work, entry))
    } else if !may_open_attempt(work) {
        None
    } else {
        let (flow, now) = (&work.event.first, work.event.sighting.at);
        handshakes::continued(work)
            .filter(|entry| flow.protocol == TCP || handshakes::is_same_datagram(entry, ending::DROPPED, now))
    }
}
