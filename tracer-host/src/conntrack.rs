//! Looks up connections in a namespace's conntrack table.

use std::net::SocketAddr;
use tracer_evidence::net::{Flow, NetnsId, Protocol};
use tracer_evidence::packet::{Conntrack, ConntrackState};

use crate::netlink::{Attr, Attrs, Message, Request};
use crate::{Context, Host, Result, sys};

pub(crate) const GET: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8 | 1;
pub(crate) const NFGENMSG_LEN: usize = 4;

const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_STATUS: u16 = 3;
const CTA_MARK: u16 = 8;
const CTA_FILTER: u16 = 25;
const CTA_FILTER_ORIG_FLAGS: u16 = 1;
const CTA_FILTER_F_PROTO_NUM: u32 = 1 << 3;
const CTA_TUPLE_IP: u16 = 1;
const CTA_TUPLE_PROTO: u16 = 2;
const CTA_IP_V4: (u16, u16) = (1, 2);
const CTA_IP_V6: (u16, u16) = (3, 4);
const CTA_PROTO_NUM: u16 = 1;
const CTA_PROTO_SRC_PORT: u16 = 2;
const CTA_PROTO_DST_PORT: u16 = 3;
const IPS_EXPECTED: u32 = 1;
const IPS_SEEN_REPLY: u32 = 2;

impl Host {
    /// The entry in the default zone whose original or translated flow this is.
    pub fn conntrack(&self, netns: NetnsId, flow: Flow) -> Result<Option<Conntrack>> {
        // Asking would load the module.
        if self.conntrack_fill().is_none() || flow.client.is_ipv4() != flow.server.is_ipv4() {
            return Ok(None);
        }
        let mut socket = self.netlink(netns, libc::NETLINK_NETFILTER)?;
        for (kind, tuple) in [(CTA_TUPLE_ORIG, flow), (CTA_TUPLE_REPLY, flow.reversed())] {
            let entry = match socket.request(&request(kind, tuple), parse) {
                Err(error) if error.raw_os_error() == Some(libc::ENOENT) => None,
                reply => reply.context("read the conntrack table")?,
            };
            // The kernel matches a tuple in either direction, whichever was asked for.
            if entry.is_some_and(|entry| entry.original == flow || entry.translated == flow) {
                return Ok(entry);
            }
        }
        Ok(None)
    }

    /// Visits the node's UDP entries, up to `limit` of each IP family. Gives whether those were all.
    /// For each family the kernel walks its whole table, even if no entry is of that family.
    pub fn each_udp_entry(
        &self,
        with_ipv6: bool,
        limit: usize,
        mut visit: impl FnMut(Conntrack),
    ) -> Result<bool> {
        if self.conntrack_fill().is_none() {
            return Ok(true);
        }
        let mut is_whole = true;
        for family in [sys::AF_INET].into_iter().chain(with_ipv6.then_some(sys::AF_INET6)) {
            let udp = |ports: Request| ports.attr(CTA_PROTO_NUM, &[Protocol::Udp.number()]);
            let request = Request::for_family(GET, family, NFGENMSG_LEN)
                .nested(CTA_TUPLE_ORIG, |tuple| tuple.nested(CTA_TUPLE_PROTO, udp))
                .nested(CTA_FILTER, |it| {
                    it.attr(CTA_FILTER_ORIG_FLAGS, &CTA_FILTER_F_PROTO_NUM.to_ne_bytes())
                });
            let each = |message: Message<'_>| parse(message).into_iter().for_each(&mut visit);
            let socket = self.netlink(self.node(), libc::NETLINK_NETFILTER)?;
            is_whole &= socket.scan(&request, limit, each).context("read the conntrack table")?;
        }
        Ok(is_whole)
    }
}

fn request(kind: u16, Flow { protocol, client, server }: Flow) -> Request {
    let (source, destination) = if client.is_ipv4() { CTA_IP_V4 } else { CTA_IP_V6 };
    Request::new(GET, &[sys::family(client.ip()), 0, 0, 0]).nested(kind, |tuple| {
        let tuple =
            tuple.nested(CTA_TUPLE_IP, |ips| ips.ip(source, client.ip()).ip(destination, server.ip()));
        tuple.nested(CTA_TUPLE_PROTO, |ports| {
            ports
                .attr(CTA_PROTO_NUM, &[protocol.number()])
                .attr(CTA_PROTO_SRC_PORT, &client.port().to_be_bytes())
                .attr(CTA_PROTO_DST_PORT, &server.port().to_be_bytes())
        })
    })
}

pub(crate) fn parse(message: Message<'_>) -> Option<Conntrack> {
    let attrs = message.attrs(NFGENMSG_LEN);
    let status = attrs.get(CTA_STATUS)?.be32()?;
    Some(Conntrack {
        original: parse_tuple(attrs.get(CTA_TUPLE_ORIG)?.nested())?,
        translated: parse_tuple(attrs.get(CTA_TUPLE_REPLY)?.nested())?.reversed(),
        state: if status & IPS_SEEN_REPLY != 0 {
            ConntrackState::Established
        } else if status & IPS_EXPECTED != 0 {
            ConntrackState::Related
        } else {
            ConntrackState::New
        },
        mark: attrs.get(CTA_MARK).and_then(Attr::be32).unwrap_or(0),
    })
}

fn parse_tuple(tuple: Attrs<'_>) -> Option<Flow> {
    let (ips, ports) = (tuple.get(CTA_TUPLE_IP)?.nested(), tuple.get(CTA_TUPLE_PROTO)?.nested());
    let (source, destination) = if ips.get(CTA_IP_V4.0).is_some() { CTA_IP_V4 } else { CTA_IP_V6 };
    let end = |ip, port| Some(SocketAddr::new(ips.get(ip)?.ip()?, ports.get(port)?.be16()?));
    Some(Flow {
        protocol: Protocol::from_number(ports.get(CTA_PROTO_NUM)?.u8()?)?,
        client: end(source, CTA_PROTO_SRC_PORT)?,
        server: end(destination, CTA_PROTO_DST_PORT)?,
    })
}
