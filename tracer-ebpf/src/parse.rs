//! Reads a packet's headers into a sighting. Until it is oriented, `client` is whoever sent the packet.

use tracer_common::packet::{Address, Sighting, TCP, UDP, mapped, segment};

use crate::kernel::read;

pub const IPV4_HEADER: usize = 20;
pub const IPV6_HEADER: usize = 40;
pub const UDP_HEADER: usize = 8;
pub const TCP_SYN: u8 = 0x02;
pub const TCP_RST: u8 = 0x04;
pub const TCP_ACK: u8 = 0x10;
const TCP_HEADER: u64 = 20;
/// An ICMP header, and all that an error has to quote of a transport header.
const SHORT_HEADER: u64 = 8;
const ICMP: u32 = 1;
const ICMPV6: u32 = 58;
const MAX_EXTENSION_HEADERS: usize = 3;

/// Whether it is unicast TCP, UDP, or an ICMP error about those, with its headers before `end`.
#[inline(never)]
pub fn packet(sighting: &mut Sighting, header: u64, end: u64) -> bool {
    let transport = network(sighting, header);
    if transport == 0 || transport + SHORT_HEADER > end || is_multicast(&sighting.flow.server) {
        return false;
    }
    match sighting.flow.protocol {
        TCP if transport + TCP_HEADER <= end => tcp(sighting, transport),
        UDP => udp(sighting, transport),
        ICMP | ICMPV6 => return icmp(sighting, transport, end),
        _ => return false,
    }
    true
}

#[inline(always)]
fn is_multicast(address: &Address) -> bool {
    let (high, low) = (u64::from_be(address[0]), u64::from_be(address[1]));
    // For IPv4 that is 224.0.0.0/4 and the broadcast address. Clusters use the rest of 240.0.0.0/4.
    high >> 56 == 0xff || (high == 0 && (low >> 28 == 0xf_fffe || low == 0xffff_ffff_ffff))
}

/// Reads an IP header. Gives the address of the transport header, or 0 if the packet has none.
#[inline(never)]
pub fn network(sighting: &mut Sighting, header: u64) -> u64 {
    let words: [u32; 5] = read(header, 0);
    let [first, second, third] = [words[0], words[1], words[2]].map(u32::from_be);
    match first >> 28 {
        4 => {
            let header_length = (first >> 24 & 0xf) * 4;
            let fragment_offset = second & 0x1fff;
            sighting.drop.length = first & 0xffff;
            sighting.drop.ttl = (third >> 24) as u16;
            sighting.flow.protocol = third >> 16 & 0xff;
            sighting.flow.client = mapped(words[3]);
            sighting.flow.server = mapped(words[4]);
            let sound = header_length >= IPV4_HEADER as u32 && fragment_offset == 0;
            if sound { header + u64::from(header_length) } else { 0 }
        }
        6 => {
            sighting.drop.length = (second >> 16) + IPV6_HEADER as u32;
            sighting.drop.ttl = (second & 0xff) as u16;
            sighting.flow.protocol = second >> 8 & 0xff;
            [sighting.flow.client, sighting.flow.server] = read(header, 8);
            skip_extensions(&mut sighting.flow.protocol, header + IPV6_HEADER as u64)
        }
        _ => 0,
    }
}

#[inline(always)]
fn skip_extensions(protocol: &mut u32, mut position: u64) -> u64 {
    const HOP_BY_HOP: u32 = 0;
    const ROUTING: u32 = 43;
    const FRAGMENT: u32 = 44;
    const DESTINATION: u32 = 60;
    for _ in 0..MAX_EXTENSION_HEADERS {
        if !matches!(*protocol, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION) {
            break;
        }
        let word = u32::from_be(read(position, 0));
        if *protocol == FRAGMENT && word & 0xfff8 != 0 {
            return 0;
        }
        // A fragment header has 0 where the others have their length.
        position += u64::from((word >> 16 & 0xff) + 1) * 8;
        *protocol = word >> 24;
    }
    position
}

#[inline(always)]
fn set_ports(sighting: &mut Sighting, word: u32) {
    sighting.flow.client_port = (word >> 16) as u16;
    sighting.flow.server_port = word as u16;
}

#[inline(always)]
fn tcp(sighting: &mut Sighting, header: u64) {
    let [ports, sequence, acknowledged, control] = read::<[u32; 4]>(header, 0).map(u32::from_be);
    let flags = (control >> 16) as u8;
    set_ports(sighting, ports);
    sighting.segment.tcp_flags = flags;
    (sighting.segment.kind, sighting.sequence) = if flags & TCP_RST != 0 {
        (segment::RESET, acknowledged.wrapping_sub(1))
    } else if flags & TCP_SYN == 0 {
        (segment::OTHER_TCP, sequence)
    } else if flags & TCP_ACK == 0 {
        (segment::SYN, sequence)
    } else {
        (segment::SYN_ACK, acknowledged.wrapping_sub(1))
    };
}

#[inline(always)]
fn udp(sighting: &mut Sighting, header: u64) {
    let [ports, rest] = read::<[u32; 2]>(header, 0).map(u32::from_be);
    set_ports(sighting, ports);
    let empty = rest >> 16 == UDP_HEADER as u32;
    sighting.segment.kind = if empty { segment::EMPTY_DATAGRAM } else { segment::DATAGRAM };
}

/// An error takes the flow of the packet that it quotes, turned round as an answer to it would be.
#[inline(always)]
fn icmp(sighting: &mut Sighting, header: u64, end: u64) -> bool {
    let [first, second] = read::<[u32; 2]>(header, 0).map(u32::from_be);
    let (kind, code) = ((first >> 24) as u8, (first >> 16) as u8);
    (sighting.segment.kind, sighting.segment.icmp_mtu) = match (sighting.flow.protocol, kind, code) {
        (ICMP, 3, 4) => (segment::ICMP_TOO_BIG, second & 0xffff),
        (ICMPV6, 2, _) => (segment::ICMP_TOO_BIG, second),
        (ICMP, 3 | 11, _) | (ICMPV6, 1 | 3, _) => (segment::ICMP, 0),
        _ => return false,
    };
    sighting.segment.icmp_type = kind;
    sighting.segment.icmp_code = code;
    sighting.segment.icmp_from = sighting.flow.client;

    let (recipient, length, ttl) = (sighting.flow.server, sighting.drop.length, sighting.drop.ttl);
    let quoted = network(sighting, header + SHORT_HEADER);
    (sighting.drop.length, sighting.drop.ttl) = (length, ttl);
    let client = sighting.flow.client;
    let for_its_sender = (client[0] ^ recipient[0]) | (client[1] ^ recipient[1]) == 0;
    if quoted == 0 || quoted + SHORT_HEADER > end || !for_its_sender {
        return false;
    }
    let [ports, sequence] = read::<[u32; 2]>(quoted, 0).map(u32::from_be);
    set_ports(sighting, ports);
    sighting.sequence = sequence;
    sighting.flow = sighting.flow.reversed();
    matches!(sighting.flow.protocol, TCP | UDP)
}
