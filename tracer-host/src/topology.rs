//! Which namespaces belong to this node, and what each of its interfaces is for.
//!
//! Several nodes may share one kernel and one PID namespace, so the scan starts from the node's own veths.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::Ordering;

use tracer_evidence::host::{OwnStack, Role, Sandbox, Topology};

use crate::link::{self, Interface, Nsid};
use crate::netlink::{Request, Socket};
use crate::prelude::*;
use crate::{Context, Error, Host, Result, Scan, procfs, route};

/// A pod with NET_ADMIN can make any number of interfaces and addresses. The first are kept.
const MAX_POD_INTERFACES: usize = 64;
const MAX_POD_INTERFACE_ADDRESSES: usize = 64;

const RTGENMSG_LEN: usize = 1;
const NETNSA_NSID: u16 = 1;
const NETNSA_FD: u16 = 3;

type Peers = BTreeMap<Nsid, Peer>;

/// What lies at the far end of one or more of the node's veths.
enum Peer {
    /// The network that the node itself hangs off.
    Outside,
    /// With no `netns` until its namespace is found.
    Pod { netns: Option<NetnsId>, interfaces: Vec<Interface>, own_stack: Option<OwnStack> },
}

impl Host {
    /// Scans the node and the namespaces that are wired to it.
    pub fn topology(&self) -> Result<Arc<Topology>> {
        Ok(Arc::clone(&self.rescan()?.topology))
    }

    pub(crate) fn scan_now(&self) -> Result<Scan> {
        let socket = &mut self.rtnetlink(self.node())?;
        let own = link::interfaces(socket, None).context("list the node's interfaces")?;
        let ways_out = route::default_interfaces(socket).context("list the node's routes")?;
        let mut peers = read_peers(socket, &own, &ways_out)?;
        self.identify(socket, &mut peers);
        for peer in peers.values_mut() {
            if let Peer::Pod { netns: Some(netns), interfaces, own_stack } = peer {
                *own_stack = self.own_stack(*netns, interfaces, addresses(interfaces).next().is_some());
            }
        }

        let names: HashMap<_, _> = self.namespaces.named().map(|(name, place)| (place.netns, name)).collect();
        let sandbox = |netns, interfaces: &[Interface], veths, own_stack| Sandbox {
            netns,
            is_node: netns == self.node(),
            name: names.get(&netns).cloned(),
            addresses: addresses(interfaces).collect(),
            veths,
            own_stack,
        };
        let role = |interface: &Interface| role(interface, &peers, &ways_out);
        let unresolved = own.iter().filter(|each| each.peer.is_some() && role(each) == Role::Other);
        let mut topology = Topology {
            sandboxes: vec![sandbox(self.node(), &own, Vec::new(), None)],
            links: link::describe(self.node(), &own, role),
            unresolved: unresolved.map(|veth| veth.name.clone()).collect(),
        };
        for (&nsid, peer) in &peers {
            if let Peer::Pod { netns: Some(netns), interfaces, own_stack } = peer {
                let veths = veths_to(&own, nsid).map(|(veth, _)| veth.name.clone()).collect();
                topology.sandboxes.push(sandbox(*netns, interfaces, veths, *own_stack));
                topology.links.extend(link::describe(*netns, interfaces, |_| Role::Other));
            }
        }
        self.unresolved.store(!topology.unresolved.is_empty(), Ordering::Relaxed);
        Ok(Scan { topology: topology.into(), interfaces: own })
    }

    /// The sandbox that a process runs in.
    pub fn sandbox_of(&self, pid: u32) -> Result<Sandbox> {
        let netns = match procfs::namespace(pid, "net") {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Error::NoSuchProcess(pid)),
            inode => NetnsId(inode.context("read a process's network namespace")?),
        };
        self.sandbox(netns)?.ok_or_else(|| Error::NotWired(format!("process {pid}")))
    }

    /// The sandbox that `ip netns` knows by this name.
    pub fn named_netns(&self, name: &str) -> Result<Sandbox> {
        let found = self.namespaces.named().find(|(each, _)| each == name);
        let (_, place) = found.ok_or_else(|| Error::NoSuchNetns(name.to_owned()))?;
        self.sandbox(place.netns)?.ok_or_else(|| Error::NotWired(format!("namespace {name:?}")))
    }

    /// The names that `ip netns` would list, sorted, whether they are wired to this node or not.
    pub fn netns_names(&self) -> Vec<String> {
        Vec::from_iter(self.namespaces.named().map(|(name, _)| name).collect::<BTreeSet<_>>())
    }

    fn sandbox(&self, netns: NetnsId) -> Result<Option<Sandbox>> {
        Ok(self.topology()?.sandboxes.iter().find(|sandbox| sandbox.netns == netns).cloned())
    }

    /// Finds each pod's namespace. The kernel maps a namespace to its number, but not the other way.
    fn identify(&self, socket: &mut Socket, peers: &mut Peers) {
        let wanted = peers.values().filter(|peer| matches!(peer, Peer::Pod { .. })).count();
        let found = self.namespaces.search().filter_map(|(place, file)| {
            let Peer::Pod { netns, .. } = peers.get_mut(&nsid_of(socket, &file)?)? else { return None };
            *netns = Some(place.netns);
            Some(place)
        });
        self.namespaces.remember(found.take(wanted).collect());
    }
}

fn read_peers(socket: &mut Socket, own: &[Interface], ways_out: &HashSet<u32>) -> Result<Peers> {
    let mut peers = BTreeMap::new();
    for nsid in own.iter().filter_map(|each| Some(each.peer?.0)).collect::<BTreeSet<_>>() {
        if veths_to(own, nsid).any(|(veth, _)| ways_out.contains(&veth.index)) {
            peers.insert(nsid, Peer::Outside);
            continue;
        }
        let mut interfaces = match link::interfaces(socket, Some(nsid)) {
            // It is being torn down, or keeps changing. Its veth stays unresolved; the others go on.
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => continue,
            interfaces => interfaces.context("list a pod's interfaces")?,
        };
        let bridged = |index| {
            interfaces.iter().any(|far| far.index == index && far.master_kind.as_deref() == Some("bridge"))
        };
        // A pod can build a bridge too, but it cannot give the node's end a subnet.
        if veths_to(own, nsid).any(|(veth, far_index)| has_subnet(veth) && bridged(far_index)) {
            peers.insert(nsid, Peer::Outside);
            continue;
        }
        interfaces.truncate(MAX_POD_INTERFACES);
        interfaces.iter_mut().for_each(|each| each.addresses.truncate(MAX_POD_INTERFACE_ADDRESSES));
        peers.insert(nsid, Peer::Pod { netns: None, interfaces, own_stack: None });
    }
    Ok(peers)
}

fn has_subnet(interface: &Interface) -> bool {
    interface.addresses.iter().any(|network| {
        let is_link_local = matches!(network.addr(), IpAddr::V6(address) if address.is_unicast_link_local());
        network.prefix_len() < network.max_prefix_len() && !is_link_local
    })
}

/// The node's veths into one namespace, each with its far end's index.
fn veths_to(own: &[Interface], nsid: Nsid) -> impl Iterator<Item = (&Interface, u32)> {
    own.iter().filter_map(move |veth| veth.peer.filter(|peer| peer.0 == nsid).map(|peer| (veth, peer.1)))
}

fn nsid_of(socket: &mut Socket, namespace: &File) -> Option<Nsid> {
    let request = Request::new(libc::RTM_GETNSID, &[0; RTGENMSG_LEN])
        .attr(NETNSA_FD, &namespace.as_raw_fd().to_ne_bytes());
    socket.request(&request, |reply| reply.attrs(RTGENMSG_LEN).get(NETNSA_NSID)?.i32()).ok()?
}

fn role(interface: &Interface, peers: &Peers, ways_out: &HashSet<u32>) -> Role {
    if let Some((nsid, _)) = interface.peer {
        return match peers.get(&nsid) {
            Some(Peer::Outside) => Role::Uplink,
            Some(Peer::Pod { netns: Some(netns), interfaces, own_stack })
                if own_stack.is_some() || addresses(interfaces).next().is_some() =>
            {
                Role::Pod(*netns)
            }
            _ => Role::Other,
        };
    }
    let internal = interface.loopback
        || (interface.is_veth() && !ways_out.contains(&interface.index))
        || matches!(interface.kind.as_deref(), Some("bridge" | "dummy" | "ifb" | "nlmon" | "openvswitch" | "vrf"))
        // The bond is the uplink; its members would show each packet a second time.
        || matches!(interface.master_kind.as_deref(), Some("bond" | "team"));
    if internal { Role::Other } else { Role::Uplink }
}

fn addresses(interfaces: &[Interface]) -> impl Iterator<Item = IpAddr> {
    let all = interfaces.iter().flat_map(|interface| &interface.addresses).map(|network| network.addr());
    all.filter(|address| match address {
        IpAddr::V4(address) => !address.is_loopback() && !address.is_link_local(),
        IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
    })
}
