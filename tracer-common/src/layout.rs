//! What differs between kernels. The agent reads it from BTF; offsets are in bytes.

use crate::closing::ClosingLayout;
use crate::meter::MeterLayout;
use crate::stall::StallLayout;

/// Stands for a field or an argument that this kernel lacks.
pub const ABSENT: u32 = u32::MAX;
/// Drop reasons from this number on belong to subsystems, and count as [`reason::FAULT`].
pub const CLASSIFIED_REASONS: usize = 256;
/// The programs call this number where they mean `bpf_rdonly_cast`. The loader puts that function's own in its place.
pub const CAST_PLACEHOLDER: u32 = 0x7472_6163;
/// How far past a cast address the programs may load.
pub const CAST_BYTES: usize = 64;

/// What a drop reason says about a drop.
pub mod reason {
    pub const FAULT: u8 = 0;
    /// Nothing was lost: the packet was used, or was another host's.
    pub const NO_LOSS: u8 = 1;
    /// Healthy traffic causes it.
    pub const ROUTINE: u8 = 2;
    /// A fault for a request that opens a flow, and routine for later packets.
    pub const ROUTINE_LATER: u8 = 3;
    /// A fault for a handshake or a datagram, and routine for later packets.
    pub const VAGUE: u8 = 4;
    /// It lay in a socket that was closed, as the last FIN of most connections does. Only a watch wants it.
    pub const UNREAD: u8 = 5;
}

/// A kernel function's addresses. It is empty if they are hidden.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    #[inline(always)]
    pub fn contains(self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.end.wrapping_sub(self.start)
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Layout {
    /// Keeps a pod from choosing flows that collide with another's.
    pub hash_seed: u64,
    /// The function that holds the tracepoint `kfree_skb`, if the compiler has split it.
    pub freeing: Span,
    /// The function that drops for netfilter, on kernels that give no reason for it.
    pub filtering: Span,
    pub reason_classes: [u8; CLASSIFIED_REASONS],
    pub stall: StallLayout,
    pub closing: ClosingLayout,
    pub meter: MeterLayout,
    /// Positions among the arguments of `kfree_skb`.
    pub drop_reason_argument: u32,
    pub drop_socket_argument: u32,
    /// The BTF ids of `bpf_rdonly_cast`, and of a struct that begins with [`CAST_BYTES`] bytes. Both are 0 without it.
    pub cast_function: u32,
    pub cast_type: u32,
    /// 1 if the programs may load from a tracepoint's arguments by their types, as every known kernel allows.
    pub typed_reads: u32,
    pub unused: u32,

    pub skb_dev: u32,
    pub skb_sk: u32,
    pub skb_dst: u32,
    pub skb_nfct: u32,
    pub skb_iif: u32,
    pub skb_mark: u32,
    pub skb_protocol: u32,
    pub skb_network_header: u32,
    pub skb_tail: u32,
    pub skb_head: u32,
    pub skb_data: u32,
    pub skb_len: u32,
    /// These four are in bits.
    pub skb_pkt_type: u32,
    pub skb_csum_complete_sw: u32,
    pub skb_csum_valid: u32,
    pub skb_tc_skip_classify: u32,

    pub dev_ifindex: u32,
    pub dev_net: u32,
    pub dst_dev: u32,
    pub net_inode: u32,

    pub sk_net: u32,
    pub sk_family: u32,
    pub sk_state: u32,
    pub sk_protocol: u32,
    pub sk_uid: u32,
    pub sk_err: u32,
    pub sk_max_ack_backlog: u32,
    pub sk_cgroup: u32,
    pub sk_source_v4: u32,
    pub sk_destination_v4: u32,
    pub sk_source_v6: u32,
    pub sk_destination_v6: u32,
    pub sk_source_port: u32,
    pub sk_destination_port: u32,
    pub tcp_snd_una: u32,

    pub task_leader: u32,
    pub task_comm: u32,
    pub task_cred: u32,
    pub task_nsproxy: u32,
    pub task_cgroups: u32,
    pub cgroups_default: u32,
    pub cred_uid: u32,
    pub nsproxy_mount: u32,
    pub mount_inode: u32,
}

/// Conntrack may be a module that is loaded after the agent, so this lies in a map.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ConntrackLayout {
    /// 0 until the rest is filled in.
    pub known: u32,
    pub original: u32,
    pub reply: u32,
    pub mark: u32,
    pub tcp_state: u32,
    /// Of the flags of each direction, the original one first.
    pub tcp_flags: [u32; 2],
}

/// `struct nf_conntrack_tuple`, which is read whole. The agent checks this form against BTF.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tuple {
    pub source: [u32; 4],
    pub source_port: u16,
    pub family: u16,
    pub destination: [u32; 4],
    pub destination_port: u16,
    pub protocol: u8,
    pub direction: u8,
}
