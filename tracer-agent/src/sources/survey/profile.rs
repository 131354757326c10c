//! How this node's network is set up, for comparing it with other nodes.

use tracer_evidence::survey::{Chain, CniConfig, Profile, RouteEntry};
use tracer_plugins::signatures;

use super::cni;
use crate::node::LocalNode;
use crate::prelude::*;

/// A DNS cache has a few.
const MAX_DUMMY_ADDRESSES: usize = 4;

const MAX_ROUTES: usize = 16_384;
const SYSCTLS: [&str; 16] = [
    "kernel/osrelease",
    "net/bridge/bridge-nf-call-ip6tables",
    "net/bridge/bridge-nf-call-iptables",
    "net/ipv4/conf/all/arp_ignore",
    "net/ipv4/conf/all/proxy_arp",
    "net/ipv4/conf/all/route_localnet",
    "net/ipv4/conf/all/rp_filter",
    "net/ipv4/conf/all/src_valid_mark",
    "net/ipv4/conf/default/rp_filter",
    "net/ipv4/ip_forward",
    "net/ipv4/ip_local_port_range",
    "net/ipv4/ip_no_pmtu_disc",
    "net/ipv4/vs/conntrack",
    "net/ipv6/conf/all/disable_ipv6",
    "net/ipv6/conf/all/forwarding",
    "net/netfilter/nf_conntrack_tcp_be_liberal",
];
/// Read for each uplink.
const LINK_SYSCTLS: [&str; 2] = ["forwarding", "rp_filter"];
const MAX_UPLINKS: usize = 16;

pub fn profile(node: &LocalNode) -> Result<Profile> {
    fn part<T>(read: Result<T>, unreadable: &mut Vec<String>) -> Option<T> {
        read.map_err(|error| unreadable.push(format!("{error:#}"))).ok()
    }

    let netns = node.host.node();
    let links = links(node, netns)?;
    let uplinks = links.iter().filter(|link| link.role == Role::Uplink).take(MAX_UPLINKS);
    let of_links =
        uplinks.flat_map(|link| LINK_SYSCTLS.map(|name| format!("net/ipv4/conf/{}/{name}", link.name)));
    let sysctls: BTreeMap<_, _> = (SYSCTLS.map(str::to_owned).into_iter().chain(of_links))
        .filter_map(|name| node.host.sysctl(netns, &name).map(|value| (name, value)))
        .collect();
    let (daemons, mut unreadable) = (node.host.daemons(signatures(), Duration::ZERO), Vec::new());
    Ok(Profile {
        routes: part(routes(node), &mut unreadable),
        chains: part(chains(node), &mut unreadable),
        cni: part(cni(node), &mut unreadable),
        daemon_sets: part(daemon_sets(node), &mut unreadable),
        unreadable,
        sysctls,
        links,
        programs: daemons.into_iter().filter(|it| !it.stopped).map(|it| it.command).collect(),
    })
}

fn routes(node: &LocalNode) -> Result<Vec<RouteEntry>> {
    let mut routes = node.host.routes(MAX_ROUTES + 1)?;
    ensure!(routes.len() <= MAX_ROUTES, "it has more than {MAX_ROUTES} routes, so they are not compared");
    let nodes = node.cluster()?.nodes()?;
    let owners: HashMap<_, _> =
        nodes.iter().flat_map(|node| node.pod_ranges.iter().map(|range| (*range, &node.name))).collect();
    for route in &mut routes {
        route.range_of = owners.get(&route.to).copied().cloned();
    }
    Ok(routes)
}

fn chains(node: &LocalNode) -> Result<Vec<Chain>> {
    node.rules.outline(node.host.node())?.context("it has too many chains or rules to compare")
}

pub fn cni(node: &LocalNode) -> Result<CniConfig> {
    let config =
        |(name, text): (String, String)| CniConfig { file: Some(name), settings: cni::settings(&text) };
    Ok(node.host.cni_config()?.map(config).unwrap_or_default())
}

fn daemon_sets(node: &LocalNode) -> Result<Vec<(Name, bool)>> {
    let pods = node.cluster()?.local_pods()?.into_iter();
    let live = pods.filter(|pod| pod.host_network && !pod.terminating && pod.phase != Phase::Finished);
    let daemon_set = |pod: Pod| {
        let owner = pod.workload.filter(|workload| workload.kind == "DaemonSet")?;
        Some((Name::new(pod.name.namespace, owner.name), pod.ready))
    };
    Ok(live.filter_map(daemon_set).collect())
}

pub fn links(node: &LocalNode, netns: NetnsId) -> Result<Vec<Link>> {
    Ok(without_service_addresses(node.host.links(netns)?))
}

/// Leaves out a dummy interface that holds the Services' addresses, as IPVS mode has one.
pub fn without_service_addresses(links: impl IntoIterator<Item = Link>) -> Vec<Link> {
    let holds_services = |link: &Link| {
        let is_named = signatures().iter().any(|it| it.keeps_service_addresses_on(&link.name));
        is_named || link.kind.as_deref() == Some("dummy") && link.addresses.len() > MAX_DUMMY_ADDRESSES
    };
    links.into_iter().filter(|link| !holds_services(link)).collect()
}
