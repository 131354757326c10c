//! Pods that reach each other through VXLAN, as with flannel or Calico.

use tracer_tests::wait;

use crate::beyond_nodes::block_in_the_network;
use crate::prelude::*;

pub const DEVICE: &str = "overlay0";
const SETTINGS: &str = "id 7 dstport 8472";

/// Makes the device, with a fixed neighbour for the other node, and routes that node's pods through it.
/// Older kernels take no IPv6 gateway that another route covers.
fn make_device(node: Machine, settings: &str) -> String {
    let peer = if node == NODE1 { NODE2 } else { NODE1 };
    let mac = |machine| if machine == NODE1 { "02:42:00:00:77:01" } else { "02:42:00:00:77:02" };
    let (gateway, range, far_mac) = (peer.pod_address(0), peer.pod_range(), mac(peer));
    format!(
        "ip link add {DEVICE} up address {} type vxlan {settings} local {} dev eth0 nolearning udpcsum
         ip addr add {}/32 dev {DEVICE}
         bridge fdb add {far_mac} dev {DEVICE} dst {}
         ip neigh add {v4} lladdr {far_mac} dev {DEVICE}
         ip neigh add {v6} lladdr {far_mac} dev {DEVICE}
         ip route replace {} via {v4} dev {DEVICE} onlink
         ip -6 route flush {range6}
         ip route add {range6} via {v6} dev {DEVICE} onlink",
        mac(node),
        node.address().v4,
        node.pod_address(0).v4,
        peer.address().v4,
        range.v4,
        range6 = range.v6,
        v4 = gateway.v4,
        v6 = gateway.v6,
    )
}

/// The healthy scenario over VXLAN, and the Service's address: DNS would cross the tunnel too.
pub fn overlay() -> Result<(Scenario, String)> {
    let s = Scenario::healthy()?;
    for (node, peer) in [(NODE1, NODE2), (NODE2, NODE1)] {
        let (range, via) = (peer.pod_range(), peer.address());
        let undo = format!(
            "ip link del {DEVICE}; ip route replace {} via {}; ip route replace {} via {}",
            range.v4, via.v4, range.v6, via.v6
        );
        s.change(node, &make_device(node, SETTINGS), &undo)?;
    }
    let service = format!("{}:7100", s.cluster_ip("catalog")?);
    s.call("shopper", &service).client_sees(&success())?;
    wait::out_a_rescan();
    check_tunnel_hops(&s, &service)?;
    Ok((s, service))
}

fn check_tunnel_hops(s: &Scenario, to: &str) -> Result<()> {
    let hops = [
        "went into overlay0 for node2",
        "encapsulated in VXLAN, 192.168.77.21 → 192.168.77.22:8472, and sent by eth0",
        "the VXLAN packet arrived on eth0",
        "arrived on overlay0",
    ];
    s.call("shopper", to).is_explained_as(&success().mentions(&hops)).map(drop)
}

#[test]
#[ignore = "needs root"]
fn the_path_shows_the_tunnel() -> Result<()> {
    let (s, service) = overlay()?;
    let tail = Tail::start(s.cluster().host(NODE2), "")?;
    s.call("shopper", &service).works()?;
    check_tunnel_hops(&s, &format!("{}:7180/udp", s.pod("catalog-0")?.address.v4))?;
    check_tunnel_hops(&s, &format!("[{}]:7180", s.pod("catalog-0")?.address.v6))?;
    let is_ours = |line: &serde_json::Value| {
        [s.namespace.as_str(), ":8472"].iter().any(|it| strings(line).contains(it))
    };
    let noise: Vec<_> = tail.lines().into_iter().filter(is_ours).collect();
    ensure!(noise.is_empty(), "a healthy overlay printed {noise:#?}");
    drop(tail);

    // A rule on the inner packet has nothing to do with the tunnel.
    s.insert_rule(NODE2, "iptables", "FORWARD -p tcp --dport 7180 -j DROP")?;
    s.call("shopper", &service).gives(fault("timeout", "firewall-rule").never(&["VXLAN"]).on(NODE2)).map(drop)
}

#[test]
#[ignore = "needs root"]
fn a_node_blocks_the_tunnels_port() -> Result<()> {
    let (s, service) = overlay()?;
    let call = s.call("shopper", &service);
    for (node, rule, cargo) in [
        (NODE2, "INPUT -p udp -m udp --dport 8472 -j DROP", "the connection"),
        (NODE1, "OUTPUT -p udp -m udp --dport 8472 -j DROP", "the connection"),
        (NODE1, "INPUT -p udp -m udp --dport 8472 -j REJECT", "the reply"),
        (NODE2, "OUTPUT -p udp -m udp --dport 8472 -j DROP", "the reply"),
    ] {
        s.insert_rule(node, "iptables", rule)?;
        let tail = Tail::start(s.cluster().host(NODE2), "")?;
        let carrier = format!("the VXLAN packet that carries {cargo}");
        call.gives(fault("timeout", "firewall-rule").names(&[rule, &carrier]).on(node).not_in_tail())?;
        let line = s.with_logs(wait::until("the rule in `tail`", 8, || {
            let lines = tail.lines();
            let is_it = |line: &&serde_json::Value| line["node"] == node.name && strings(line).contains(rule);
            lines.iter().find(is_it).cloned().with_context(|| format!("it printed {lines:#?}"))
        }))?;
        let is_inner = line["src_pod"]["name"] == "shopper" && line["service"]["name"] == "catalog";
        ensure!(is_inner, "the line is not about the inner connection: {line:#}");
        s.mend_last()?;
    }
    call.works()
}

#[test]
#[ignore = "needs root"]
fn a_default_policy_blocks_datagrams_in_the_tunnel() -> Result<()> {
    let (s, _) = overlay()?;
    let chain = "chain in { type filter hook input priority 0; policy drop; meta l4proto != udp accept; }";
    s.add_table(NODE2, "inet edge", chain)?;
    let call = s.call("shopper", &format!("{}:7180/udp", s.pod("catalog-0")?.address.v4));
    let expect = fault("timeout", "firewall-default-policy").names(&["VXLAN"]).on(NODE2);
    let report = call.gives(expect.fix_names(&["udp dport 8472 accept", "192.168.77.0/24"]))?;
    printed::run(&s, NODE2, &report)?;
    call.works()
}

#[test]
#[ignore = "needs root"]
fn the_network_blocks_the_tunnels_port() -> Result<()> {
    let (s, service) = overlay()?;
    block_in_the_network(&s, "udp dport 8472")?;
    let call = s.call("shopper", &service);
    let expect = fault("timeout", "lost-between-nodes").names(&["node1", "node2", "VXLAN"]).on(NODE1);
    // This goes first, since `tail` trusts a node's silence only once it has watched the device for a second.
    call.is_explained_as(&expect.clone().fix_names(&["UDP port 8472"]).without("tunnel-mismatch"))?;
    let tail = Tail::start(s.cluster().host(NODE2), "")?;
    call.client_sees(&expect)?;
    let line = s.with_logs(tail.await_code("lost-between-nodes"))?;
    ensure!(strings(&line["fix"]).contains("UDP port 8472"), "`tail` names no tunnel port: {line:#}");
    s.mend_last()?;
    call.works()
}

#[test]
#[ignore = "needs root"]
fn the_far_node_has_other_tunnel_settings() -> Result<()> {
    let (s, service) = overlay()?;
    let call = s.call("shopper", &service);
    let mismatch = || fault("timeout", "tunnel-mismatch").on(NODE2);
    s.on(NODE2, &format!("ip link set {DEVICE} down"))?;
    printed::run(&s, NODE2, &call.gives(mismatch().fix_names(&["ip link set overlay0 up"]))?)?;
    ensure!(s.on(NODE2, "ip link show up")?.contains(DEVICE), "the device is still down");
    for (settings, theirs) in [("id 8 dstport 8472", "VNI 8"), ("id 7 dstport 4789", "UDP port 4789")] {
        s.on(NODE2, &format!("ip link del {DEVICE}\n{}", make_device(NODE2, settings)))?;
        let expect = mismatch().names(&["UDP port 8472, VNI 7", theirs]);
        wait::out_a_rescan();
        call.is_explained_as(&expect)?;
    }
    Ok(())
}

/// Only the second table leads to the other node, so the main one would give the wrong interface.
#[test]
#[ignore = "needs root"]
fn policy_routing_chooses_the_tunnel() -> Result<()> {
    let (s, service) = overlay()?;
    let (own, far, gateway) = (NODE1.pod_range().v4, NODE2.pod_range().v4, NODE2.pod_address(0).v4);
    let script = format!(
        "ip route add {far} via {gateway} dev {DEVICE} onlink table 77
         ip rule add from {own} fwmark 0x100000/0x100000 lookup 77
         ip route del {far}"
    );
    s.insert_rule(NODE1, "iptables -t mangle", &format!("PREROUTING -s {own} -j MARK --or-mark 0x100000"))?;
    s.change(NODE1, &script, "ip rule del lookup 77")?;
    s.call("shopper", &service).client_sees(&success())?;
    wait::out_a_rescan();
    check_tunnel_hops(&s, &service)?;
    let call = s.call("shopper", &service);
    let rule = format!("FORWARD -o {DEVICE} -p tcp -j DROP");
    s.insert_rule(NODE1, "iptables", &rule)?;
    call.is_explained_as(&fault("timeout", "firewall-rule").names(&[&rule]).on(NODE1))?;
    s.mend_last()?;
    block_in_the_network(&s, "udp dport 8472")?;
    call.is_explained_as(&fault("timeout", "lost-between-nodes").without("route-missing")).map(drop)
}
