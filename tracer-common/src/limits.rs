//! The size of each table, and how it is shared out.
//!
//! A *slot* stands for one origin of packets: the node, an uplink or a pod. Each slot has its own part of
//! the handshake and fold tables and its own budgets, so that no origin can crowd out another.

/// The node's own sockets.
pub const NODE_SLOT: u32 = 0;
/// Packets that came in by an interface that is neither a pod's nor an uplink.
pub const STRAY_SLOT: u32 = 1;
/// Slots below this one are never a pod's, and have more room.
pub const WIDE_SLOTS: u32 = 8;
/// The size of a map that grows with the node. No kernel takes it, so the loader must give the real one.
pub const SIZED_AT_LOAD: u32 = 0;
/// Members of bonds that are uplinks.
pub const MAX_BOND_MEMBERS: u32 = 64;
/// Distinct protocols and ports of tunnel devices.
pub const MAX_TUNNELS: u32 = 16;

/// How many neighbouring entries of a table one key may take.
pub const WAYS: u32 = 4;
/// A good handshake makes room as if it were this much older.
pub const SUCCESS_HANDICAP_NANOS: u64 = 60_000_000_000;
pub const WIDE_HANDSHAKES: u32 = 512;
pub const NARROW_HANDSHAKES: u32 = 64;

pub const FAILURE_FOLDS: u32 = 48;
pub const ROUTINE_FOLDS: u32 = 16;
pub const FOLDS_PER_SLOT: u32 = FAILURE_FOLDS + ROUTINE_FOLDS;
/// For this long, only the first repeats of a reported failure get reports of their own. The rest are counted.
pub const FOLD_NANOS: u64 = 1_000_000_000;
pub const TOLD_CONNECTIONS: u32 = 50;
pub const TOLD_DATAGRAMS: u32 = 10;
/// Clients beyond the uplinks that can have a budget of their own at one time.
pub const REMOTE_CLIENTS: u32 = 1024;
/// A pod's new failures a second, on its own node and on each other.
pub const CLIENT_FAILURES: u32 = 50;
/// So many of those are paid from [`Budget::Quiet`].
pub const QUIET_FAILURES: u32 = 8;
/// A storm's drops are counted unexamined for at most this long: 160 ms with the slowest tick.
pub const SPELL_JIFFIES: u64 = 16;
pub const LONGEST_JIFFY_NANOS: u64 = 10_000_000;

/// Distinct watches at one time.
pub const MAX_WATCHES: u32 = 256;
/// Watched flows whose form after NAT is remembered.
pub const MAX_FOLLOWED: u32 = 2048;

pub const FAILURE_RING_BYTES: u32 = 512 * 1024;
pub const WATCH_RING_BYTES: u32 = 1024 * 1024;

/// What an event is paid from. Each slot has one budget of each kind.
#[derive(Clone, Copy)]
pub enum Budget {
    /// Failures that are no repeat.
    Failure,
    /// The first few of each client beyond an uplink, so that several scans together hide no other client.
    Quiet,
    /// Repeats, each of which may have another cause on another node.
    Repeat,
    /// Drops that healthy traffic causes too, such as a closed connection's last packets.
    Routine,
    /// The handshakes and probes of watched flows.
    Watched,
    /// Their other datagrams and drops.
    WatchedBulk,
    /// New connections whose statistics are kept.
    Sample,
    /// Calls that the agent has not been told of since it last looked.
    Edge,
}

impl Budget {
    pub const KINDS: usize = 8;

    pub const fn per_second(self, slot: u32) -> u32 {
        match self {
            Self::Edge if slot < WIDE_SLOTS => 400,
            Self::Failure | Self::Quiet | Self::Repeat if slot < WIDE_SLOTS => 200,
            Self::Failure | Self::Quiet => CLIENT_FAILURES,
            Self::Repeat | Self::Edge => 100,
            Self::Routine => 10,
            Self::Watched => 1000,
            Self::WatchedBulk => 200,
            Self::Sample => 50,
        }
    }
}

/// The index of a slot's first handshake.
pub const fn handshakes_start(slot: u32) -> u32 {
    if slot < WIDE_SLOTS {
        slot * WIDE_HANDSHAKES
    } else {
        WIDE_SLOTS * WIDE_HANDSHAKES + (slot - WIDE_SLOTS) * NARROW_HANDSHAKES
    }
}

/// How many handshakes a slot holds: a power of two.
pub const fn handshakes_in(slot: u32) -> u32 {
    if slot < WIDE_SLOTS { WIDE_HANDSHAKES } else { NARROW_HANDSHAKES }
}

/// The pairs of a namespace and a backend whose Service is remembered under socket load balancing.
pub const TRANSLATIONS: u32 = 2048;
