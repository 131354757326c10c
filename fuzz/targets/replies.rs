//! What the node's sockets receive: netlink's replies and notifications, and the answers to probes.
#![no_main]

extern crate self as aya;
extern crate self as tracer_host;

#[path = "../src/node/mod.rs"]
mod node;

#[path = "../../tracer-rules/src/kernel/net_env.rs"]
#[allow(dead_code, reason = "only its netlink readers are called")]
mod net_env;

/// tracer-rules' trait, with the error of this crate.
#[allow(dead_code, reason = "only its netlink readers are called")]
mod eval {
    use crate::Result;
    use crate::prelude::*;

    pub trait NetEnv {
        fn links(&self) -> &[Link];
        fn route(&self, lookup: RouteQuery) -> Result<Route>;
        fn bridge_calls_ip_hooks(&self, bridge: &str, ipv6: bool) -> bool;
        fn bridge_port(&self, bridge: &str, address: IpAddr) -> Option<String>;
        fn queue_is_read(&self, number: u16) -> bool;
        fn virtual_server(&self, protocol: Protocol, address: SocketAddr) -> Option<Vec<SocketAddr>>;
    }
}

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use eval::NetEnv;
use node::*;
use tracer_evidence::capacity::PortPool;
use tracer_evidence::decision::RoutedPacket;
use tracer_evidence::net::{Flow, Protocol};

const IFLA_BR_NF_CALL_IPTABLES: u16 = 36;
const CLIENT: (Ipv4Addr, Ipv6Addr) = (Ipv4Addr::new(10, 0, 0, 1), Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1));
const SERVER: (Ipv4Addr, Ipv6Addr) = (Ipv4Addr::new(10, 0, 0, 2), Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2));

fn links_and_routes(host: &Host, Flow { client, server, .. }: Flow) {
    let name = |name: &str| Some(name.to_owned());
    let sent = RoutedPacket { to: server.ip(), from: None, entered_by: None, left_by: None };
    let forwarded =
        RoutedPacket { from: Some(client.ip()), entered_by: name("eth0"), left_by: name("eth1"), ..sent };
    host.decide(NODE, &sent, true).ok();
    host.decide(POD, &forwarded, true).ok();
    route::configured_mtu(&mut host.rtnetlink(NODE).unwrap(), server.ip()).ok();
    host.neighbours(server.is_ipv6(), &[POD]).ok();
    if let Ok(env) = net_env::LiveNetEnv::new(host, NODE) {
        env.bridge_port("br0", server.ip());
        env.bridge_option("br0", IFLA_BR_NF_CALL_IPTABLES);
    }
}

/// Each reader first looks at a file, which must let it go on.
fn sockets_and_conntrack(host: &Host, flow @ Flow { protocol, client, server }: Flow) {
    procfs::TEXT.set("32768\t60999".into());
    host.listeners(POD).ok();
    host.connections(POD).ok();
    host.port_use(POD, protocol).ok();

    procfs::TEXT.set("1".into());
    host.conntrack(NODE, flow).ok();
    host.udp_flows(POD, client.ip(), server).ok();
    host.each_udp_entry(true, 2, drop).ok();
    host.conntrack_census(Some(PortPool { protocol, source: client.ip(), server, first: 1, last: u16::MAX }))
        .ok();
    host.refusals().ok();

    procfs::TEXT.set("a heading\nof three\nlines\nand a server".into());
    host.virtual_server(protocol, server).ok();
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let flow = |client: SocketAddr, server: SocketAddr| Flow { protocol: Protocol::Udp, client, server };
    let over_ipv4 = flow((CLIENT.0, 40000).into(), (SERVER.0, 53).into());
    let over_ipv6 = flow((CLIENT.1, 40000).into(), (SERVER.1, 53).into());
    let host = Host::default();
    kernel::REPLIES.set(data.to_vec());
    // The first scan takes it as notifications.
    kernel::WAITING.set(vec![data.to_vec()]);
    for flow in [over_ipv4, over_ipv6] {
        links_and_routes(&host, flow);
    }
    sockets_and_conntrack(&host, over_ipv4);
    assert!(host.routes(2).unwrap_or_default().len() <= 2);
    host.tc_programs("eth0").ok();
    host.drop_counters().ok();

    ethtool::counters(data, data).for_each(drop);
    neighbour::mac_in_arp_reply(data, SERVER.0);
    neighbour::mac_in_advertisement(data, SERVER.1);
    probe::error_queue::parse(data);
    for ipv4 in [true, false] {
        probe::padded_syn::parse(data, ipv4);
    }
});
