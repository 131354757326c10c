//! Reads a packet's own conntrack entry, which exists before the table has it.

use tracer_common::layout::{ABSENT, Tuple};
use tracer_common::packet::{Address, Flow, Sighting, mapped, state};

use crate::kernel::{AF_INET, mix, read};
use crate::maps::CONNTRACK;

/// The bits of `skb->_nfct` that hold `enum ip_conntrack_info`, which is part of the kernel's ABI.
pub const INFO_BITS: u64 = 7;
const IS_REPLY: u64 = 3;
const TCP_CONNTRACK_TIME_WAIT: u8 = 7;
const TCP_CONNTRACK_CLOSE: u8 = 8;
const IP_CT_TCP_FLAG_CLOSE_INIT: u8 = 4;

/// Fills in the sighting's conntrack entry and direction, if `nfct` is an entry of its protocol.
#[inline(never)]
pub fn attach(sighting: &mut Sighting, nfct: u64) {
    let conntrack = &mut sighting.conntrack;
    if !tuples(nfct, &mut conntrack.original, &mut conntrack.translated)
        || conntrack.original.protocol != sighting.flow.protocol
    {
        return;
    }
    let info = nfct & INFO_BITS;
    sighting.reply = (info >= IS_REPLY).into();
    conntrack.state = match info % IS_REPLY {
        0 => state::ESTABLISHED,
        1 => state::RELATED,
        _ => state::NEW,
    };
    if let Some(layout) = CONNTRACK.get(0)
        && layout.mark != ABSENT
    {
        conntrack.mark = read(nfct & !INFO_BITS, layout.mark);
    }
}

/// Reads an entry's flow before and after NAT. False if there is no entry.
#[inline(never)]
pub fn tuples(nfct: u64, original: &mut Flow, translated: &mut Flow) -> bool {
    let entry = nfct & !INFO_BITS;
    let Some(layout) = CONNTRACK.get(0).filter(|layout| entry != 0 && layout.known != 0) else {
        return false;
    };
    fill(original, read(entry, layout.original));
    fill(translated, read(entry, layout.reply));
    *translated = translated.reversed();
    true
}

/// Whether this ACK has completed the close of its TCP connection, whose entry `nfct` is.
#[inline(never)]
pub fn is_finished(nfct: u64) -> bool {
    let entry = nfct & !INFO_BITS;
    let Some(layout) = CONNTRACK.get(0) else { return false };
    let state: u8 = read(entry, layout.tcp_state);
    let own = if nfct & INFO_BITS >= IS_REPLY { layout.tcp_flags[1] } else { layout.tcp_flags[0] };
    // A rule that sends a reset overwrites the state before it drops. It still shows that this end sent the first FIN.
    state == TCP_CONNTRACK_TIME_WAIT
        || (state == TCP_CONNTRACK_CLOSE && read::<u8>(entry, own) & IP_CT_TCP_FLAG_CLOSE_INIT != 0)
}

/// A hash of the address and port that an entry's client dialled; 0 if there is no entry.
#[inline(never)]
pub fn dialled(nfct: u64) -> u64 {
    let entry = nfct & !INFO_BITS;
    let Some(layout) = CONNTRACK.get(0).filter(|layout| entry != 0 && layout.known != 0) else { return 0 };
    let tuple: Tuple = read(entry, layout.original);
    let [high, low] = address(tuple.destination, tuple.family);
    mix(mix(high, low), tuple.destination_port.into())
}

/// The programs are built for little-endian machines only.
#[inline(always)]
fn address(words: [u32; 4], family: u16) -> Address {
    let join = |first: u32, second: u32| u64::from(second) << 32 | u64::from(first);
    if family == AF_INET { mapped(words[0]) } else { [join(words[0], words[1]), join(words[2], words[3])] }
}

#[inline(always)]
fn fill(flow: &mut Flow, tuple: Tuple) {
    flow.client = address(tuple.source, tuple.family);
    flow.server = address(tuple.destination, tuple.family);
    flow.client_port = u16::from_be(tuple.source_port);
    flow.server_port = u16::from_be(tuple.destination_port);
    flow.protocol = tuple.protocol.into();
}
