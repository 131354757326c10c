//! Reads a packet's own conntrack entry, which exists before the table has it.

use tracer_common::layout::{ABSENT, ConntrackLayout};
use tracer_common::packet::{Flow, Sighting, mapped, state};

use crate::kernel::{AF_INET, read};
use crate::maps::CONNTRACK;

/// The bits of `skb->_nfct` that hold `enum ip_conntrack_info`, which is part of the kernel's ABI.
const INFO_BITS: u64 = 7;
const IS_REPLY: u64 = 3;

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
    tuple(entry + u64::from(layout.original), layout, original);
    tuple(entry + u64::from(layout.reply), layout, translated);
    *translated = translated.reversed();
    true
}

#[inline(always)]
fn tuple(tuple: u64, layout: &ConntrackLayout, flow: &mut Flow) {
    if read::<u16>(tuple, layout.family) == AF_INET {
        flow.client = mapped(read(tuple, layout.source));
        flow.server = mapped(read(tuple, layout.destination));
    } else {
        flow.client = read(tuple, layout.source);
        flow.server = read(tuple, layout.destination);
    }
    flow.client_port = u16::from_be(read(tuple, layout.source_port));
    flow.server_port = u16::from_be(read(tuple, layout.destination_port));
    flow.protocol = read::<u8>(tuple, layout.protocol).into();
}
