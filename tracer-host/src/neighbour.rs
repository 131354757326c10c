//! The neighbour table, a VXLAN device's FDB, and who answers for an address.

use std::net::{Ipv6Addr, SocketAddrV6};
use std::time::Instant;

use rustix::net::{Protocol, ipproto};
use tracer_evidence::decision::Neighbour;

use crate::link::{self, Interface, MAC_LEN, mac_text};
use crate::netlink::{Attr, Request, Socket, field};
use crate::prelude::*;
use crate::{Context, Host, Result, sys};

const NDMSG_LEN: usize = 12;
/// The FDB entry for frames that no other takes.
const ANY_MAC: &str = "00:00:00:00:00:00";
const PATIENCE: Duration = Duration::from_millis(400);
const MAX_ANSWERS: usize = 4;
/// Ethernet and IPv4, and the lengths of their addresses.
const ARP_KINDS: [u8; 6] = [0, 1, 8, 0, 6, 4];
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;

struct Entry {
    address: Option<IpAddr>,
    mac: Option<String>,
    state: u16,
}

fn entries(socket: &mut Socket, family: u8, ifindex: u32) -> io::Result<Vec<Entry>> {
    socket.dump(&Request::for_family(libc::RTM_GETNEIGH, family, NDMSG_LEN), |message| {
        let attrs = message.attrs(NDMSG_LEN);
        (message.u32(4)? == ifindex).then_some(Entry {
            address: attrs.get(libc::NDA_DST).and_then(Attr::ip),
            mac: attrs
                .get(libc::NDA_LLADDR)
                .filter(|it| it.value.len() == MAC_LEN)
                .map(|it| mac_text(it.value)),
            state: u16::from_ne_bytes(field(message.payload, 8)?),
        })
    })
}

/// `None` also on a device that needs no neighbours.
pub fn entry(socket: &mut Socket, ifindex: u32, address: IpAddr) -> io::Result<Option<Neighbour>> {
    let all = entries(socket, sys::family(address), ifindex)?;
    let found = all.into_iter().find(|it| it.address == Some(address) && it.state & libc::NUD_NOARP == 0);
    Ok(found.map(|it| Neighbour { address, mac: it.mac, is_permanent: it.state & libc::NUD_PERMANENT != 0 }))
}

/// Where that VXLAN device sends a frame for this MAC address.
pub fn far_end(socket: &mut Socket, ifindex: u32, mac: Option<&str>) -> io::Result<Option<IpAddr>> {
    let all = entries(socket, libc::AF_BRIDGE as u8, ifindex)?;
    let of = |mac| all.iter().filter(|it| it.mac.as_deref() == Some(mac)).find_map(|it| it.address);
    Ok(mac.and_then(of).or_else(|| of(ANY_MAC)))
}

impl Host {
    /// Sends one ARP request or neighbour solicitation, as the kernel would. `None` if no link there has that network.
    pub fn solicit(&self, netns: NetnsId, address: IpAddr) -> Result<Option<Vec<String>>> {
        let interfaces = link::interfaces(&mut self.rtnetlink(netns)?, None).context("list interfaces")?;
        let networks = interfaces
            .iter()
            .filter(|it| it.up)
            .flat_map(|it| it.addresses.iter().map(move |network| (it, network)));
        let on_link = networks.filter(|(_, it)| it.contains(&address) && it.addr() != address);
        let Some((Interface { index, mac: Some(mac), .. }, own)) =
            on_link.max_by_key(|(_, it)| it.prefix_len())
        else {
            return Ok(None);
        };
        let ask = || match (own.addr(), address) {
            (IpAddr::V4(own), IpAddr::V4(wanted)) => by_arp(*index, mac, own, wanted),
            (_, IpAddr::V6(wanted)) => by_discovery(*index, mac, wanted),
            _ => Ok(Vec::new()),
        };
        self.enter(netns, ask)?.map(Some).context("ask for a neighbour")
    }
}

fn by_arp(ifindex: u32, mac: &[u8], own: Ipv4Addr, wanted: Ipv4Addr) -> io::Result<Vec<String>> {
    let ethertype = (libc::ETH_P_ARP as u16).to_be();
    let protocol = std::num::NonZeroU32::new(ethertype.into()).map(Protocol::from_raw);
    let socket = net::socket_with(AddressFamily::PACKET, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
    let request = [&ARP_KINDS[..], &[0, 1], mac, &own.octets(), &[0; MAC_LEN], &wanted.octets()].concat();
    let everyone = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: ethertype,
        sll_ifindex: ifindex.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: MAC_LEN as u8,
        sll_addr: [0xff; 8],
    };
    let (to, length) = ((&raw const everyone).cast(), size_of_val(&everyone) as libc::socklen_t);
    // SAFETY: each pointer comes with its value's length, and both values outlive the call.
    if unsafe { libc::sendto(socket.as_raw_fd(), request.as_ptr().cast(), request.len(), 0, to, length) } < 0
    {
        return Err(io::Error::last_os_error());
    }
    Ok(answers(&socket, |reply| mac_in_arp_reply(reply, wanted)))
}

pub fn mac_in_arp_reply(reply: &[u8], wanted: Ipv4Addr) -> Option<String> {
    let is_answer =
        reply.get(..8)? == [&ARP_KINDS[..], &[0, 2]].concat() && field(reply, 14)? == wanted.octets();
    reply.get(8..14).filter(|_| is_answer).map(mac_text)
}

fn by_discovery(ifindex: u32, mac: &[u8], wanted: Ipv6Addr) -> io::Result<Vec<String>> {
    let socket =
        net::socket_with(AddressFamily::INET6, SocketType::RAW, SocketFlags::CLOEXEC, Some(ipproto::ICMPV6))?;
    net::sockopt::set_ipv6_multicast_hops(&socket, 255)?;
    let group = Ipv6Addr::from_bits(
        Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0).to_bits() | wanted.to_bits() & 0xff_ffff,
    );
    let request = [&[SOLICITATION, 0, 0, 0, 0, 0, 0, 0], &wanted.octets()[..], &[1, 1], mac].concat();
    net::sendto(&socket, &request, SendFlags::empty(), &SocketAddrV6::new(group, 0, 0, ifindex))?;
    Ok(answers(&socket, |reply| mac_in_advertisement(reply, wanted)))
}

pub fn mac_in_advertisement(reply: &[u8], wanted: Ipv6Addr) -> Option<String> {
    let is_answer = *reply.first()? == ADVERTISEMENT
        && field(reply, 8)? == wanted.octets()
        && field(reply, 24)? == [2, 1];
    reply.get(26..32).filter(|_| is_answer).map(mac_text)
}

fn answers(socket: &OwnedFd, read: impl Fn(&[u8]) -> Option<String>) -> Vec<String> {
    let (until, mut found, mut buffer) = (Instant::now() + PATIENCE, Vec::new(), [0; 128]);
    while Instant::now() < until && found.len() < MAX_ANSWERS {
        sys::wait(&[socket], PollFlags::IN, until);
        if let Ok((length, _)) = net::recv(socket, &mut buffer, RecvFlags::DONTWAIT) {
            found.extend(read(&buffer[..length]).filter(|mac| !found.contains(mac)));
        }
    }
    found.sort();
    found
}
