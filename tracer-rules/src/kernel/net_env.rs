//! The routes, interfaces and settings of a real namespace, read at most once in a call.

use std::cell::RefCell;
use std::fs;

use tracer_host::netlink::Request;
use tracer_host::{Host, Scan};

use crate::Error;
use crate::eval::NetEnv;
use crate::prelude::*;

enum Place {
    Node(Arc<Scan>),
    Pod(Vec<Link>),
}

pub struct LiveNetEnv<'a> {
    host: &'a Host,
    netns: NetnsId,
    place: Place,
    routes: RefCell<HashMap<RouteQuery, Route>>,
    ports: RefCell<HashMap<(String, IpAddr), Option<String>>>,
}

impl<'a> LiveNetEnv<'a> {
    pub fn new(host: &'a Host, netns: NetnsId) -> Result<Self, Error> {
        let place =
            if netns == host.node() { Place::Node(host.scan()?) } else { Place::Pod(host.links(netns)?) };
        Ok(Self { host, netns, place, routes: RefCell::default(), ports: RefCell::default() })
    }

    fn ports_of(&self, bridge: &str) -> impl Iterator<Item = &Link> {
        self.links().iter().filter(move |link| link.master.as_deref() == Some(bridge))
    }

    fn port_of_pod(&self, bridge: &str, address: IpAddr) -> Option<String> {
        let Place::Node(scan) = &self.place else { return None };
        let pod =
            scan.topology.sandboxes.iter().find(|pod| !pod.is_node && pod.addresses.contains(&address))?;
        self.ports_of(bridge).find(|port| pod.veths.contains(&port.name)).map(|port| port.name.clone())
    }

    /// Goes by the neighbour table and the bridge's forwarding table.
    fn learned_port(&self, bridge: &str, address: IpAddr) -> Option<String> {
        const NDMSG_LEN: usize = 12;
        let mut socket = Socket::open(libc::NETLINK_ROUTE).ok()?;
        let mut entries = |family: i32| {
            let request = Request::for_family(libc::RTM_GETNEIGH, family as u8, NDMSG_LEN);
            let dumped = socket.dump(&request, |message| {
                let attrs = message.attrs(NDMSG_LEN);
                let neighbour = attrs.get(libc::NDA_DST).and_then(Attr::ip);
                Some((message.u32(4)?, neighbour, attrs.get(libc::NDA_LLADDR)?.value.to_vec()))
            });
            dumped.unwrap_or_default().into_iter()
        };
        let family = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let (.., hardware) = entries(family).find(|(_, neighbour, _)| *neighbour == Some(address))?;
        let mut learned = entries(libc::AF_BRIDGE).filter(|(.., each)| *each == hardware);
        let port = learned.find_map(|(index, ..)| self.ports_of(bridge).find(|port| port.index == index))?;
        Some(port.name.clone())
    }

    /// A bridge can ask for the IP hooks by itself, whatever the namespace's setting.
    pub fn bridge_option(&self, bridge: &str, option: u16) -> Option<bool> {
        const IFINFOMSG_LEN: usize = 16;
        let request = Request::new(libc::RTM_GETLINK, &[0; IFINFOMSG_LEN]).string(libc::IFLA_IFNAME, bridge);
        let found = Socket::open(libc::NETLINK_ROUTE).ok()?.request(&request, |message| {
            let options =
                message.attrs(IFINFOMSG_LEN).nested(libc::IFLA_LINKINFO).nested(libc::IFLA_INFO_DATA);
            Some(options.get(option)?.u8()? != 0)
        });
        found.ok().flatten()
    }
}

impl NetEnv for LiveNetEnv<'_> {
    fn links(&self) -> &[Link] {
        match &self.place {
            Place::Node(scan) => scan.own_links(),
            Place::Pod(links) => links,
        }
    }

    fn route(&self, lookup: RouteQuery) -> Result<Route, Error> {
        if let Some(route) = self.routes.borrow().get(&lookup) {
            return Ok(route.clone());
        }
        let route = match self.host.route(self.netns, lookup.clone()) {
            Err(tracer_host::Error::SourceRefused { .. }) => Route::Unreachable,
            // The pod that sent the packet may be gone, and its veth with it.
            Err(tracer_host::Error::NoSuchInterface(_)) => {
                self.host.route(self.netns, RouteQuery { mark: lookup.mark, ..RouteQuery::to(lookup.to) })?
            }
            other => other?,
        };
        self.routes.borrow_mut().insert(lookup, route.clone());
        Ok(route)
    }

    fn bridge_calls_ip_hooks(&self, bridge: &str, ipv6: bool) -> bool {
        let (tool, option) = if ipv6 { ("ip6tables", 37) } else { ("iptables", 36) };
        // The setting exists only while br_netfilter is loaded.
        fs::read_to_string(format!("/proc/sys/net/bridge/bridge-nf-call-{tool}"))
            .is_ok_and(|setting| setting.trim() != "0" || self.bridge_option(bridge, option) == Some(true))
    }

    fn bridge_port(&self, bridge: &str, address: IpAddr) -> Option<String> {
        let find = || self.port_of_pod(bridge, address).or_else(|| self.learned_port(bridge, address));
        self.ports.borrow_mut().entry((bridge.to_owned(), address)).or_insert_with(find).clone()
    }

    fn queue_is_read(&self, number: u16) -> bool {
        let queues = fs::read_to_string("/proc/thread-self/net/netfilter/nfnetlink_queue");
        let first_word = |line: &str| line.split_whitespace().next()?.parse().ok();
        queues.is_ok_and(|queues| queues.lines().any(|line| first_word(line) == Some(number)))
    }

    fn virtual_server(&self, protocol: Protocol, address: SocketAddr) -> Option<Vec<SocketAddr>> {
        if self.netns != self.host.node() {
            return None;
        }
        Some(self.host.virtual_server(protocol, address).ok()??.backends)
    }
}
