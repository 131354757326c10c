//! Finds the packet inside a VXLAN, Geneve or IPIP packet of one of the node's own tunnel devices.

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use tracer_common::limits::MAX_TUNNELS;
use tracer_common::packet::{Flow, IP_IN_IP, Outer, Sighting, UDP};
use tracer_common::tables::tunnel;

use crate::kernel::{ETHERTYPE_IPV4, ETHERTYPE_IPV6, read};
use crate::parse::{self, IPV4_HEADER, UDP_HEADER};

/// UDP, then VXLAN or the fixed part of Geneve, then Ethernet.
const WRAPPING: u64 = 8 + 8 + 14;
const SMALLEST_PACKET: u64 = (IPV4_HEADER + UDP_HEADER) as u64;

/// The kind of each tunnel, by [`tunnel::key`].
#[map]
static TUNNELS: HashMap<u32, u32> = HashMap::with_max_entries(MAX_TUNNELS, 0);

#[inline(always)]
pub fn kind(protocol: u32, port: u16) -> Option<u32> {
    // SAFETY: the value is copied at once, and RCU keeps it until the program ends.
    unsafe { TUNNELS.get(tunnel::key(protocol, port)).copied() }
}

/// Gives the address of the inner IP header, and notes the outer one. Any other packet keeps its `header`.
#[inline(never)]
pub fn look_inside(sighting: &mut Sighting, header: u64, end: u64) -> u64 {
    let transport = parse::network(sighting, header);
    let protocol = sighting.flow.protocol;
    if transport == 0 || !matches!(protocol, UDP | IP_IN_IP) {
        return header;
    }
    let [ports, _, first] = read::<[u32; 3]>(transport, 0).map(u32::from_be);
    let ports = if protocol == UDP { ports } else { 0 };
    let inner = match kind(protocol, ports as u16) {
        Some(tunnel::IPIP) => transport,
        Some(tunnel::VXLAN) => transport + WRAPPING,
        Some(tunnel::GENEVE) => transport + WRAPPING + u64::from(first >> 24 & 0x3f) * 4,
        _ => return header,
    };
    let holds_ip = protocol == IP_IN_IP || matches!(read(inner - 2, 0), ETHERTYPE_IPV4 | ETHERTYPE_IPV6);
    if !holds_ip || inner + SMALLEST_PACKET > end {
        return header;
    }
    let flow = Flow { client_port: (ports >> 16) as u16, server_port: ports as u16, ..sighting.flow };
    sighting.outer = Outer { flow, length: sighting.drop.length, ttl: sighting.drop.ttl.into() };
    inner
}
