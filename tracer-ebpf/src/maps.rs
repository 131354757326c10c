//! The maps that the agent reads or writes.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use tracer_common::layout::ConntrackLayout;
use tracer_common::limits::{self, SIZED_AT_LOAD};
use tracer_common::packet::Flow;
use tracer_common::tables::{Account, ClientAccount, Fold, Handshake, Interface, Ports, Settings};

/// The slot of each namespace of this node, by inode. No other namespace is ever looked at.
#[map]
static NAMESPACES: HashMap<u32, u32> = HashMap::with_max_entries(SIZED_AT_LOAD, 0);

#[map]
static INTERFACES: HashMap<u32, Interface> = HashMap::with_max_entries(SIZED_AT_LOAD, 0);

/// The index of each member's bond.
#[map]
static BONDS: HashMap<u32, u32> = HashMap::with_max_entries(limits::MAX_BOND_MEMBERS, 0);

#[map]
pub static SETTINGS: Array<Settings> = Array::with_max_entries(1, 0);

#[map]
pub static CONNTRACK: Array<ConntrackLayout> = Array::with_max_entries(1, 0);

/// For each watch, how many of its packets could not be reported.
#[map]
pub static WATCHES: HashMap<Flow, u64> = HashMap::with_max_entries(limits::MAX_WATCHES, 0);

#[map]
pub static HANDSHAKES: Array<Handshake> = Array::with_max_entries(SIZED_AT_LOAD, 0);

/// The agent searches these, and reads only the handshakes that may be the ones it wants.
#[map]
pub static HANDSHAKE_PORTS: Array<Ports> = Array::with_max_entries(SIZED_AT_LOAD, BPF_F_MMAPABLE);

#[map]
pub static FOLDS: Array<Fold> = Array::with_max_entries(SIZED_AT_LOAD, 0);

#[map]
pub static ACCOUNTS: Array<Account> = Array::with_max_entries(SIZED_AT_LOAD, BPF_F_MMAPABLE);

#[map]
pub static CLIENT_ACCOUNTS: Array<ClientAccount> =
    Array::with_max_entries(limits::REMOTE_CLIENTS, BPF_F_MMAPABLE);

#[map]
pub static FAILURES: RingBuf = RingBuf::with_byte_size(limits::FAILURE_RING_BYTES, 0);

#[map]
pub static WATCHED: RingBuf = RingBuf::with_byte_size(limits::WATCH_RING_BYTES, 0);

/// An element of an array, to be changed in place.
#[inline(always)]
pub fn element<T>(array: &Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: an array's elements outlive the program. They hold only integers, so a race with
    // another CPU can garble one record and nothing more.
    array.get_ptr_mut(index).map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn namespace_slot(netns: u32) -> Option<u32> {
    // SAFETY: the value is copied at once, and RCU keeps it until the program ends.
    unsafe { NAMESPACES.get(netns).copied() }
}

/// Only for an index in the node's namespace.
#[inline(always)]
pub fn interface(ifindex: u32) -> Option<Interface> {
    // SAFETY: the value is copied at once, and RCU keeps it until the program ends.
    unsafe { INTERFACES.get(ifindex).copied() }
}

/// Only for an index in the node's namespace.
#[inline(always)]
pub fn bond_of(member: u32) -> Option<u32> {
    // SAFETY: the value is copied at once, and RCU keeps it until the program ends.
    unsafe { BONDS.get(member).copied() }
}
