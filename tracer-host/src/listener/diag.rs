//! Sockets of the calling thread's namespace, from sock_diag.

use std::io;
use std::net::SocketAddr;

use tracer_evidence::host::Listener;
use tracer_evidence::net::Protocol;

use super::{Found, waiting_state};
use crate::netlink::{Attr, Message, Request, Socket, field};
use crate::sys;

pub(super) const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_SKMEMINFO: u16 = 7;
const INET_DIAG_SKV6ONLY: u16 = 11;
pub(super) const REQUEST_LEN: usize = 56;

// The layout of `struct inet_diag_msg`.
pub(super) const PORT: usize = 4;
pub(super) const ADDRESS: usize = 8;
const RECEIVE_QUEUE: usize = 56;
const SEND_QUEUE: usize = 60;
pub(super) const INODE: usize = 68;
const REPLY_LEN: usize = 72;

pub(super) fn read(protocol: Protocol, family: u8) -> io::Result<Vec<Found>> {
    let mut header = [0; REQUEST_LEN];
    header[..3].copy_from_slice(&[family, protocol.number(), 1 << (INET_DIAG_SKMEMINFO - 1)]);
    header[4..8].copy_from_slice(&(1u32 << waiting_state(protocol)).to_ne_bytes());
    let request = Request::new(SOCK_DIAG_BY_FAMILY, &header);
    Socket::open(libc::NETLINK_SOCK_DIAG)?.dump(&request, |message| parse(protocol, family, message))
}

fn parse(protocol: Protocol, family: u8, message: Message<'_>) -> Option<Found> {
    let number = |offset| field(message.payload, offset).map(u32::from_ne_bytes);
    let attrs = message.attrs(REPLY_LEN);
    let memory = |index: i32| {
        field(attrs.get(INET_DIAG_SKMEMINFO)?.value, index as usize * size_of::<u32>())
            .map(u32::from_ne_bytes)
    };
    let ip = sys::address(family, message.payload.get(ADDRESS..)?)?.to_canonical();
    let listener = Listener {
        protocol,
        address: SocketAddr::new(ip, u16::from_be_bytes(field(message.payload, PORT)?)),
        v6_only: attrs.get(INET_DIAG_SKV6ONLY).and_then(Attr::u8) == Some(1),
        queued: number(RECEIVE_QUEUE)?,
        limit: match protocol {
            Protocol::Udp => memory(libc::SK_MEMINFO_RCVBUF).unwrap_or(u32::MAX),
            // A listening socket reports its backlog there.
            _ => number(SEND_QUEUE)?,
        },
        drops: memory(libc::SK_MEMINFO_DROPS).unwrap_or(0),
        process: None,
    };
    Some(Found { listener, inode: number(INODE)?.into() })
}
