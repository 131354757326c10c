//! What a TCP client's own socket tells. It covers loopback too, where no interface is watched.

use tracer_common::limits::NODE_SLOT;
use tracer_common::meter::RETRANSMITTED;
use tracer_common::packet::{Flow, Segment, TCP, mapped, segment};
use tracer_common::tables::{Handshake, ending};

use crate::closings::offset;
use crate::kernel::{self, AF_INET, Socket, layout, read, volatile};
use crate::work::{Program, Work};
use crate::{closings, counted, edges, handshakes, idle_closings, listeners, maps, meter, report, sender};

// TCP's states and the error numbers are part of the kernel's ABI.
const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const SYN_RECV: u8 = 3;
pub const FIN_WAIT1: u8 = 4;
const TIME_WAIT: u8 = 6;
pub const CLOSE: u8 = 7;
pub const CLOSE_WAIT: u8 = 8;
pub const LAST_ACK: u8 = 9;
const LISTEN: u8 = 10;
const NEW_SYN_RECV: u8 = 12;
const EACCES: u32 = 13;
const ENETUNREACH: u32 = 101;
const ECONNREFUSED: u32 = 111;
const EHOSTUNREACH: u32 = 113;

/// Whether it is a whole `struct sock`, and not one of TCP's stand-ins.
#[inline(always)]
pub fn is_full(socket: Socket) -> bool {
    !matches!(socket.state(), TIME_WAIT | NEW_SYN_RECV)
}

/// Whether a program makes its own packets on it, given that it has sent a SYN. There may be no socket.
#[inline(always)]
pub fn is_raw(socket: Socket) -> bool {
    socket.0 != 0 && socket.state() != SYN_SENT
}

#[inline(always)]
pub fn changed_state(socket: Socket, old: u32, new: u32) {
    let (old, new) = (old as u8, new as u8);
    if old == ESTABLISHED {
        meter::began_to_close(socket);
    }
    if new == CLOSE {
        meter::closed(socket);
    }
    if old == ESTABLISHED {
        return closings::began(socket, new);
    }
    if (old, new) == (SYN_RECV, ESTABLISHED) {
        return meter::accepted(socket);
    }
    // A listener's copy, which becomes a connection, also leaves LISTEN.
    if new == LISTEN || (old == LISTEN && new == CLOSE) {
        return listeners::changed(socket, new == LISTEN);
    }
    if new == SYN_SENT && maps::namespace_slot(socket.netns()) == Some(NODE_SLOT) {
        // The socket has no port yet, so the attempt itself begins later.
        return sender::remember_caller(socket);
    }
    if old != SYN_SENT || !matches!(new, ESTABLISHED | CLOSE) {
        return;
    }
    let Some(work) = examine(socket, Program::State) else { return };
    if work.event.first.client_port == 0 {
        // `connect` looks for a port just after it enters SYN_SENT, and closes if it finds none.
        work.event.origin = work.source;
        return report::lone(work, ending::NO_PORT);
    }
    if new == ESTABLISHED {
        // The SYN has been acknowledged by now, along with any data in it.
        let known = handshakes::answered(work, work.source).filter(|entry| entry.slot == work.source);
        work.event.sighting.sequence = work.event.sighting.sequence.wrapping_sub(1);
        if let Some(entry) = known.or_else(|| handshakes::continue_or_begin(work)) {
            entry.ending = ending::ACCEPTED;
            meter::connected(work, entry);
            edges::dialled(socket, entry, true);
        }
        return;
    }
    let Some(entry) = handshakes::continue_or_begin(work) else { return };
    edges::dialled(socket, entry, false);
    skip_if_counted(work, entry);
    if matches!(entry.ending, ending::REFUSED | ending::ICMP) {
        return;
    }
    match icmp_error(read(socket.0, layout!(sk_err)), &entry.first) {
        Some(error) => {
            entry.answer = error;
            report::attempt(work, entry, ending::ICMP);
        }
        None => report::attempt(work, entry, ending::UNANSWERED),
    }
}

#[inline(always)]
pub fn retransmitted(socket: Socket) {
    if socket.state() == ESTABLISHED {
        return meter::mark(socket, RETRANSMITTED);
    }
    let Some(work) = (socket.state() == SYN_SENT).then(|| examine(socket, Program::Retry)).flatten() else {
        return;
    };
    let known = handshakes::continued(work);
    let is_new = known.is_none();
    let Some(entry) = known.or_else(|| handshakes::begin(work, work.source)) else { return };
    // Timers fire on every CPU at one tick, so another may be taking the same entry. Then only the tag is this one's.
    let (reported, sequence) = (volatile(&entry.reported), volatile(&entry.sequence));
    let is_own = !is_new && sequence == work.event.sighting.sequence;
    let is_counted = if is_own {
        reported != 0
    } else {
        counted::contains(&work.event.first, work.event.sighting.sequence)
    };
    if reported == 0 && sequence == work.event.sighting.sequence {
        (entry.ending, entry.reported) = (ending::UNANSWERED, 1 << ending::UNANSWERED);
    }
    if !is_counted && !was_counted_before(work, 2) {
        report::first_retry(work, entry);
    }
}

#[inline(always)]
fn skip_if_counted(work: &Work, entry: &mut Handshake) {
    if entry.reported == 0 && was_counted_before(work, 1) {
        (entry.ending, entry.reported) = (ending::UNANSWERED, 1 << ending::UNANSWERED);
    }
}

/// A connection is counted at its first retry, though a pod with many of them may have lost that entry since.
/// Now and then the kernel runs no program for a retry, and then there is no tag.
#[inline(always)]
fn was_counted_before(work: &Work, least_timeouts: u8) -> bool {
    let timeouts = read::<u8>(work.socket.0, offset!(stall.timeouts));
    // Each pause is at most twice the last.
    let age = 2 << timeouts.min(6);
    offset!(stall.known) != 0
        && timeouts >= least_timeouts
        && counted::may_contain(&work.event.first, work.event.sighting.sequence, work.event.sighting.at, age)
}

#[inline(always)]
pub fn was_reset(socket: Socket) {
    let state = socket.state();
    if !matches!(state, SYN_SENT | ESTABLISHED) {
        return;
    }
    let Some(work) = examine(socket, Program::Reset) else { return };
    if state == SYN_SENT {
        if let Some(entry) = handshakes::continue_or_begin(work) {
            sender::identify(work, &mut entry.sender);
            skip_if_counted(work, entry);
            report::attempt(work, entry, ending::REFUSED);
        }
        return;
    }
    if !is_server(work, socket) {
        work.event.origin = work.source;
        work.event.closing.idle = idle_closings::idle_after_reply(socket);
        report::lone(work, if work.event.closing.idle == 0 { ending::RESET } else { ending::IDLE_RESET });
    }
}

/// A server's socket inherits its listener's backlog, which may be 0.
#[inline(always)]
pub fn is_server(work: &Work, socket: Socket) -> bool {
    read::<u32>(socket.0, layout!(sk_max_ack_backlog)) != 0
        || handshakes::find(&work.event.first.reversed(), work.source).is_some()
}

/// Describes a client's socket as if it were its SYN, provided that it is one of this node's.
#[inline(never)]
pub fn examine(socket: Socket, program: Program) -> Option<&'static mut Work> {
    let slot = maps::namespace_slot(socket.netns())?;
    let client_port = u16::from_be(read(socket.0, layout!(sk_source_port)));
    if u32::from(read::<u16>(socket.0, layout!(sk_protocol))) != TCP {
        return None;
    }
    let work = Work::begin(program)?;
    work.source = slot;
    work.socket = socket;
    let flow = &mut work.event.first;
    if read::<u16>(socket.0, layout!(sk_family)) == AF_INET {
        flow.client = mapped(read(socket.0, layout!(sk_source_v4)));
        flow.server = mapped(read(socket.0, layout!(sk_destination_v4)));
    } else {
        flow.client = read(socket.0, layout!(sk_source_v6));
        flow.server = read(socket.0, layout!(sk_destination_v6));
    }
    flow.client_port = client_port;
    flow.server_port = u16::from_be(read(socket.0, layout!(sk_destination_port)));
    flow.protocol = TCP;
    let sighting = &mut work.event.sighting;
    sighting.at = kernel::now();
    sighting.segment.kind = segment::SYN;
    sighting.sequence = read(socket.0, layout!(tcp_snd_una));
    Some(work)
}

/// The ICMP error that gives a socket this error number. A reset has been reported before it gets here.
#[inline(always)]
fn icmp_error(errno: u32, flow: &Flow) -> Option<Segment> {
    let (v4_code, v6_code) = match errno {
        ENETUNREACH => (0, 0),
        EHOSTUNREACH => (1, 3),
        ECONNREFUSED => (3, 4),
        EACCES => (13, 1),
        _ => return None,
    };
    let is_v4 = flow.server[0] == 0 && u64::from_be(flow.server[1]) >> 32 == 0xffff;
    let (icmp_type, icmp_code) = if is_v4 { (3, v4_code) } else { (1, v6_code) };
    Some(Segment { kind: segment::ICMP, icmp_type, icmp_code, ..Segment::default() })
}
