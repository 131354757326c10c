//! Reads the kernel's structures, at the offsets that the agent found in BTF.

use core::mem::MaybeUninit;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated;
use aya_ebpf::programs::{BtfTracePointContext, TcContext};
pub use tracer_common::hash::mix;
use tracer_common::layout::{ABSENT, CAST_BYTES, CAST_PLACEHOLDER, Layout};

pub const ETHERTYPE_IPV4: u16 = 0x0800_u16.to_be();
pub const ETHERTYPE_IPV6: u16 = 0x86dd_u16.to_be();
pub const ETHERTYPE_VLAN: u16 = 0x8100_u16.to_be();
pub const ETHERTYPE_SERVICE_VLAN: u16 = 0x88a8_u16.to_be();
pub const AF_INET: u16 = 2;

#[unsafe(no_mangle)]
// SAFETY: a `Layout` is made of integers. The loader fills it in.
pub static LAYOUT: Layout = unsafe { core::mem::zeroed() };

/// One field of the running kernel's [`Layout`].
macro_rules! layout {
    ($field:ident) => {
        $crate::kernel::volatile(&$crate::kernel::LAYOUT.$field)
    };
}
pub(crate) use layout;

/// Reads a value that the compiler must not take for a constant.
#[inline(always)]
pub fn volatile<T: Copy>(value: &T) -> T {
    // SAFETY: it comes from a reference.
    unsafe { core::ptr::read_volatile(value) }
}

/// Reads integers from kernel memory. A bad address gives zeros.
#[inline(always)]
pub fn read<T: Copy>(base: u64, offset: u32) -> T {
    const { assert!(size_of::<T>() <= CAST_BYTES) };
    let (address, cast_type) = (base.wrapping_add(offset.into()), layout!(cast_type));
    // The verifier knows which way this goes, and removes the other.
    if cast_type != 0 {
        // SAFETY: the loader has made it a call of `bpf_rdonly_cast`, which the verifier turns into a move.
        // The kernel guards each load from the result.
        return unsafe {
            let cast: extern "C" fn(u64, u32) -> *const T = core::mem::transmute(CAST_PLACEHOLDER as usize);
            cast(address, cast_type).read_volatile()
        };
    }
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the address, and fills the whole value whether it fails or not.
    unsafe {
        generated::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
        value.assume_init()
    }
}

/// Reads from a tracepoint's argument, or what that points to, if `typed_reads` allows it. The verifier must know the
/// offset, and checks it against BTF.
#[inline(always)]
pub fn field<T: Copy>(owner: u64, offset: u32) -> T {
    // SAFETY: the kernel turns a bad address into zeros.
    unsafe { core::ptr::read_volatile((owner + u64::from(offset)) as *const T) }
}

/// The same on any kernel. It is for integers, and for pointers to structs that are only read from in turn.
#[inline(always)]
pub fn peek<T: Copy>(owner: u64, offset: u32) -> T {
    if layout!(typed_reads) != 0 { field(owner, offset) } else { read(owner, offset) }
}

/// Holds its own address, from the first use on.
static mut ANCHOR: u64 = 0;

/// A pointer as a plain number, on which the verifier allows any arithmetic.
///
/// It takes the distance between two pointers for a number, and also whatever is read from a map.
#[inline(always)]
pub fn address_of<T>(pointer: *const T) -> u64 {
    let (anchor, mut distance) = (&raw mut ANCHOR, pointer as u64);
    // SAFETY: whoever writes the anchor writes the same word. The instruction subtracts two registers.
    unsafe {
        if anchor.read_volatile() == 0 {
            anchor.write_volatile(anchor as u64);
        }
        core::arch::asm!("{0} -= {1}", inout(reg) distance, in(reg) anchor);
        distance.wrapping_add(anchor.read_volatile())
    }
}

/// Only for an argument that points to a structure.
#[inline(always)]
pub fn first_argument(context: &BtfTracePointContext) -> u64 {
    address_of(context.arg::<u64>(0) as *const u8)
}

#[inline(always)]
pub fn argument(context: &impl EbpfContext, position: u32) -> u64 {
    read(context.as_ptr() as u64, position * 8)
}

#[inline(always)]
pub fn optional_argument(context: &BtfTracePointContext, position: u32) -> Option<u64> {
    (position != ABSENT).then(|| argument(context, position))
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { generated::bpf_ktime_get_ns() }
}

/// Adds without losing another CPU's addition. Atomics that return a value would need Linux 5.12.
#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    // SAFETY: the instruction touches only the counter, which is aligned.
    unsafe { core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) counter, in(reg) amount) }
}

#[derive(Clone, Copy)]
pub struct Skb(pub u64);

impl Skb {
    /// At run time a classifier's context is the `sk_buff` itself.
    #[inline(always)]
    pub fn of_classifier(context: &TcContext) -> Self {
        Self(address_of(context.as_ptr()))
    }

    #[inline(always)]
    pub fn is_ip(self) -> bool {
        matches!(self.ethertype(), ETHERTYPE_IPV4 | ETHERTYPE_IPV6)
    }

    #[inline(always)]
    pub fn ethertype(self) -> u16 {
        read(self.0, layout!(skb_protocol))
    }

    /// From `data` on, with what lies outside the linear part.
    #[inline(always)]
    pub fn length(self) -> u32 {
        read(self.0, layout!(skb_len))
    }

    #[inline(always)]
    pub fn device(self) -> Device {
        Device(read(self.0, layout!(skb_dev)))
    }

    /// The device of its route.
    #[inline(always)]
    pub fn route_device(self) -> Device {
        // The lowest bit says whether the route is reference-counted.
        let route = read::<u64>(self.0, layout!(skb_dst)) & !1;
        Device(if route == 0 { 0 } else { read(route, layout!(dst_dev)) })
    }

    #[inline(always)]
    pub fn socket(self) -> Socket {
        Socket(read(self.0, layout!(skb_sk)))
    }

    #[inline(always)]
    pub fn in_ifindex(self) -> u32 {
        read(self.0, layout!(skb_iif))
    }

    /// Its conntrack entry's address, with its state in the lowest bits.
    #[inline(always)]
    pub fn conntrack(self) -> u64 {
        if layout!(skb_nfct) == ABSENT { 0 } else { read(self.0, layout!(skb_nfct)) }
    }

    #[inline(always)]
    pub fn packet_type(self) -> u8 {
        self.bits(layout!(skb_pkt_type)) & 7
    }

    /// 1 if the kernel has summed the packet up itself, and found the checksum wrong.
    #[inline(always)]
    pub fn failed_checksum(self) -> u8 {
        self.bits(layout!(skb_csum_complete_sw)) & !self.bits(layout!(skb_csum_valid)) & 1
    }

    #[inline(always)]
    fn bits(self, first: u32) -> u8 {
        read::<u8>(self.0, first / 8) >> (first % 8)
    }

    #[inline(always)]
    pub fn data(self) -> u64 {
        read(self.0, layout!(skb_data))
    }

    #[inline(always)]
    pub fn network_header(self) -> u64 {
        self.head() + u64::from(read::<u16>(self.0, layout!(skb_network_header)))
    }

    /// Where its linear part ends.
    #[inline(always)]
    pub fn tail(self) -> u64 {
        self.head() + u64::from(read::<u32>(self.0, layout!(skb_tail)))
    }

    #[inline(always)]
    pub fn head(self) -> u64 {
        read(self.0, layout!(skb_head))
    }
}

#[derive(Clone, Copy)]
pub struct Device(pub u64);

impl Device {
    #[inline(always)]
    pub fn ifindex(self) -> u32 {
        read(self.0, layout!(dev_ifindex))
    }

    #[inline(always)]
    pub fn netns(self) -> u32 {
        netns_of(self.0, layout!(dev_net))
    }
}

#[derive(Clone, Copy)]
pub struct Socket(pub u64);

impl Socket {
    #[inline(always)]
    pub fn netns(self) -> u32 {
        netns_of(self.0, layout!(sk_net))
    }

    #[inline(always)]
    pub fn state(self) -> u8 {
        read(self.0, layout!(sk_state))
    }
}

/// The inode of the namespace that a structure points to; 0 if there is no structure.
#[inline(always)]
fn netns_of(owner: u64, net_offset: u32) -> u32 {
    if owner == 0 { 0 } else { read(read(owner, net_offset), layout!(net_inode)) }
}
