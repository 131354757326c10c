//! The values of the maps, and the event that the ring buffers carry.

use crate::closing::Closing;
use crate::limits::Budget;
use crate::packet::{Address, Flow, Segment, Sender, Sighting};
use crate::stall::Stall;

pub mod ending {
    pub const PENDING: u8 = 0;
    pub const ACCEPTED: u8 = 1;
    pub const UNANSWERED: u8 = 2;
    pub const REFUSED: u8 = 3;
    pub const ICMP: u8 = 4;
    pub const DROPPED: u8 = 5;
    pub const RESET: u8 = 6;
    // These end no handshake, so they need no bit in `Handshake::reported`.
    pub const STALLED: u8 = 16;
    pub const RESET_AFTER_PAUSE: u8 = 17;
    pub const HUNG_UP: u8 = 18;
    pub const CUT: u8 = 19;
    pub const IDLE_REUSED: u8 = 20;
    pub const IDLE_RESET: u8 = 21;
    pub const ABANDONED: u8 = 22;
    pub const WINDOW_CLOSED: u8 = 23;
    pub const TLS_ALERT: u8 = 24;
    pub const NO_PORT: u8 = 32;
    pub const REJECTED: u8 = 33;
}

/// One attempt: a TCP handshake, an empty datagram, or another datagram that failed.
/// A time of 0 means that the step was not seen.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Handshake {
    /// The flow as it was first seen.
    pub first: Flow,
    pub started: u64,
    pub sequence: u32,
    /// One of [`ending`].
    pub ending: u8,
    /// One bit for each ending that has been reported.
    pub reported: u8,
    /// 1 if it began with a SYN or an empty datagram.
    pub awaits_answer: u8,
    /// 1 if the request had a conntrack entry when it left.
    pub tracked: u8,
    /// The flow after this node's NAT.
    pub last: Flow,
    pub slot: u32,
    /// Its own place in the table.
    pub index: u32,
    pub entry_ifindex: u32,
    pub exit_ifindex: u32,
    pub conntrack_mark: u32,
    pub answer_ifindex: u32,
    pub left_at: u64,
    pub answer_entered_at: u64,
    pub answer_left_at: u64,
    pub answer: Segment,
    pub sender: Sender,
    /// When the attempt began whose place this one took; and the same for the last there that was not accepted.
    pub displaced: u64,
    pub displaced_failure: u64,
    /// Its newest drop, routine ones aside.
    pub drop: Sighting,
}

/// Those of a handshake's flow, before and after NAT.
#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct Ports {
    pub clients: [u16; 2],
    pub servers: [u16; 2],
}

impl Ports {
    #[inline(always)]
    pub fn of(Handshake { first, last, .. }: &Handshake) -> Self {
        Self {
            clients: [first.client_port, last.client_port],
            servers: [first.server_port, last.server_port],
        }
    }
}

/// As an event's origin: whoever holds the client's address, for which conntrack vouches.
pub const ORIGIN_BY_ADDRESS: u32 = u32::MAX;

/// As much of an attempt's entry as its failure needs besides, since a busy client's table forgets it within
/// milliseconds. All is 0 if the failure is no attempt's.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Steps {
    pub last: Flow,
    pub left_at: u64,
    pub answer_entered_at: u64,
    pub answer_left_at: u64,
    pub sequence: u32,
    pub entry_ifindex: u32,
    pub exit_ifindex: u32,
    pub answer_ifindex: u32,
    pub conntrack_mark: u32,
    pub awaits_answer: u16,
    pub tracked: u16,
}

/// A failure, or a watched packet. For the latter only `sighting` and `first` count.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Event {
    pub sighting: Sighting,
    /// The flow as it was first seen.
    pub first: Flow,
    pub steps: Steps,
    pub started: u64,
    pub answer: Segment,
    pub sender: Sender,
    pub stall: Stall,
    pub closing: Closing,
    pub fold_key: u64,
    /// The total of that entry of the fold table so far.
    pub fold_total: u64,
    pub fold_index: u32,
    /// A slot, or [`ORIGIN_BY_ADDRESS`].
    pub origin: u32,
    /// 0 if the attempt has been counted before, else 1.
    pub weight: u32,
    /// The interface to name when the origin is the stray slot.
    pub stray_ifindex: u32,
    /// One of [`ending`].
    pub ending: u32,
    /// 1 for a drop that healthy traffic causes too.
    pub routine: u32,
    /// What a cgroup program made `connect` return.
    pub returned: i64,
}

/// Where a namespace's `connect` calls were last sent to this server, by a cgroup program or by the caller itself.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Translation {
    pub server: Address,
    pub dialled: Address,
    pub server_port: u16,
    pub dialled_port: u16,
    pub netns: u32,
    /// The first and the last call. Between them, no call that dialled anything else reached this server.
    pub since: u64,
    pub last: u64,
}

/// Counts the repeats of one failure.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Fold {
    pub key: u64,
    pub reported_at: u64,
    /// The repeats that got no report. It runs on when another key takes the entry, so no count is lost to a
    /// race with the reader.
    pub total: u64,
    /// How many repeats have had a report since `reported_at`.
    pub told: u32,
    /// That of the last report.
    pub client_port: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Spending {
    pub second: u32,
    pub events: u32,
}

/// What one slot has spent and lost.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Account {
    pub spending: [Spending; Budget::KINDS],
    /// Failures that were over the budget.
    pub over_budget: u64,
    /// Failures that found the ring buffer full.
    pub overflowed: u64,
    /// For two spells from then, the SYNs of one of its clients entered with no record.
    pub syn_storm_at: u64,
}

/// What one client beyond an uplink has spent and lost.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ClientAccount {
    pub address: Address,
    /// The uplink's.
    pub slot: u64,
    pub spending: Spending,
    /// Failures that were over the budget. The client's own node counts handshakes too, so they are kept apart.
    pub handshakes: u64,
    pub others: u64,
}

/// The tunnels that the programs can look into.
pub mod tunnel {
    pub const VXLAN: u32 = 1;
    pub const GENEVE: u32 = 2;
    pub const IPIP: u32 = 3;

    /// IPIP has the port 0.
    pub const fn key(protocol: u32, port: u16) -> u32 {
        protocol << 16 | port as u32
    }
}

/// An interface of the node that belongs to a pod or leads out.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Interface {
    pub slot: u32,
    /// The index of the bridge or bond that it is a port of, or 0.
    pub master: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub tcp_watches: u32,
    pub udp_watches: u32,
}
