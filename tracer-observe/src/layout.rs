//! Reads from BTF what the programs need to know of the running kernel.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::mem::offset_of;
use std::ops::Range;
use std::{fs, io};

use tracer_common::layout::{ABSENT, CLASSIFIED_REASONS, ConntrackLayout, Layout, Span, Tuple, reason};

use crate::btf::Btf;
use crate::symbols::Symbols;
use crate::{Error, closings, meter, stalls};

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
pub const CONNTRACK_BTF: &str = "/sys/kernel/btf/nf_conntrack";
/// Netfilter's, and then each name that the freeing function has had, with that of a part split off it.
const FUNCTIONS: [&str; 7] = [
    "nf_hook_slow",
    "sk_skb_reason_drop",
    "sk_skb_reason_drop.part.0",
    "kfree_skb_reason",
    "kfree_skb_reason.part.0",
    "kfree_skb",
    "kfree_skb.part.0",
];

/// The features to do without, though the kernel has them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mask {
    pub drop_reasons: bool,
    pub tcx: bool,
    pub casts: bool,
}

pub struct Kernel {
    pub layout: Layout,
    /// `None` while conntrack is a module that is not loaded.
    pub conntrack: Option<ConntrackLayout>,
    /// The names of drop reasons, by number.
    pub reasons: HashMap<u32, String>,
}

impl Kernel {
    pub fn read() -> Result<Self, Error> {
        let file = fs::read(KERNEL_BTF).map_err(Error::NoBtf)?;
        let btf =
            Btf::default().with(&file).ok_or_else(|| Error::NoBtf(io::ErrorKind::InvalidData.into()))?;
        let reasons: HashMap<_, _> = (btf.enumerators("skb_drop_reason").into_iter())
            .map(|(number, name)| (number, name.trim_start_matches("SKB_DROP_REASON_").to_owned()))
            .collect();
        let layout = layout(&btf, &reasons)?;
        let conntrack = conntrack(&btf).or_else(|| conntrack(&btf.with(&fs::read(CONNTRACK_BTF).ok()?)?));
        Ok(Self { layout, conntrack, reasons })
    }

    pub fn with_symbols(mut self, symbols: &Symbols) -> Self {
        let spans = symbols.spans(FUNCTIONS).map(|it| it.map(|Range { start, end }| Span { start, end }));
        let [filtering, freeing @ ..] = spans;
        // A program that can read the stack keeps `kernel.perf_event_max_stack` from being changed.
        let split = freeing.as_chunks().0.iter().find_map(|&[whole, part]| part.and(whole));
        (self.layout.freeing, self.layout.filtering) =
            (split.unwrap_or_default(), filtering.unwrap_or_default());
        self
    }

    pub fn masked(mut self, mask: Mask) -> Self {
        if mask.drop_reasons {
            self.reasons.clear();
            // The socket came later than the reason.
            (self.layout.drop_reason_argument, self.layout.drop_socket_argument) = (ABSENT, ABSENT);
        }
        if mask.casts {
            (self.layout.cast_function, self.layout.cast_type) = (0, 0);
        }
        self
    }
}

fn layout(btf: &Btf, reasons: &HashMap<u32, String>) -> Result<Layout, Error> {
    let bits = |path: &str| btf.bit_offset(path).ok_or_else(|| Error::UnknownKernel(path.to_owned()));
    let offset = |path: &str| bits(path).map(|bits| bits / 8);
    let optional = |path: &str| offset(path).unwrap_or(ABSENT);
    let class = |number: usize| reasons.get(&(number as u32)).map_or(reason::FAULT, |name| classify(name));
    // That struct is part of the kernel's ABI, and begins with 65 characters.
    let cast = btf.function_id("bpf_rdonly_cast").zip(btf.struct_id("new_utsname"));
    let (cast_function, cast_type) = cast.unwrap_or_default();
    Ok(Layout {
        hash_seed: RandomState::new().hash_one(()),
        freeing: Span::default(),
        filtering: Span::default(),
        reason_classes: std::array::from_fn::<_, CLASSIFIED_REASONS, _>(class),
        stall: stalls::layout(btf).unwrap_or_default(),
        closing: closings::layout(btf).unwrap_or_default(),
        meter: meter::layout(btf).unwrap_or_default(),
        drop_reason_argument: btf.argument("kfree_skb", "skb_drop_reason").unwrap_or(ABSENT),
        drop_socket_argument: btf.argument("kfree_skb", "sock").unwrap_or(ABSENT),
        cast_function,
        cast_type,
        typed_reads: 1,
        unused: 0,

        skb_dev: offset("sk_buff.dev")?,
        skb_sk: offset("sk_buff.sk")?,
        skb_dst: offset("sk_buff._skb_refdst")?,
        skb_nfct: optional("sk_buff._nfct"),
        skb_iif: offset("sk_buff.skb_iif")?,
        skb_mark: offset("sk_buff.mark")?,
        skb_protocol: offset("sk_buff.protocol")?,
        skb_network_header: offset("sk_buff.network_header")?,
        skb_tail: offset("sk_buff.tail")?,
        skb_head: offset("sk_buff.head")?,
        skb_data: offset("sk_buff.data")?,
        skb_len: offset("sk_buff.len")?,
        skb_pkt_type: bits("sk_buff.pkt_type")?,
        skb_csum_complete_sw: bits("sk_buff.csum_complete_sw")?,
        skb_csum_valid: bits("sk_buff.csum_valid")?,
        skb_tc_skip_classify: bits("sk_buff.tc_skip_classify").unwrap_or(ABSENT),

        dev_ifindex: offset("net_device.ifindex")?,
        dev_net: offset("net_device.nd_net.net")?,
        dst_dev: offset("dst_entry.dev")?,
        net_inode: offset("net.ns.inum")?,

        sk_net: offset("sock_common.skc_net.net")?,
        sk_family: offset("sock_common.skc_family")?,
        sk_state: offset("sock_common.skc_state")?,
        sk_protocol: offset("sock.sk_protocol")?,
        sk_uid: offset("sock.sk_uid")?,
        sk_err: offset("sock.sk_err")?,
        sk_max_ack_backlog: offset("sock.sk_max_ack_backlog")?,
        // Before 5.15 the word holds the pointer unless cgroup v1's network controllers use it. Then it matches none.
        sk_cgroup: offset("sock.sk_cgrp_data.cgroup").unwrap_or_else(|_| optional("sock.sk_cgrp_data.val")),
        sk_source_v4: offset("sock_common.skc_rcv_saddr")?,
        sk_destination_v4: offset("sock_common.skc_daddr")?,
        sk_source_v6: optional("sock_common.skc_v6_rcv_saddr"),
        sk_destination_v6: optional("sock_common.skc_v6_daddr"),
        sk_source_port: offset("inet_sock.inet_sport")?,
        sk_destination_port: offset("sock_common.skc_dport")?,
        tcp_snd_una: offset("tcp_sock.snd_una")?,

        task_leader: offset("task_struct.group_leader")?,
        task_comm: offset("task_struct.comm")?,
        task_cred: offset("task_struct.cred")?,
        task_nsproxy: offset("task_struct.nsproxy")?,
        task_cgroups: optional("task_struct.cgroups"),
        cgroups_default: optional("css_set.dfl_cgrp"),
        cred_uid: offset("cred.uid")?,
        nsproxy_mount: offset("nsproxy.mnt_ns")?,
        mount_inode: offset("mnt_namespace.ns.inum")?,
    })
}

fn conntrack(btf: &Btf) -> Option<ConntrackLayout> {
    let original = btf.offset("nf_conn.tuplehash")? + btf.offset("nf_conntrack_tuple_hash.tuple")?;
    let tuple = [
        ("src.u3", offset_of!(Tuple, source)),
        ("src.u", offset_of!(Tuple, source_port)),
        ("src.l3num", offset_of!(Tuple, family)),
        ("dst.u3", offset_of!(Tuple, destination)),
        ("dst.u", offset_of!(Tuple, destination_port)),
        ("dst.protonum", offset_of!(Tuple, protocol)),
    ];
    let offset = |path: &str| btf.offset(&format!("nf_conntrack_tuple.{path}"));
    if tuple.iter().any(|&(path, ours)| offset(path) != Some(ours as u32)) {
        return None;
    }
    let tcp_flags = btf.offset("nf_conn.proto.tcp.seen")? + btf.offset("ip_ct_tcp_state.flags")?;
    Some(ConntrackLayout {
        known: 1,
        original,
        reply: original + btf.size("nf_conntrack_tuple_hash")?,
        mark: btf.offset("nf_conn.mark").unwrap_or(ABSENT),
        tcp_state: btf.offset("nf_conn.proto.tcp.state")?,
        tcp_flags: [tcp_flags, tcp_flags + btf.size("ip_ct_tcp_state")?],
    })
}

/// This only chooses the budget that a drop is paid from, so that routine ones cannot crowd out faults.
fn classify(name: &str) -> u8 {
    const TCP_FAULTS: [&str; 6] = ["CSUM", "LISTEN_OVERFLOW", "MINTTL", "MD5", "AO", "AUTH"];
    let routine_for_tcp = |rest: &str| !TCP_FAULTS.iter().any(|fault| rest.starts_with(fault));
    match name {
        "SKB_CONSUMED" | "OTHERHOST" => reason::NO_LOSS,
        "QUEUE_PURGE" => reason::UNREAD,
        "SOCKET_CLOSE" => reason::ROUTINE,
        "NO_SOCKET" => reason::ROUTINE_LATER,
        "NOT_SPECIFIED" | "SKB_NOT_DROPPED_YET" => reason::VAGUE,
        _ if name.strip_prefix("TCP_").is_some_and(routine_for_tcp) => reason::ROUTINE,
        _ => reason::FAULT,
    }
}
