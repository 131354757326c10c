//! Sends the packets of flows that are being explained to the agent, unfolded.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::limits::{Budget, SIZED_AT_LOAD};
use tracer_common::packet::{Flow, TCP, place, segment};
use tracer_common::tables::Event;

use crate::budgets::afford;
use crate::kernel::add;
use crate::maps::{SETTINGS, WATCHED, WATCHES};
use crate::work::Work;

/// The first form of watched flows, by their form after NAT. A reply enters before conntrack has seen it.
#[map]
static FOLLOWED: LruHashMap<Flow, Flow> = LruHashMap::with_max_entries(SIZED_AT_LOAD, 0);

#[inline(always)]
fn is_active(protocol: u32) -> bool {
    SETTINGS.get(0).is_some_and(|it| if protocol == TCP { it.tcp_watches } else { it.udp_watches } != 0)
}

/// Whether a watch names this very flow. Adds `lost` to the losses of each one that does.
#[inline(never)]
fn named(flow: &Flow, lost: u64) -> bool {
    let mut key = Flow { client_port: 0, ..*flow };
    let of_client = charge(&key, lost);
    key.client = [0; 2];
    charge(&key, lost) || of_client
}

/// Inlined twice, its results would become an OR of two pointers, which older verifiers refuse.
#[inline(never)]
fn charge(key: &Flow, lost: u64) -> bool {
    let Some(losses) = WATCHES.get_ptr_mut(key) else { return false };
    // SAFETY: RCU keeps the value until the program ends, and it is only added to.
    add(unsafe { &mut *losses }, lost);
    true
}

/// Whether a watch names this flow or what it was before NAT.
#[inline(never)]
pub fn covers(flow: &Flow, lost: u64) -> bool {
    if !is_active(flow.protocol) {
        return false;
    }
    // SAFETY: RCU keeps the value until the program ends.
    let followed = unsafe { FOLLOWED.get(flow) }.is_some_and(|first| named(first, lost));
    named(flow, lost) || followed
}

#[inline(never)]
fn covers_any_form(work: &Work, lost: u64) -> bool {
    let sighting = &work.event.sighting;
    let by_first = covers(&work.event.first, lost);
    let other = if work.is_tracked() { &sighting.conntrack.translated } else { &sighting.flow };
    covers(other, lost) || by_first
}

/// Reports the packet if it is watched.
#[inline(always)]
pub fn report(work: &Work) {
    if is_active(work.event.sighting.flow.protocol) && covers_any_form(work, 0) {
        send(work);
    }
}

#[inline(never)]
fn send(work: &Work) {
    let sighting = &work.event.sighting;
    let bulk = work.event.routine != 0 || matches!(work.kind(), segment::DATAGRAM | segment::OTHER_TCP);
    let affordable = if bulk {
        afford(work.source, Budget::WatchedBulk, sighting.at)
    } else {
        afford(work.source, Budget::Watched, sighting.at)
    };
    let sent = affordable
        && WATCHED.output::<Event>(&work.event, 0).is_ok()
        && (sighting.place != place::LEFT
            || work.is_reply()
            || sighting.flow.same(&work.event.first)
            || FOLLOWED.insert(sighting.flow, work.event.first, 0).is_ok());
    if !sent {
        covers_any_form(work, 1);
    }
}
