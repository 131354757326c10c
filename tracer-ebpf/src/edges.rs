//! Counts TCP handshakes by client and server, once each has ended.

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use tracer_common::edges::{EdgeCount, FIRST_HASH, PROBE_TIMEOUT_SECONDS};
use tracer_common::hash::of_address;
use tracer_common::limits::{Budget, NODE_SLOT, SIZED_AT_LOAD, WIDE_SLOTS};
use tracer_common::packet::{Address, TCP};
use tracer_common::tables::Handshake;

use crate::budgets::afford;
use crate::closings::offset;
use crate::kernel::{self, Socket, add, layout, mix, read};
use crate::words;

/// The agent takes the entries out as it reads them.
#[map]
static EDGES: HashMap<u64, EdgeCount> = HashMap::with_max_entries(SIZED_AT_LOAD, BPF_F_NO_PREALLOC);

/// Too large for the stack.
#[unsafe(no_mangle)]
// SAFETY: it is made of integers.
static NO_COUNT: EdgeCount = unsafe { core::mem::zeroed() };

/// A socket of this node leaves SYN_SENT.
#[inline(always)]
pub fn dialled(socket: Socket, handshake: &Handshake, is_accepted: bool) {
    let of_probes = PROBE_TIMEOUT_SECONDS * u64::from(offset!(closing.jiffies_per_second));
    if offset!(meter.known) != 0 && read::<u64>(socket.0, offset!(meter.receive_timeout)) == of_probes {
        return;
    }
    if let Some(count) = count_of(handshake) {
        add(if is_accepted { &mut count.accepted } else { &mut count.failed }, 1);
    }
}

/// The answer to a handshake leaves the node.
#[inline(always)]
pub fn accepted_from_beyond(handshake: &Handshake) {
    if is_from_beyond(handshake)
        && handshake.first.protocol == TCP
        && let Some(count) = count_of(handshake)
    {
        add(&mut count.accepted, 1);
    }
}

#[inline(always)]
fn is_from_beyond(handshake: &Handshake) -> bool {
    handshake.slot != NODE_SLOT && handshake.slot < WIDE_SLOTS
}

#[inline(never)]
fn count_of(handshake: &Handshake) -> Option<&'static mut EdgeCount> {
    let key = key_of(handshake);
    if let Some(count) = find(key) {
        return Some(count);
    }
    let new = if afford(handshake.slot, Budget::Edge, kernel::now()) { insert(key) } else { None };
    let Some(count) = new else { return insert(handshake.slot.into()) };
    words::copy(&mut count.first, &handshake.first);
    words::copy(&mut count.last, &handshake.last);
    (count.command, count.slot) = (handshake.sender.command, handshake.slot.into());
    // SAFETY: it comes from a reference.
    unsafe { core::ptr::write_volatile(&mut count.started, handshake.started) };
    Some(count)
}

/// The internet's clients share one key, since there is no end of them.
#[inline(never)]
fn key_of(handshake: &Handshake) -> u64 {
    let (flow, command) = (&handshake.first, &handshake.sender.command);
    let mut key = mix(layout!(hash_seed), u64::from(handshake.slot) << 16 | u64::from(flow.server_port));
    for word in [flow.server[0], flow.server[1], command[0], command[1]] {
        key = mix(key, word);
    }
    if !is_from_beyond(handshake) || is_private(&flow.client) {
        key = of_address(key, &flow.client);
    }
    key | FIRST_HASH
}

#[inline(always)]
fn is_private(address: &Address) -> bool {
    if address[0] != 0 {
        return u64::from_be(address[0]) >> 57 == 0xfc >> 1;
    }
    let v4 = u64::from_be(address[1]) as u32;
    v4 >> 24 == 10 || v4 >> 20 == 0xac1 || v4 >> 16 == 0xc0a8 || v4 >> 22 == 0x6440 >> 6
}

#[inline(never)]
fn find(key: u64) -> Option<&'static mut EdgeCount> {
    // SAFETY: RCU keeps the value until the program ends, and it is made of integers.
    EDGES.get_ptr_mut(key).map(|pointer| unsafe { &mut *pointer })
}

#[inline(never)]
fn insert(key: u64) -> Option<&'static mut EdgeCount> {
    find(key).or_else(|| {
        // Another CPU may have been quicker.
        #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would not fit on the stack")]
        let _ = EDGES.insert(key, &NO_COUNT, BPF_NOEXIST.into());
        find(key)
    })
}
