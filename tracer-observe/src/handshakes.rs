//! Reads the kernel's table of recent attempts.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use aya::Ebpf;
use aya::maps::{Array, IterableMap, MapData};
use tracer_common::hash;
use tracer_common::limits::{WAYS, WIDE_HANDSHAKES, handshakes_in, handshakes_start};
use tracer_common::packet::{Conntrack, Flow, Segment, Sighting, TCP, place, segment, state};
use tracer_common::tables::{Event, Handshake, Ports, ending};

use crate::Error;
use crate::mapped::MappedArray;
use crate::programs::take_map;
use crate::slots::Lease;

const BPF_MAP_LOOKUP_BATCH: libc::c_int = 24;

/// As an index: the entry was made from an event.
const COPY: u32 = u32::MAX;

/// The part of `union bpf_attr` for batches.
#[repr(C)]
struct Batch {
    after_key: u64,
    last_key: u64,
    keys: u64,
    values: u64,
    count: u32,
    map: u32,
    element_flags: u64,
    flags: u64,
}

pub struct Handshakes {
    table: Array<MapData, Handshake>,
    ports: MappedArray<Ports>,
    buffer: Vec<Handshake>,
    seed: u64,
}

impl Handshakes {
    pub fn new(ebpf: &mut Ebpf, seed: u64) -> Result<Self, Error> {
        let (table, ports) = (take_map(ebpf, "HANDSHAKES")?, MappedArray::new(ebpf, "HANDSHAKE_PORTS")?);
        Ok(Self { table, ports, seed, buffer: vec![Handshake::default(); WIDE_HANDSHAKES as usize] })
    }

    /// Those of one origin's attempts whose ports are wanted.
    pub fn with_ports(&self, lease: Lease, is_wanted: impl Fn(Ports) -> bool) -> Vec<Handshake> {
        let (start, mut found) = (handshakes_start(lease.slot), Vec::new());
        for index in start..start + handshakes_in(lease.slot) {
            if let Some(ports) = self.ports.get(index)
                && is_wanted(ports)
            {
                found.extend(self.table.get(&index, 0).ok().filter(|entry| entry.started > lease.since));
            }
        }
        found
    }

    /// When the newest attempt began that this origin has lost from where it would keep that flow's.
    pub fn displaced(&self, lease: Lease, flow: &Flow) -> u64 {
        let first = hash::first_way(self.seed, flow, lease.slot);
        let ways =
            (first..first + WAYS).map(|index| self.table.get(&index, 0).map_or(u64::MAX, |it| it.displaced));
        ways.fold(lease.since, u64::max)
    }

    /// One origin's attempts, in one system call. aya would make one for each.
    pub fn of(&mut self, lease: Lease) -> io::Result<impl Iterator<Item = &Handshake>> {
        let after_key = handshakes_start(lease.slot).checked_sub(1);
        let (mut keys, mut last_key) = ([0_u32; WIDE_HANDSHAKES as usize], 0_u32);
        let mut batch = Batch {
            after_key: after_key.as_ref().map_or(0, |key| std::ptr::from_ref(key) as u64),
            last_key: &raw mut last_key as u64,
            keys: keys.as_mut_ptr() as u64,
            values: self.buffer.as_mut_ptr() as u64,
            count: handshakes_in(lease.slot),
            map: self.table.map().fd().as_fd().as_raw_fd().cast_unsigned(),
            element_flags: 0,
            flags: 0,
        };
        // SAFETY: both buffers hold as many elements as the widest slot, and aya has checked their sizes.
        let result =
            unsafe { libc::syscall(libc::SYS_bpf, BPF_MAP_LOOKUP_BATCH, &raw mut batch, size_of::<Batch>()) };
        let error = io::Error::last_os_error();
        if result != 0 && error.kind() != io::ErrorKind::NotFound {
            return Err(error);
        }
        Ok(self.buffer.iter().take(batch.count as usize).filter(move |entry| entry.started > lease.since))
    }
}

/// The entry of the attempt that failed, as it was then.
pub fn behind(event: &Event) -> Option<Handshake> {
    let steps = &event.steps;
    (steps.last.protocol != 0).then(|| Handshake {
        first: event.first,
        started: event.started,
        sequence: steps.sequence,
        ending: event.ending as u8,
        awaits_answer: steps.awaits_answer as u8,
        tracked: steps.tracked as u8,
        last: steps.last,
        entry_ifindex: steps.entry_ifindex,
        exit_ifindex: steps.exit_ifindex,
        conntrack_mark: steps.conntrack_mark,
        answer_ifindex: steps.answer_ifindex,
        left_at: steps.left_at,
        answer_entered_at: steps.answer_entered_at,
        answer_left_at: steps.answer_left_at,
        answer: event.answer,
        sender: event.sender,
        drop: if event.sighting.place == place::DROPPED { event.sighting } else { Sighting::default() },
        index: COPY,
        ..Handshake::default()
    })
}

/// Whether it is a copy from before the kernel can have recorded a drop, since a rule sends its refusal first.
pub fn may_lack_its_drop(entry: &Handshake) -> bool {
    entry.index == COPY
        && entry.drop.place != place::DROPPED
        && matches!(entry.ending, ending::REFUSED | ending::ICMP)
}

/// Whether it is a copy from a report that nothing answered. A drop on this node would have been reported instead.
pub fn was_not_dropped(entry: &Handshake) -> bool {
    entry.index == COPY && entry.ending == ending::UNANSWERED
}

/// The packets that an entry stands for. `node` is the inode of the node's namespace.
pub fn sightings(entry: &Handshake, node: u32) -> Vec<Sighting> {
    let kind = match (entry.first.protocol, entry.awaits_answer) {
        (TCP, _) => segment::SYN,
        (_, 0) => segment::DATAGRAM,
        _ => segment::EMPTY_DATAGRAM,
    };
    let request = Sighting {
        netns: node,
        sequence: entry.sequence,
        segment: Segment { kind, ..Segment::default() },
        ..Sighting::default()
    };
    let answer = Sighting { segment: entry.answer, reply: 1, ..request };
    let step = |packet: Sighting, place, at, ifindex, flow: Flow, state| {
        let state = if entry.tracked == 0 { state::UNTRACKED } else { state };
        let conntrack =
            Conntrack { original: entry.first, translated: entry.last, mark: entry.conntrack_mark, state };
        (at != 0 && ifindex != 0).then_some(Sighting { place, at, ifindex, flow, conntrack, ..packet })
    };
    let answer_state = if entry.answer.kind == segment::ICMP { state::RELATED } else { state::ESTABLISHED };
    // Only a SYN or a probe is recorded on its way in.
    let entered_at = if entry.awaits_answer == 0 { 0 } else { entry.started };
    let (entry_ifindex, answered_at) = (entry.entry_ifindex, entry.answer_entered_at);
    let steps = [
        step(request, place::ENTERED, entered_at, entry_ifindex, entry.first, state::UNTRACKED),
        step(request, place::LEFT, entry.left_at, entry.exit_ifindex, entry.last, state::NEW),
        step(answer, place::ENTERED, answered_at, entry.answer_ifindex, entry.last, state::UNTRACKED),
        step(answer, place::LEFT, entry.answer_left_at, entry_ifindex, entry.first, answer_state),
        (entry.drop.place == place::DROPPED).then_some(entry.drop),
    ];
    steps.into_iter().flatten().collect()
}
