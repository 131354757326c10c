//! Lets the SYNs of a client in a storm enter with no record, since their drops are only going to be counted.
//!
//! One that is not dropped is recorded as it leaves the node.

use core::mem::MaybeUninit;

use tracer_common::hash;
use tracer_common::packet::{Address, Flow, TCP};

use super::{headers, spell};
use crate::fast_path::is_any_watched;
use crate::kernel::{layout, volatile};
use crate::notes::Note;
use crate::passage::Packet;
use crate::words;

const CLIENT_COUNT: usize = 64;

#[repr(C)]
struct Client {
    key: u64,
    spell: u64,
}

/// The spell of the newest storm, and 0 once that is over. It spares other SYNs all of this.
static mut NEWEST: u64 = 0;
static mut CLIENTS: [Client; CLIENT_COUNT] = [const { Client { key: 0, spell: 0 } }; CLIENT_COUNT];

#[inline(always)]
fn key(ifindex: u32, address: &Address) -> u64 {
    hash::of_address(layout!(hash_seed) ^ u64::from(ifindex), address)
}

#[inline(always)]
fn client(key: u64) -> &'static mut Client {
    let place = hash::place(key, CLIENT_COUNT as u32);
    // SAFETY: the index is within the table. A race can only replace one whole word.
    unsafe { &mut *(&raw mut CLIENTS).cast::<Client>().add(volatile(&place) as usize % CLIENT_COUNT) }
}

/// It holds for this spell and the next.
#[inline(always)]
pub fn begin(ifindex: u32, address: &Address, spell: u64) {
    let key = key(ifindex, address);
    *client(key) = Client { key, spell };
    // SAFETY: it is one word.
    unsafe { NEWEST = spell };
}

/// Whether the packet is such a SYN. Its note then says so.
#[inline(always)]
pub fn spares(packet: &Packet) -> bool {
    // SAFETY: it is one word.
    let is_spared = unsafe { NEWEST != 0 } && is_of_a_storm(packet.header, packet.ifindex);
    if is_spared {
        Note::of(packet.skb).set_unrecorded(packet.ifindex);
    }
    is_spared
}

#[inline(always)]
fn is_of_a_storm(header: u64, ifindex: u32) -> bool {
    let spell = spell();
    // SAFETY: it is one word.
    unsafe {
        if spell.wrapping_sub(NEWEST) > 1 {
            NEWEST = 0;
            return false;
        }
    }
    let mut flow = MaybeUninit::<Flow>::uninit();
    // SAFETY: it lies on the stack, and is made of integers.
    let flow = unsafe { words::clear(flow.as_mut_ptr()) };
    headers::read_into(flow, header);
    let key = key(ifindex, &flow.client);
    let client = client(key);
    flow.protocol == TCP && client.key == key && spell.wrapping_sub(client.spell) <= 1 && !is_any_watched()
}
