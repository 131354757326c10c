//! The open TCP connections of a namespace, with the kernel's statistics.

use tracer_evidence::net::{Direction, Protocol};

use super::TCP_LISTEN;
use super::diag::{self, ADDRESS, INODE, PEER_ADDRESS, PEER_PORT, PORT, RECEIVE_QUEUE, REPLY_LEN, STATE};
use super::ports::parse_range;
use crate::netlink::{Message, Socket, field};
use crate::prelude::*;
use crate::{Context, Host, Result, drop_counters, procfs, sys};

/// For each IP family. The kernel lists them by a hash, so the first are a fair sample.
const MAX_CONNECTIONS_READ: usize = 2048;

const INET_DIAG_INFO: u16 = 2;
const COOKIE: usize = 44;
const ESTABLISHED: u8 = 1;
const CLOSE_WAIT: u8 = 8;

/// Times are in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    /// No other socket ever has it.
    pub cookie: u64,
    pub flow: Flow,
    /// Requests, if it is the client's socket.
    pub sends: Direction,
    pub is_left_by_peer: bool,
    pub is_accepted: bool,
    pub unread_bytes: u32,
    pub received_bytes: u64,
    pub unsent_bytes: u32,
    pub segments_in_flight: u32,
    /// Whether a segment has timed out, and has not been acknowledged since.
    pub is_backing_off: bool,
    pub send_window: u32,
    pub since_sent: u32,
    pub since_heard: u32,
    pub segments_in: u32,
    pub segments_out: u32,
    /// Without those that are still on their way, and may turn out to be duplicates.
    pub retransmits: u32,
    pub duplicates_acknowledged: u32,
    pub min_rtt_micros: u32,
    pub window_closed: u64,
}

impl Host {
    pub fn connections(&self, netns: NetnsId) -> Result<Vec<Connection>> {
        self.enter(netns, || {
            let (mut all, mut listening) = (Vec::new(), HashSet::new());
            // A server that is draining has closed its listener.
            let ephemeral =
                procfs::read("/proc/sys/net/ipv4/ip_local_port_range").as_deref().and_then(parse_range);
            let is_fixed = |port| ephemeral.as_ref().is_some_and(|range| !range.contains(&port));
            for family in [sys::AF_INET, sys::AF_INET6].into_iter().filter(|family| may_have_sockets(*family))
            {
                let states = 1 << TCP_LISTEN | 1 << ESTABLISHED | 1 << CLOSE_WAIT;
                let request = diag::request(Protocol::Tcp, family, 1 << (INET_DIAG_INFO - 1), states);
                // Listeners come first.
                Socket::open(libc::NETLINK_SOCK_DIAG)?.scan(&request, MAX_CONNECTIONS_READ, |message| {
                    match message.payload.get(STATE) {
                        Some(&TCP_LISTEN) => {
                            listening.extend(diag::end(family, message, ADDRESS, PORT).map(|it| it.port()))
                        }
                        _ => all.extend(parse(family, message, |port| {
                            listening.contains(&port) || is_fixed(port)
                        })),
                    }
                })?;
            }
            io::Result::Ok(all)
        })?
        .context("list connections")
    }

    /// How many handshakes the namespace's listeners have turned away.
    pub fn listen_drops(&self, netns: NetnsId) -> Result<u64> {
        let table =
            self.enter(netns, || procfs::read("/proc/thread-self/net/netstat").unwrap_or_default())?;
        let mut counters = drop_counters::in_tables(&table).into_iter();
        Ok(counters.find(|(name, _)| name == "TcpExtListenDrops").map_or(0, |(_, count)| count))
    }
}

/// A dump walks the whole kernel's table, even for a namespace with no TCP socket of that family.
fn may_have_sockets(family: u8) -> bool {
    let (file, none) =
        if family == sys::AF_INET { ("sockstat", "TCP: inuse 0 ") } else { ("sockstat6", "TCP6: inuse 0\n") };
    procfs::read(format!("/proc/thread-self/net/{file}")).is_none_or(|counts| !counts.contains(none))
}

fn parse(family: u8, message: Message<'_>, is_servers: impl Fn(u16) -> bool) -> Option<Connection> {
    let own = diag::end(family, message, ADDRESS, PORT)?;
    let flow = Flow {
        protocol: Protocol::Tcp,
        client: own,
        server: diag::end(family, message, PEER_ADDRESS, PEER_PORT)?,
    };
    let (flow, sends) =
        if is_servers(own.port()) { (flow.reversed(), Direction::Reply) } else { (flow, Direction::Request) };
    // The offsets are those of `struct tcp_info`.
    let info = message.attrs(REPLY_LEN).get(INET_DIAG_INFO)?.value;
    let (word, long) =
        (|at| field(info, at).map(u32::from_ne_bytes), |at| field(info, at).map(u64::from_ne_bytes));
    let is_left_by_peer = message.payload.get(STATE) == Some(&CLOSE_WAIT);
    Some(Connection {
        cookie: u64::from_ne_bytes(field(message.payload, COOKIE)?),
        flow,
        sends,
        is_left_by_peer,
        is_accepted: message.u32(INODE)? != 0,
        // A FIN counts as a byte.
        unread_bytes: message.u32(RECEIVE_QUEUE)?.saturating_sub(is_left_by_peer.into()),
        received_bytes: long(128)?.saturating_sub(is_left_by_peer.into()),
        unsent_bytes: word(144)?,
        segments_in_flight: word(24)?,
        is_backing_off: *info.get(2)? != 0,
        send_window: word(228)?,
        since_sent: word(44)?,
        since_heard: word(52)?,
        segments_in: word(152)?,
        segments_out: word(156)?,
        retransmits: word(100)?.saturating_sub(word(36)?),
        duplicates_acknowledged: word(216)?,
        min_rtt_micros: word(148)?,
        window_closed: long(176)? / 1000,
    })
}
