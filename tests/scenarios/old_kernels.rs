//! Agents that do without drop reasons and tcx, as on Linux 5.10, find the same causes.

use crate::prelude::*;

const RULE: &str = "FORWARD -p tcp -m tcp --dport 7180 -m comment --comment elderly -j DROP";

fn same_causes(s: &Scenario) -> Result<()> {
    let server = s.pod("catalog-0")?.address.v4;
    let call = s.call("shopper", &format!("{server}:7180"));
    s.insert_rule(NODE2, "iptables", RULE)?;
    call.gives(fault("timeout", "firewall-rule").names(&[RULE]).on(NODE2).basis("observed"))?;
    s.mend_last()?;

    for port in ["7301", "7302/udp"] {
        let closed = s.call("shopper", &format!("{server}:{port}"));
        closed.gives(fault("refused", "port-closed").names(&[&port[..4]]).on(NODE2).basis("observed"))?;
    }

    // With a default route nothing would be dropped.
    let (range, via) = (NODE2.pod_range().v4, NODE2.address().v4);
    let (unroute, route) =
        (format!("ip route replace unreachable {range}"), format!("ip route replace {range} via {via}"));
    s.change(NODE1, &unroute, &route)?;
    let unrouted = s.call("shopper", &format!("{server}:7303"));
    unrouted.gives(
        fault("timeout|unreachable", "route-detour").names(&[&format!("unreachable {range}")]).on(NODE1),
    )?;
    s.mend_last()?;
    call.works()
}

#[test]
#[ignore = "needs root"]
fn the_place_of_a_drop_does_for_its_reason() -> Result<()> {
    let s = Scenario::healthy()?;
    let binary = tracer_binary()?;
    for node in NODES {
        s.use_agent(node, &binary, "--without drop-reasons,direct-reads,tcx")?;
        let seen = s.on(node, "tracer status; tc qdisc show")?;
        let is_attached = seen.contains("clsact") || !seen.contains("netif_receive_skb");
        ensure!(seen.contains("✗ drop reasons") && !is_attached, "the features are not masked:\n{seen}");
    }
    same_causes(&s)
}
