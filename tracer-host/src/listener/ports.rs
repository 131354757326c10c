//! Who uses a namespace's ephemeral ports.

use std::ops::RangeInclusive;

use tracer_evidence::capacity::PortUse;
use tracer_evidence::host::Process;
use tracer_evidence::net::Protocol;
use tracer_evidence::packet::Conntrack;

use super::diag::{self, ADDRESS, INODE, PEER_ADDRESS, PEER_PORT, PORT, STATE};
use crate::counter::Counter;
use crate::netlink::Message;
use crate::prelude::*;
use crate::{Context, Host, Result, sys};

/// For each IP family.
const MAX_SOCKETS: usize = 131_072;
/// How many open sockets are traced to their process.
const MAX_TRACED: usize = 1024;
/// How many UDP sockets are looked up in conntrack.
const MAX_FLOWS: usize = 64;

const TCP_TIME_WAIT: u8 = 6;

struct Used {
    own: SocketAddr,
    peer: SocketAddr,
    is_closed: bool,
    inode: u64,
}

impl Host {
    pub fn port_use(&self, netns: NetnsId, protocol: Protocol) -> Result<PortUse> {
        let range = self.sysctl(netns, "net/ipv4/ip_local_port_range").as_deref().and_then(parse_range);
        let range = range.ok_or(io::Error::from(io::ErrorKind::NotFound)).context("read the port range")?;
        let (mut ports, mut inodes, mut servers) = (HashSet::new(), HashSet::new(), Counter::new());
        let mut closed = 0;
        let complete = self.each_socket(netns, protocol, |used| {
            if !range.contains(&used.own.port()) {
                return;
            }
            ports.insert(used.own.port());
            closed += u64::from(used.is_closed);
            if used.peer.port() != 0 {
                servers.add(used.peer);
            }
            if used.inode != 0 && inodes.len() < MAX_TRACED {
                inodes.insert(used.inode);
            }
        })?;
        Ok(PortUse {
            range,
            reserved: self.sysctl(netns, "net/ipv4/ip_local_reserved_ports").unwrap_or_default(),
            taken: ports.len() as u64,
            closed,
            servers: servers.largest(),
            processes: busiest(super::owners::search(netns, inodes)),
            complete,
        })
    }

    /// The node's conntrack entries for the open UDP sockets in `netns` that have sent to `server`.
    pub fn udp_flows(&self, netns: NetnsId, client: IpAddr, server: SocketAddr) -> Result<Vec<Conntrack>> {
        let (mut connected, mut unconnected) = (Vec::new(), Vec::new());
        self.each_socket(netns, Protocol::Udp, |Used { own, peer, .. }| match peer.port() {
            0 if own.ip().is_unspecified() => unconnected.push(SocketAddr::new(client, own.port())),
            0 => unconnected.push(own),
            _ => connected.extend((peer == server).then_some(own)),
        })?;
        let entry = |client| self.conntrack(self.node(), Flow { protocol: Protocol::Udp, client, server });
        let sockets = connected.into_iter().chain(unconnected).take(MAX_FLOWS);
        sockets.filter_map(|client| entry(client).transpose()).collect()
    }

    /// Returns whether every socket was visited.
    fn each_socket(&self, netns: NetnsId, protocol: Protocol, mut visit: impl FnMut(Used)) -> Result<bool> {
        let mut complete = true;
        for family in [sys::AF_INET, sys::AF_INET6] {
            let each = |message: Message<'_>| parse(family, message).into_iter().for_each(&mut visit);
            let socket = self.netlink(netns, libc::NETLINK_SOCK_DIAG)?;
            let in_any_state = diag::request(protocol, family, 0, u32::MAX);
            complete &= socket.scan(&in_any_state, MAX_SOCKETS, each).context("list sockets")?;
        }
        Ok(complete)
    }
}

fn busiest(owners: super::Owners) -> Vec<Process> {
    let mut sockets = Counter::new();
    let processes = || owners.values().map(|owner| &owner.process);
    processes().for_each(|process| sockets.add(process.pid));
    let process = |(pid, _)| processes().find(|process| process.pid == pid).cloned();
    sockets.largest().into_iter().filter_map(process).collect()
}

pub(super) fn parse_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once(char::is_whitespace)?;
    Some(first.parse().ok()?..=last.trim().parse().ok()?)
}

fn parse(family: u8, message: Message<'_>) -> Option<Used> {
    Some(Used {
        own: diag::end(family, message, ADDRESS, PORT)?,
        peer: diag::end(family, message, PEER_ADDRESS, PEER_PORT)?,
        is_closed: *message.payload.get(STATE)? == TCP_TIME_WAIT,
        inode: message.u32(INODE)?.into(),
    })
}
