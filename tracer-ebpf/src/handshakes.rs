//! The table of recent attempts. Each slot has its own part, found by the flow as it was first seen.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_common::hash;
use tracer_common::limits::{STRAY_SLOT, SUCCESS_HANDICAP_NANOS, WAYS, WIDE_SLOTS};
use tracer_common::packet::{Flow, TCP, place, segment};
use tracer_common::tables::{Handshake, Ports, ending};

use crate::kernel::layout;
use crate::maps::{HANDSHAKE_PORTS, HANDSHAKES, element};
use crate::work::Work;
use crate::{counted, sender, sockets, words};

const SHORTCUT_COUNT: u32 = 32768;
/// Two things that happen to a flow within this time happened to one packet.
pub const MOMENT_NANOS: u64 = 100_000_000;
/// How far past the SYN's number an answer may acknowledge, since Fast Open puts data in the SYN.
const SYN_DATA: u32 = 1500;

/// The index of the newest attempt of each client address and port, before and after NAT, for packets that do
/// not show their origin. All slots share them, so each hit is checked.
#[map]
static SHORTCUTS: Array<u32> = Array::with_max_entries(SHORTCUT_COUNT, 0);

type Found = Option<&'static mut Handshake>;

#[inline(always)]
fn first_way(flow: &Flow, slot: u32) -> u32 {
    hash::first_way(layout!(hash_seed), flow, slot)
}

#[inline(always)]
fn shortcut(flow: &Flow) -> Option<&'static mut u32> {
    element(&SHORTCUTS, hash::of_client(layout!(hash_seed), flow) as u32 % SHORTCUT_COUNT)
}

#[inline(always)]
fn by_shortcut(flow: &Flow) -> Found {
    element(&HANDSHAKES, *shortcut(flow)?)
}

#[inline(never)]
fn in_slot(flow: &Flow, slot: u32) -> Found {
    let start = first_way(flow, slot);
    (0..WAYS).find_map(|way| element(&HANDSHAKES, start + way).filter(|entry| entry.first.same(flow)))
}

/// The attempt with this flow before or after NAT. `slot` is where to look first.
#[inline(always)]
pub fn find(flow: &Flow, slot: u32) -> Found {
    in_slot(flow, slot)
        .or_else(|| by_shortcut(flow).filter(|entry| entry.first.same(flow) || entry.last.same(flow)))
}

/// The attempt that this reply answers.
#[inline(always)]
pub fn answered(work: &Work, slot: u32) -> Found {
    let sequence = work.event.sighting.sequence;
    find(&work.event.first, slot)
        .filter(|entry| entry.first.protocol != TCP || sequence.wrapping_sub(entry.sequence) <= SYN_DATA)
}

/// Of the pods, only the one that got the request may answer it, or the client on its own loopback.
#[inline(always)]
pub fn may_answer(work: &Work, entry: &Handshake) -> bool {
    let got_request = entry.exit_ifindex != 0 && work.source_ifindex == entry.exit_ifindex;
    work.source < WIDE_SLOTS || work.source == entry.slot || got_request
}

/// The attempt that this request belongs to, if it is known. It is never another origin's.
#[inline(never)]
pub fn continued(work: &Work) -> Found {
    let (flow, sighting) = (&work.event.first, &work.event.sighting);
    if let Some(entry) = in_slot(flow, work.source) {
        return (flow.protocol != TCP || entry.sequence == sighting.sequence).then_some(entry);
    }
    let entry = by_shortcut(flow)?;
    if entry.slot != work.source && work.source != STRAY_SLOT {
        return None;
    }
    // The server's address may have been changed by a NAT whose entry the packet no longer carries.
    let same_client = entry.first.same_client(flow) || entry.last.same_client(flow);
    let same_packet = if flow.protocol == TCP {
        // No NAT has met a SYN that is seen for the first time. A scanner's all have one port and one number.
        let is_first_seen =
            sighting.place == place::ENTERED || work.is_unrecorded != 0 || sockets::is_raw(work.socket);
        entry.sequence == sighting.sequence && (!is_first_seen || entry.last.same(flow))
    } else {
        let just_sent = sighting.at.wrapping_sub(entry.started) < MOMENT_NANOS;
        entry.last.same(flow) || (work.kind() == segment::EMPTY_DATAGRAM && just_sent)
    };
    (same_client && same_packet).then_some(entry)
}

/// Begins an attempt in `slot`, in place of the one that is least worth keeping.
#[inline(never)]
pub fn begin(work: &Work, slot: u32) -> Found {
    let flow = &work.event.first;
    let index = vacancy(flow, slot);
    let old = element(&HANDSHAKES, index)?;
    let displaced = old.started;
    let displaced_failure = if old.ending == ending::ACCEPTED { old.displaced_failure } else { displaced };
    // SAFETY: it is an element of an array, and made of integers.
    let entry = unsafe { words::clear(core::ptr::from_mut(old)) };
    (entry.displaced, entry.displaced_failure) = (displaced, displaced_failure);
    entry.first = *flow;
    entry.last = *flow;
    entry.started = work.event.sighting.at;
    entry.sequence = work.event.sighting.sequence;
    entry.awaits_answer = work.opens_flow().into();
    entry.slot = slot;
    entry.index = index;
    entry.entry_ifindex = work.source_ifindex * work.is_unrecorded;
    list_ports(entry);
    sender::identify(work, &mut entry.sender);
    *shortcut(flow)? = index;
    if counted::contains(flow, entry.sequence) {
        (entry.ending, entry.reported) = (ending::UNANSWERED, 1 << ending::UNANSWERED);
    }
    Some(entry)
}

#[inline(always)]
pub fn continue_or_begin(work: &Work) -> Found {
    continued(work).or_else(|| begin(work, work.source))
}

#[inline(never)]
fn vacancy(flow: &Flow, slot: u32) -> u32 {
    if let Some(entry) = in_slot(flow, slot) {
        return entry.index;
    }
    let start = first_way(flow, slot);
    // The way rides in the lowest bits of the worth, which spares the verifier a path for each choice.
    let mut least = u64::MAX;
    for way in 0..WAYS {
        let Some(entry) = element(&HANDSHAKES, start + way) else { break };
        // One that was reported at its retry must still show that it was answered after all.
        let is_plain_success = (entry.ending ^ ending::ACCEPTED) | entry.reported == 0;
        let bonus = if is_plain_success { 0 } else { SUCCESS_HANDICAP_NANOS };
        let worth = if entry.started == 0 { 0 } else { entry.started + bonus };
        least = least.min(worth & !u64::from(WAYS - 1) | u64::from(way));
    }
    start + least as u32 % WAYS
}

/// Records what NAT made of the attempt's flow.
#[inline(never)]
pub fn translate(entry: &mut Handshake, last: &Flow) {
    entry.last = *last;
    list_ports(entry);
    if let Some(shortcut) = shortcut(last) {
        *shortcut = entry.index;
    }
}

/// Call it whenever either of the entry's flows has changed.
#[inline(always)]
pub fn list_ports(entry: &Handshake) {
    if let Some(ports) = element(&HANDSHAKE_PORTS, entry.index) {
        *ports = Ports::of(entry);
    }
}

/// Whether a datagram's failure with this ending is news on the attempt, and not the next datagram's.
#[inline(always)]
pub fn is_same_datagram(entry: &Handshake, ending: u8, now: u64) -> bool {
    let recent = entry.awaits_answer != 0 || now.wrapping_sub(entry.started) < MOMENT_NANOS;
    recent && entry.reported & (1 << ending) == 0
}
