//! Interfaces and their addresses, from rtnetlink.

use std::collections::HashMap;

use ipnet::IpNet;
use tracer_evidence::host::{Link, Role};
use tracer_evidence::tunnel::Tunnel;

use crate::netlink::{Attr, Message, Request, Socket, field};
use crate::prelude::*;
use crate::tunnel::Endpoints;
use crate::{Context, Error, Host, Result, sys, tunnel};

pub const MAC_LEN: usize = 6;
const IFINFOMSG_LEN: usize = 16;
const IFADDRMSG_LEN: usize = 8;
const IFLA_BRPORT_MODE: u16 = 4;
const IFA_TARGET_NETNSID: u16 = 10;
const RTEXT_FILTER_SKIP_STATS: u32 = 1 << 3;

/// The number by which one namespace knows another.
pub type Nsid = i32;

/// An interface as the kernel describes it.
pub struct Interface {
    pub index: u32,
    pub name: String,
    pub kind: Option<String>,
    /// The kind of the device that it is a port of.
    pub master_kind: Option<String>,
    pub loopback: bool,
    /// For a veth into another namespace: that namespace, and the far end's index there.
    pub peer: Option<(Nsid, u32)>,
    pub addresses: Vec<IpNet>,
    tunnel: Option<Tunnel>,
    pub endpoints: Endpoints,
    pub master: Option<u32>,
    pub mac: Option<Vec<u8>>,
    pub up: bool,
    mtu: u32,
    hairpin: Option<bool>,
}

impl Interface {
    /// Cilium may use netkit pairs in place of veths.
    pub fn is_veth(&self) -> bool {
        matches!(self.kind.as_deref(), Some("veth" | "netkit"))
    }

    fn parse(message: Message<'_>) -> Option<Self> {
        let flags = message.u32(8)?.cast_signed();
        let attrs = message.attrs(IFINFOMSG_LEN);
        let info = attrs.nested(libc::IFLA_LINKINFO);
        let master_kind = info.get(libc::IFLA_INFO_SLAVE_KIND).map(Attr::string);
        let mode = info.nested(libc::IFLA_INFO_SLAVE_DATA).get(IFLA_BRPORT_MODE).and_then(Attr::u8);
        let mut interface = Self {
            index: message.u32(4)?,
            name: attrs.get(libc::IFLA_IFNAME)?.string(),
            kind: info.get(libc::IFLA_INFO_KIND).map(Attr::string),
            tunnel: tunnel::parse(&info),
            endpoints: tunnel::endpoints(&info),
            mac: attrs.get(libc::IFLA_ADDRESS).map(|it| it.value.to_vec()).filter(|it| it.len() == MAC_LEN),
            hairpin: mode.filter(|_| master_kind.as_deref() == Some("bridge")).map(|mode| mode != 0),
            master_kind,
            loopback: flags & libc::IFF_LOOPBACK != 0,
            peer: None,
            addresses: Vec::new(),
            master: attrs.get(libc::IFLA_MASTER).and_then(Attr::u32),
            up: flags & libc::IFF_UP != 0 && flags & libc::IFF_LOWER_UP != 0,
            mtu: attrs.get(libc::IFLA_MTU)?.u32()?,
        };
        let nsid = attrs.get(libc::IFLA_LINK_NETNSID).and_then(Attr::i32).filter(|_| interface.is_veth());
        // Old kernels leave the far end's index out when it equals this end's.
        let index = attrs.get(libc::IFLA_LINK).and_then(Attr::u32).unwrap_or(interface.index);
        interface.peer = nsid.map(|nsid| (nsid, index));
        Some(interface)
    }
}

/// The interfaces of the socket's namespace, or of the one that it knows as `target`.
pub fn interfaces(socket: &mut Socket, target: Option<Nsid>) -> io::Result<Vec<Interface>> {
    let mut links = get_link(0);
    let mut addresses = Request::new(libc::RTM_GETADDR, &[0; IFADDRMSG_LEN]);
    if let Some(nsid) = target {
        links = links.attr(libc::IFLA_TARGET_NETNSID, &nsid.to_ne_bytes());
        addresses = addresses.attr(IFA_TARGET_NETNSID, &nsid.to_ne_bytes());
    }
    let mut interfaces = socket.dump(&links, Interface::parse)?;
    let mut by_index: HashMap<_, _> = interfaces.iter_mut().map(|each| (each.index, each)).collect();
    for (index, address) in socket.dump(&addresses, parse_address)? {
        if let Some(interface) = by_index.get_mut(&index) {
            interface.addresses.push(address);
        }
    }
    Ok(interfaces)
}

pub fn index_of(socket: &mut Socket, name: &str) -> Result<u32> {
    let missing = || Error::NoSuchInterface(name.to_owned());
    if name.is_empty() || name.len() >= libc::IFNAMSIZ {
        return Err(missing());
    }
    match socket.request(&get_link(0).string(libc::IFLA_IFNAME, name), Interface::parse) {
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Err(missing()),
        reply => reply.context("look up an interface")?.map(|found| found.index).ok_or_else(missing),
    }
}

pub fn mtu_of(socket: &mut Socket, index: u32) -> io::Result<Option<u32>> {
    Ok(socket.request(&get_link(index), Interface::parse)?.map(|found| found.mtu))
}

pub fn name_of(socket: &mut Socket, index: u32) -> Result<String> {
    let found = socket.request(&get_link(index), Interface::parse).context("look up an interface")?;
    found.map(|found| found.name).ok_or_else(|| Error::NoSuchInterface(index.to_string()))
}

/// One namespace's interfaces as evidence.
pub fn describe(netns: NetnsId, interfaces: &[Interface], role: impl Fn(&Interface) -> Role) -> Vec<Link> {
    let names: HashMap<_, _> = interfaces.iter().map(|each| (each.index, &each.name)).collect();
    let link = |interface: &Interface| Link {
        netns,
        index: interface.index,
        name: interface.name.clone(),
        role: role(interface),
        kind: interface.kind.clone(),
        tunnel: interface.tunnel,
        master: interface.master.and_then(|index| names.get(&index).copied().cloned()),
        up: interface.up,
        mtu: interface.mtu,
        hairpin: interface.hairpin,
        mac: interface.mac.as_deref().map(mac_text),
        addresses: interface.addresses.clone(),
    };
    interfaces.iter().map(link).collect()
}

pub fn mac_text(bytes: &[u8]) -> String {
    Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(":")
}

fn get_link(index: u32) -> Request {
    let mut header = [0; IFINFOMSG_LEN];
    header[4..8].copy_from_slice(&index.to_ne_bytes());
    Request::new(libc::RTM_GETLINK, &header).attr(libc::IFLA_EXT_MASK, &RTEXT_FILTER_SKIP_STATS.to_ne_bytes())
}

fn parse_address(message: Message<'_>) -> Option<(u32, IpNet)> {
    let [_family, prefix_len] = field(message.payload, 0)?;
    let attrs = message.attrs(IFADDRMSG_LEN);
    // On a point-to-point link IFA_ADDRESS is the far end's.
    let address = attrs.get(libc::IFA_LOCAL).or_else(|| attrs.get(libc::IFA_ADDRESS))?.ip()?;
    Some((message.u32(4)?, IpNet::new(address, prefix_len).ok()?))
}

impl Host {
    /// A namespace's interfaces as they are now. One that is up but has no carrier counts as down.
    pub fn links(&self, netns: NetnsId) -> Result<Vec<Link>> {
        if netns == self.node() {
            return Ok(self.scan()?.own_links().to_vec());
        }
        let interfaces = interfaces(&mut self.rtnetlink(netns)?, None).context("list interfaces")?;
        Ok(describe(netns, &interfaces, |_| Role::Other))
    }

    pub(crate) fn rtnetlink(&self, netns: NetnsId) -> Result<Socket> {
        let socket = self.netlink(netns, libc::NETLINK_ROUTE)?;
        // Without it a dump ignores its filters, and the namespace that it is aimed at.
        sys::enable(&socket, libc::SOL_NETLINK, libc::NETLINK_GET_STRICT_CHK)
            .context("turn on strict netlink checks, which came with Linux 4.20")?;
        Ok(socket)
    }
}
