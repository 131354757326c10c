//! Builds packets.

use std::net::IpAddr;

use tracer_evidence::net::Flow;
use tracer_evidence::packet::Segment;

/// Of every test packet, from its IP header on.
pub const LENGTH: usize = 334;

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let sum: u32 = bytes.chunks(2).map(|pair| u32::from(u16::from_be_bytes([pair[0], pair[1]]))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    (!(folded + (folded >> 16)) as u16).to_be_bytes()
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// An IP packet from the flow's client to its server.
pub fn packet(flow: Flow, segment: Segment) -> Vec<u8> {
    let (protocol, addresses) =
        (flow.protocol.number(), [octets(flow.client.ip()), octets(flow.server.ip())].concat());
    let mut transport = [flow.client.port().to_be_bytes(), flow.server.port().to_be_bytes()].concat();
    let len = LENGTH - if flow.server.is_ipv6() { 40 } else { 20 };
    let [len_high, len_low] = (len as u16).to_be_bytes();
    match segment {
        Segment::Syn => transport.extend([0, 0, 0, 1, 0, 0, 0, 0, 0x50, 0x02, 0xff, 0xff]),
        Segment::SynAck => transport.extend([0, 0, 0, 1, 0, 0, 0, 2, 0x50, 0x12, 0xff, 0xff]),
        _ => transport.extend([len_high, len_low]),
    }
    let checksum_at = transport.len();
    transport.resize(len, 0);
    let sum = checksum(&[&addresses[..], &[0, protocol, len_high, len_low], &transport].concat());
    transport[checksum_at..][..2].copy_from_slice(&if sum == [0, 0] { [0xff, 0xff] } else { sum });

    if flow.server.is_ipv6() {
        return [&[0x60, 0, 0, 0, len_high, len_low, protocol, 64], &addresses[..], &transport].concat();
    }
    let [high, low] = (LENGTH as u16).to_be_bytes();
    let mut header = [&[0x45, 0, high, low, 0, 1, 0, 0, 64, protocol, 0, 0], &addresses[..]].concat();
    let sum = checksum(&header);
    header[10..12].copy_from_slice(&sum);
    [header, transport].concat()
}
