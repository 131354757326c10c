//! Remembers by which interface each packet entered, which a bridge or a veth makes it forget.
//!
//! Notes are found by the `sk_buff`'s address, so they hold across queues and CPUs.

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::TcContext;
use tracer_common::limits::{NODE_SLOT, STRAY_SLOT};

use crate::kernel::{Skb, address_of};
use crate::maps;
use crate::work::Work;

const NOTE_BITS: u32 = 13;
pub const LOOPBACK_IFINDEX: u32 = 1;
/// Noted in place of an interface for what the node's own sockets send.
pub const FROM_NODE: u32 = 0;
/// No interface's index has this bit.
const UNRECORDED: u32 = 1 << 31;

#[repr(C)]
struct Entry {
    /// The packet's tag in the upper half and the interface in the lower, so one store writes both.
    entered: u64,
    conntrack: u64,
}

// A global costs no lookup, which matters since every packet writes here.
static mut NOTES: [Entry; 1 << NOTE_BITS] = [const { Entry { entered: 0, conntrack: 0 } }; 1 << NOTE_BITS];

/// The note of one packet.
#[derive(Clone, Copy)]
pub struct Note {
    tag: u32,
}

impl Note {
    /// The verifier allows no hashing of a pointer, but takes the distance between two for a number.
    #[inline(always)]
    pub fn of_classifier(context: &TcContext) -> Self {
        let mut distance = context.as_ptr() as u64;
        // SAFETY: a subtraction of two registers.
        unsafe { core::arch::asm!("{0} -= {1}", inout(reg) distance, in(reg) &raw const NOTES) };
        Self::at(distance)
    }

    #[inline(always)]
    pub fn of(skb: Skb) -> Self {
        Self::at(skb.0.wrapping_sub(address_of(&raw const NOTES)))
    }

    #[inline(always)]
    fn at(distance: u64) -> Self {
        Self { tag: ((distance >> 6) as u32).wrapping_mul(0x61c8_8647) }
    }

    #[inline(always)]
    fn entry(self) -> &'static mut Entry {
        // SAFETY: the index has NOTE_BITS bits. A race can only replace one whole word.
        unsafe { &mut *(&raw mut NOTES).cast::<Entry>().add((self.tag >> (32 - NOTE_BITS)) as usize) }
    }

    #[inline(always)]
    pub fn set_entered(self, ifindex: u32) {
        self.entry().entered = u64::from(self.tag) << 32 | u64::from(ifindex);
    }

    #[inline(always)]
    pub fn entered(self) -> Option<u32> {
        let word = self.entry().entered;
        ((word >> 32) as u32 == self.tag).then_some(word as u32 & !UNRECORDED)
    }

    /// For a SYN that has entered with no record in the table of handshakes.
    #[inline(always)]
    pub fn set_unrecorded(self, ifindex: u32) {
        self.set_entered(ifindex | UNRECORDED);
    }

    #[inline(always)]
    pub fn is_unrecorded(self) -> bool {
        self.entry().entered >> 31 == u64::from(self.tag) << 1 | 1
    }

    /// Keeps the node's conntrack entry, which the packet loses on its way into a pod.
    #[inline(always)]
    pub fn set_conntrack(self, conntrack: u64) {
        self.entry().conntrack = conntrack;
    }

    /// It may be an earlier packet's: compare its tuple.
    #[inline(always)]
    pub fn conntrack(self) -> u64 {
        self.entry().conntrack
    }
}

/// To the kernel a tunnel's packet is the node's own. It belongs to whoever sent the packet inside.
#[inline(never)]
pub fn find_inner_source(work: &mut Work, skb: Skb) {
    if let Some(noted) = Note::of(skb).entered()
        && let Some(interface) = maps::interface(noted)
    {
        work.source = interface.slot;
        work.source_ifindex = noted;
    }
}

/// Works out where a packet came from. `here` is the slot of the namespace that it is in.
#[inline(never)]
pub fn find_source(work: &mut Work, skb: Skb, here: u32) {
    let in_ifindex = skb.in_ifindex();
    work.event.sighting.drop.in_ifindex = in_ifindex;
    work.is_unrecorded = (in_ifindex > LOOPBACK_IFINDEX && Note::of(skb).is_unrecorded()).into();
    if in_ifindex <= LOOPBACK_IFINDEX {
        work.source = here;
        let socket = skb.socket();
        // A tunnel's packet still points to the socket of the pod whose packet it wraps.
        if socket.netns() == work.event.sighting.netns {
            work.socket = socket;
        }
        return;
    }
    work.source = STRAY_SLOT;
    if here == NODE_SLOT {
        work.event.stray_ifindex = in_ifindex;
        work.source_ifindex = in_ifindex;
        if let Some(interface) = maps::interface(in_ifindex) {
            work.source = interface.slot;
            return;
        }
    }
    let Some(noted) = Note::of(skb).entered() else { return };
    if noted == FROM_NODE && here != NODE_SLOT {
        work.source = NODE_SLOT;
    } else if let Some(interface) = maps::interface(noted)
        && (here != NODE_SLOT || interface.master == in_ifindex)
    {
        work.source = interface.slot;
        work.source_ifindex = noted;
    }
}
