//! The record that a program fills in as it goes. It is too large for the BPF stack.

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use tracer_common::packet::{segment, state};
use tracer_common::tables::Event;

use crate::kernel::Socket;
use crate::words;

/// One program can interrupt another, so each has a record of its own.
#[derive(Clone, Copy)]
pub enum Program {
    Ingress,
    Egress,
    Drop,
    State,
    Retry,
    Reset,
    Connect,
}

#[map]
static WORK: PerCpuArray<Work> = PerCpuArray::with_max_entries(Program::Connect as u32 + 1, 0);

/// What became of a failure that got no report of its own.
pub mod fate {
    pub const FOLDED: u32 = 1;
    pub const OVER_BUDGET: u32 = 2;
    pub const OVER_CLIENT_BUDGET: u32 = 3;
}

#[repr(C)]
pub struct Work {
    pub event: Event,
    /// The local socket that sent the packet, if there is one.
    pub socket: Socket,
    /// The slot by which the packet entered. It pays for the events.
    pub source: u32,
    /// The interface by which it entered the node, or 0.
    pub source_ifindex: u32,
    /// One of [`fate`], or 0.
    pub fate: u32,
    /// The slot that its failure was charged to.
    pub payer: u32,
    /// Its client's account, if it was counted there.
    pub client_account: u32,
    /// 1 for a SYN that entered with no record.
    pub is_unrecorded: u32,
}

impl Work {
    #[inline(always)]
    pub fn begin(program: Program) -> Option<&'static mut Self> {
        // SAFETY: only this program uses this element on this CPU, and it is made of integers.
        Some(unsafe { words::clear(WORK.get_ptr_mut(program as u32)?) })
    }

    #[inline(always)]
    pub fn kind(&self) -> u8 {
        self.event.sighting.segment.kind
    }

    #[inline(always)]
    pub fn is_reply(&self) -> bool {
        self.event.sighting.reply != 0
    }

    #[inline(always)]
    pub fn is_tracked(&self) -> bool {
        self.event.sighting.conntrack.state != state::UNTRACKED
    }

    /// Whether it lies inside a tunnel's packet.
    #[inline(always)]
    pub fn is_wrapped(&self) -> bool {
        self.event.sighting.outer.flow.protocol != 0
    }

    /// Whether it is a SYN or a probe.
    #[inline(always)]
    pub fn opens_flow(&self) -> bool {
        !self.is_reply() && matches!(self.kind(), segment::SYN | segment::EMPTY_DATAGRAM)
    }
}
