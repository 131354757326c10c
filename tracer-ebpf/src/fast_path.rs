//! What runs for every packet: note where it entered, and say whether it deserves a closer look.

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::{BtfTracePointContext, TcContext};
use tracer_common::layout::ABSENT;
use tracer_common::packet::{IP_IN_IP, UDP};

use crate::dns::{self, Ports};
use crate::kernel::{
    self, ETHERTYPE_IPV4, ETHERTYPE_IPV6, ETHERTYPE_SERVICE_VLAN, ETHERTYPE_VLAN, Skb, first_argument,
    layout, peek, read,
};
use crate::maps::{self, SETTINGS};
use crate::notes::{FROM_NODE, Note};
use crate::parse::{IPV4_HEADER, IPV6_HEADER, TCP_RST, TCP_SYN, UDP_HEADER};
use crate::passage::Packet;
use crate::{node, tunnels};

const ETHERNET_HEADER: usize = 14;
const VLAN_TAG: u64 = 4;
/// Version 4 with no options.
pub const PLAIN_IPV4: u8 = 0x45;
/// As much of a TCP header as reaches its flags.
const TCP_PREFIX: usize = 14;
const PROBED_PORT_BUCKETS: usize = 4096;
/// How long replies to a probe are looked for.
const PROBE_SECONDS: u32 = 5;

/// Until when datagrams to each client port, modulo the table's size, may be replies to a probe.
static mut PROBED_PORTS: [u32; PROBED_PORT_BUCKETS] = [0; PROBED_PORT_BUCKETS];

/// The port is in network order.
#[inline(always)]
fn probe_deadline(port: u16) -> &'static mut u32 {
    // Keeps the compiler from masking before a byte swap, in which older verifiers lose the bounds.
    let port = kernel::volatile(&port);
    // SAFETY: the index is within the table. A race can only replace one whole word.
    unsafe { &mut *(&raw mut PROBED_PORTS).cast::<u32>().add(usize::from(port) % PROBED_PORT_BUCKETS) }
}

/// The monotonic clock, in units of about a second.
#[inline(always)]
pub fn seconds(nanos: u64) -> u32 {
    (nanos >> 30) as u32
}

#[inline(always)]
pub fn expect_reply(client_port: u16, now: u64) {
    *probe_deadline(client_port.to_be()) = seconds(now) + PROBE_SECONDS;
}

#[inline(always)]
pub fn ingress(context: &TcContext) -> bool {
    // SAFETY: the context is a valid `__sk_buff`.
    Note::of_classifier(context).set_entered(unsafe { (*context.skb.skb).ifindex });
    let glance = glance_at_frame(context).with_dns(|ports| dns::in_frame(context.skb.skb, ports, true));
    matters(glance, || Note::of_classifier(context).set_conntrack(0))
}

#[inline(always)]
pub fn egress(context: &TcContext) -> bool {
    // SAFETY: the context is a valid `__sk_buff`.
    if unsafe { (*context.skb.skb).ingress_ifindex } == 0 {
        Note::of_classifier(context).set_entered(FROM_NODE);
    }
    let glance = glance_at_frame(context).with_dns(|ports| dns::in_frame(context.skb.skb, ports, false));
    matters(glance, || {
        Note::of_classifier(context).set_conntrack(Skb(context.as_ptr() as u64).conntrack());
    })
}

/// This tracepoint comes before the kernel finds the IP header, or hands a member's packet to its bond.
#[inline(always)]
pub fn receive(context: &BtfTracePointContext) -> Option<Packet> {
    let (typed, mut ifindex) = (context.arg(0), nodes_device(context)?);
    if maps::interface(ifindex).is_none() {
        ifindex = maps::bond_of(ifindex)?;
    }
    if is_back_from_ifb(typed) {
        return None;
    }
    let skb = Skb(first_argument(context));
    let (mut header, mut ethertype) = (skb.data(), peek(typed, layout!(skb_protocol)));
    if matches!(ethertype, ETHERTYPE_VLAN | ETHERTYPE_SERVICE_VLAN) {
        (header, ethertype) = (header + VLAN_TAG, read(header, 2));
    }
    if !matches!(ethertype, ETHERTYPE_IPV4 | ETHERTYPE_IPV6) {
        return None;
    }
    Note::of(skb).set_entered(ifindex);
    let glance =
        glance_at_header(header).with_dns(|ports| dns::at_header(context.as_ptr(), header, ports, true));
    matters(glance, || Note::of(skb).set_conntrack(0)).then(|| Packet::at(skb, ifindex, header))
}

#[inline(always)]
pub fn transmit(context: &BtfTracePointContext) -> Option<Packet> {
    let (typed, ifindex) = (context.arg(0), nodes_device(context)?);
    let is_ip = matches!(peek(typed, layout!(skb_protocol)), ETHERTYPE_IPV4 | ETHERTYPE_IPV6);
    if !is_ip || maps::interface(ifindex).is_none() {
        return None;
    }
    let skb = Skb(first_argument(context));
    if peek::<u32>(typed, layout!(skb_iif)) == 0 {
        Note::of(skb).set_entered(FROM_NODE);
    }
    let header = skb.head() + u64::from(peek::<u16>(typed, layout!(skb_network_header)));
    let glance =
        glance_at_header(header).with_dns(|ports| dns::at_header(context.as_ptr(), header, ports, false));
    matters(glance, || Note::of(skb).set_conntrack(skb.conntrack())).then(|| Packet::at(skb, ifindex, header))
}

/// The index of the packet's device, if that is the node's. Tracepoints fire for every device of every namespace.
#[inline(always)]
fn nodes_device(context: &BtfTracePointContext) -> Option<u32> {
    let device = peek(context.arg(0), layout!(skb_dev));
    let netns = peek(peek(device, layout!(dev_net)), layout!(net_inode));
    let ifindex = peek(device, layout!(dev_ifindex));
    node::has_inode(netns).then_some(ifindex)
}

/// Whether an ifb device has shaped it, and hands it back to the interface that it had entered by.
#[inline(always)]
fn is_back_from_ifb(typed: u64) -> bool {
    let bit = layout!(skb_tc_skip_classify);
    bit != ABSENT && peek::<u8>(typed, bit / 8) >> (bit % 8) & 1 != 0
}

enum Glance {
    Boring,
    /// A segment of an open connection to or from a resolver.
    Dns(Ports),
    /// The ports are in network order.
    Datagram {
        empty: bool,
        source_port: u16,
        destination_port: u16,
    },
    IpInIp,
    Notable,
}

impl Glance {
    #[inline(always)]
    fn with_dns(self, capture: impl FnOnce(Ports)) -> Self {
        let ports = match self {
            Self::Dns(ports) => Some(ports),
            Self::Datagram { empty: false, source_port, destination_port } => {
                Ports::of_dns(source_port, destination_port)
            }
            _ => None,
        };
        if let Some(ports) = ports {
            capture(ports);
        }
        self
    }
}

#[inline(always)]
fn matters(glance: Glance, on_datagram: impl FnOnce()) -> bool {
    let Glance::Datagram { empty, destination_port, .. } = glance else {
        return matches!(glance, Glance::Notable) || (matches!(glance, Glance::IpInIp) && is_any_watched());
    };
    on_datagram();
    let deadline = probe_deadline(destination_port);
    if *deadline != 0 && *deadline < seconds(kernel::now()) {
        *deadline = 0;
    }
    empty
        || *deadline != 0
        || SETTINGS.get(0).is_some_and(|settings| {
            settings.udp_watches != 0
                || (settings.tcp_watches != 0 && tunnels::kind(UDP, u16::from_be(destination_port)).is_some())
        })
}

#[inline(always)]
pub fn is_any_watched() -> bool {
    SETTINGS.get(0).is_some_and(|settings| settings.tcp_watches | settings.udp_watches != 0)
}

#[inline(always)]
fn glance_at_frame(context: &TcContext) -> Glance {
    // SAFETY: the context is a valid `__sk_buff`.
    let ethertype = unsafe { (*context.skb.skb).protocol } as u16;
    if ethertype != ETHERTYPE_IPV4 && ethertype != ETHERTYPE_IPV6 {
        return Glance::Boring;
    }
    let (start, end) = (context.data(), context.data_end());
    let byte = |offset: usize| {
        // SAFETY: each use lies within a length that has been checked against the end.
        unsafe { *((start + offset) as *const u8) }
    };
    if start + ETHERNET_HEADER + IPV4_HEADER + UDP_HEADER > end {
        return Glance::Notable;
    }
    let holds = |length: usize| start + length <= end;
    if u16::from_ne_bytes([byte(12), byte(13)]) == ethertype {
        glance(|offset| byte(ETHERNET_HEADER + offset), |length| holds(ETHERNET_HEADER + length))
    } else {
        // A tunnel such as WireGuard has no Ethernet header.
        glance(byte, holds)
    }
}

#[inline(always)]
fn glance_at_header(header: u64) -> Glance {
    let words: [u64; (IPV6_HEADER + TCP_PREFIX).div_ceil(8)] = read(header, 0);
    glance(|offset| (words[offset / 8] >> (offset % 8 * 8)) as u8, |_| true)
}

/// Whatever is not plainly ordinary TCP or UDP is left to the full parser.
#[inline(always)]
fn glance(byte: impl Fn(usize) -> u8, holds: impl Fn(usize) -> bool) -> Glance {
    if byte(0) == PLAIN_IPV4 {
        glance_at_transport(byte(9), IPV4_HEADER, byte, holds)
    } else if byte(0) >> 4 == 6 {
        glance_at_transport(byte(6), IPV6_HEADER, byte, holds)
    } else {
        Glance::Notable
    }
}

#[inline(always)]
fn glance_at_transport(
    protocol: u8,
    start: usize,
    byte: impl Fn(usize) -> u8,
    holds: impl Fn(usize) -> bool,
) -> Glance {
    const TCP: u8 = tracer_common::packet::TCP as u8;
    const UDP: u8 = tracer_common::packet::UDP as u8;
    const GRE: u8 = 47;
    const ESP: u8 = 50;
    let word = |offset: usize| u16::from_ne_bytes([byte(start + offset), byte(start + offset + 1)]);
    if protocol == TCP {
        let ordinary = holds(start + TCP_PREFIX) && byte(start + 13) & (TCP_SYN | TCP_RST) == 0;
        if ordinary {
            Ports::of_dns(word(0), word(2)).map_or(Glance::Boring, Glance::Dns)
        } else {
            Glance::Notable
        }
    } else if protocol == UDP && holds(start + UDP_HEADER) {
        Glance::Datagram {
            empty: word(4) == (UDP_HEADER as u16).to_be(),
            source_port: word(0),
            destination_port: word(2),
        }
    } else if u32::from(protocol) == IP_IN_IP {
        Glance::IpInIp
    } else if matches!(protocol, GRE | ESP) {
        Glance::Boring
    } else {
        Glance::Notable
    }
}
