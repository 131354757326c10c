//! As much of a packet as tells one storm from another, from one read.

use tracer_common::packet::{Address, Flow, TCP, UDP, mapped};

use crate::fast_path::PLAIN_IPV4;
use crate::kernel::read;
use crate::parse::{TCP_ACK, TCP_RST, TCP_SYN, UDP_HEADER};

/// Reads a SYN, or a datagram that is not empty, and gives its sequence number. Any other gets the protocol 0.
#[inline(always)]
pub fn read_into(flow: &mut Flow, header: u64) -> u32 {
    const FRAGMENT_OFFSET: u16 = 0x1fff;
    let words = read::<[u64; 7]>(header, 0).map(u64::from_le);
    let first = words[0] as u8;
    let (protocol, transport, flags): (u8, u64, u8);
    let (client, server): (Address, Address);
    if first == PLAIN_IPV4 && u16::from_be((words[0] >> 48) as u16) & FRAGMENT_OFFSET == 0 {
        (client, server) = (mapped((words[1] >> 32) as u32), mapped(words[2] as u32));
        (protocol, transport) = ((words[1] >> 8) as u8, words[2] >> 32 | words[3] << 32);
        flags = (words[4] >> 8) as u8;
    } else if first >> 4 == 6 {
        (client, server) = ([words[1], words[2]], [words[3], words[4]]);
        (protocol, transport, flags) = ((words[0] >> 48) as u8, words[5], (words[6] >> 40) as u8);
    } else {
        flow.protocol = 0;
        return 0;
    }
    let [client_port, server_port, length] = [0, 16, 32].map(|bit| u16::from_be((transport >> bit) as u16));
    let is_plain = match protocol.into() {
        TCP => flags & (TCP_SYN | TCP_ACK | TCP_RST) == TCP_SYN,
        UDP => usize::from(length) > UDP_HEADER,
        _ => false,
    };
    *flow = Flow {
        client,
        server,
        client_port,
        server_port,
        protocol: if is_plain { protocol.into() } else { 0 },
    };
    u32::from_be((transport >> 32) as u32)
}
