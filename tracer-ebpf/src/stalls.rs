//! Open connections whose data goes unanswered, or is answered by a reset after a pause.

use aya_ebpf::helpers::generated::bpf_jiffies64;
use tracer_common::closing::GOODBYE_BYTES;
use tracer_common::packet::Sighting;
use tracer_common::tables::{ORIGIN_BY_ADDRESS, ending};

use crate::kernel::{LAYOUT, Skb, Socket, layout, read, volatile};
use crate::work::{Program, Work};
use crate::{closings, counted, report, sockets};

const ESTABLISHED: u8 = 1;
const FIN_WAIT1: u8 = 4;
const CLOSE_WAIT: u8 = 8;
const LAST_ACK: u8 = 9;
const CLOSING: u8 = 11;
/// A segment is reported when it has timed out this often in a row: after about 1.6 seconds on a LAN.
const STALLED: u8 = 3;
/// Now and then the kernel runs no program for a retry, so it may be reported as late as this.
const LATEST: u8 = 5;
/// And again after about 26 seconds, when the client's newer connections may tell more.
const STILL_STALLED: u8 = 7;

macro_rules! offset {
    ($field:ident) => {
        volatile(&LAYOUT.stall.$field)
    };
}

#[inline(always)]
pub fn retransmitted(socket: Socket, skb: Skb) {
    let timeouts = || read::<u8>(socket.0, offset!(timeouts));
    if offset!(known) == 0 || !matches!(timeouts(), STALLED..=LATEST | STILL_STALLED) {
        return;
    }
    // A bare FIN is only a closed connection's last packet.
    let payload = read::<u32>(skb.0, offset!(skb_len)).min(read(socket.0, offset!(mss)));
    if payload == 0 || !matches!(socket.state(), ESTABLISHED | FIN_WAIT1 | CLOSE_WAIT | LAST_ACK | CLOSING) {
        return;
    }
    let Some(work) = sockets::examine(socket, Program::Retry) else { return };
    let is_goodbye = socket.state() == LAST_ACK && closings::unacknowledged(socket) <= GOODBYE_BYTES;
    if is_goodbye && !sockets::is_server(work, socket) {
        return;
    }
    let Sighting { sequence, at, .. } = work.event.sighting;
    if !counted::insert(&work.event.first, sequence, at) && timeouts() != STILL_STALLED {
        return;
    }
    // Each timeout is twice the last, so all of them and the loss probe add up to twice the newest.
    let waited = 2 * read::<u32>(socket.0, offset!(rto));
    work.event.stall.idle = silence(socket).saturating_sub(waited);
    work.event.stall.segment_length = payload + u32::from(read::<u16>(socket.0, offset!(header_length)));
    describe(work, socket);
    report::lone(work, ending::STALLED);
}

/// Whether it reported the reset.
#[inline(always)]
pub fn was_reset(socket: Socket) -> bool {
    let awaits_answer =
        || read::<u32>(socket.0, offset!(snd_nxt)) != read::<u32>(socket.0, layout!(tcp_snd_una));
    if offset!(known) == 0 || socket.state() != ESTABLISHED || !awaits_answer() {
        return false;
    }
    let idle = silence(socket);
    if idle >= offset!(min_idle_jiffies)
        && let Some(work) = sockets::examine(socket, Program::Reset)
    {
        // Data that was sent again has spent that time waiting, not idle.
        let has_waited = read::<u8>(socket.0, offset!(timeouts)) != 0;
        let waited = if has_waited { read(socket.0, offset!(rto)) } else { 0 };
        work.event.stall.idle = idle.saturating_sub(waited);
        describe(work, socket);
        report::lone(work, ending::RESET_AFTER_PAUSE);
        return true;
    }
    false
}

/// The jiffies since the peer was last heard from.
#[inline(never)]
fn silence(socket: Socket) -> u32 {
    // SAFETY: the helper takes no arguments.
    let now = unsafe { bpf_jiffies64() } as u32;
    let since = |offset| now.wrapping_sub(read(socket.0, offset));
    since(offset!(last_ack_at)).min(since(offset!(last_data_at)))
}

#[inline(never)]
fn describe(work: &mut Work, socket: Socket) {
    let (state, stall) = (socket.state(), &mut work.event.stall);
    stall.acked_bytes = read(socket.0, offset!(bytes_acked));
    stall.acked_segments = read(socket.0, offset!(delivered));
    stall.later_arrived = (read::<u32>(socket.0, offset!(sacked)) != 0).into();
    stall.sender_closed = matches!(state, FIN_WAIT1 | LAST_ACK | CLOSING).into();
    stall.peer_closed = matches!(state, CLOSE_WAIT | LAST_ACK | CLOSING).into();
    work.event.origin = work.source;
    if sockets::is_server(work, socket) {
        work.event.stall.by_server = 1;
        work.event.sighting.reply = 1;
        work.event.first = work.event.first.reversed();
        // The handshake vouches for the client's address. The server's slot pays all the same.
        work.event.origin = ORIGIN_BY_ADDRESS;
    }
}
