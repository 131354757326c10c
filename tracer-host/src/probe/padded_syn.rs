//! SYNs of a chosen size. Rules and policies treat them like a connection, and no application hears of them:
//! no socket awaits the answer, so the sender's kernel resets each before it opens.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};

use tracer_evidence::net::{Flow, Protocol};

pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
const TCP_HEADER: usize = 20;
const MSS_OPTION: [u8; 2] = [2, 4];

/// Of a SYN, a SYN-ACK or a reset.
pub struct Header {
    pub from_port: u16,
    pub to_port: u16,
    /// The largest IP packet that its MSS asks for.
    pub limit: Option<u32>,
}

fn ip_header(ipv4: bool) -> usize {
    if ipv4 { 20 } else { 40 }
}

/// Only IPv4 hands a raw socket the IP header.
pub fn parse(packet: &[u8], ipv4: bool) -> Option<Header> {
    let start = if ipv4 { usize::from(packet.first()? & 0xf) * 4 } else { 0 };
    let (header, options) = packet.get(start..)?.split_first_chunk::<TCP_HEADER>()?;
    let [from_port, to_port] = [0, 2].map(|at| u16::from_be_bytes([header[at], header[at + 1]]));
    let options = options.get(..(usize::from(header[12] >> 4) * 4).checked_sub(TCP_HEADER)?)?;
    let limit = mss(options).map(|mss| u32::from(mss) + (TCP_HEADER + ip_header(ipv4)) as u32);
    Some(Header { from_port, to_port, limit })
}

fn mss(mut options: &[u8]) -> Option<u16> {
    loop {
        options = match *options {
            [kind, length, high, low, ..] if [kind, length] == MSS_OPTION => {
                return Some(u16::from_be_bytes([high, low]));
            }
            [1, ref rest @ ..] => rest,
            [2..=255, length @ 2..=255, ..] => options.get(usize::from(length)..)?,
            _ => return None,
        };
    }
}

/// A SYN and enough zeros to make an IP packet of `size`.
///
/// It offers the largest MSS, since some servers answer with the lower of the two.
pub fn segment(flow: Flow, size: u32) -> Vec<u8> {
    const WORDS_OF_HEADER: u8 = 6;
    let sequence = RandomState::new().hash_one(flow) as u32;
    let mut bytes = [
        &flow.client.port().to_be_bytes()[..],
        &flow.server.port().to_be_bytes(),
        &sequence.to_be_bytes(),
        &[0; 4],
        &[WORDS_OF_HEADER << 4, SYN, 0xff, 0xff],
        &[0; 4],
        &MSS_OPTION,
        &[0xff, 0xff],
    ]
    .concat();
    let length = (size as usize).saturating_sub(ip_header(flow.server.is_ipv4())).max(bytes.len());
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    // The zeros add nothing to the checksum.
    let covered = [octets(flow.client), octets(flow.server), bytes.clone()].concat();
    let words = covered.as_chunks::<2>().0.iter().map(|word| u64::from(u16::from_be_bytes(*word)));
    let sum = words.sum::<u64>() + u64::from(Protocol::Tcp.number()) + length as u64;
    let folded = ((sum - 1) % 0xffff + 1) as u16;
    bytes[16..18].copy_from_slice(&(!folded).to_be_bytes());
    bytes.resize(length, 0);
    bytes
}

#[cfg(test)]
mod tests {
    use super::mss;

    #[test]
    fn the_mss_is_found_behind_other_options_and_bad_lengths_end_the_search() {
        assert_eq!(mss(&[1, 3, 3, 7, 2, 4, 0x05, 0xb4]), Some(1460));
        for bad in [&[][..], &[2, 4, 5], &[3, 0, 2, 4, 5, 0], &[3, 200, 2, 4, 5, 0], &[0, 2, 4, 5, 0]] {
            assert_eq!(mss(bad), None, "{bad:?}");
        }
    }
}
