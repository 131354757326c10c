//! Nodes on which only `ip rule` leads to the other node's pods.

use crate::prelude::*;

#[test]
#[ignore = "needs root"]
fn a_second_table_is_not_a_missing_route() -> Result<()> {
    let s = Scenario::healthy()?;
    for (node, peer) in [(NODE1, NODE2), (NODE2, NODE1)] {
        let route = format!("{} via {}", peer.pod_range().v4, peer.address().v4);
        let rule = format!("from {} lookup 77", node.pod_range().v4);
        s.change(
            node,
            &format!("ip route add {route} table 77; ip rule add {rule}; ip route del {route}"),
            &format!("ip route add {route}; ip rule del {rule}; ip route flush table 77"),
        )?;
    }
    let call = s.call("shopper", &format!("{}:7180", s.pod("catalog-0")?.address.v4));
    call.works()?;
    let block = "chain cross { type filter hook forward priority 0; tcp dport 7180 drop; }";
    s.add_table(FABRIC, "bridge cloud", block)?;
    call.gives(fault("timeout", "lost-between-nodes").without("route-missing").on(NODE1))?;
    s.mend_last()?;
    s.on(NODE2, &format!("ip route del {} table 77", NODE1.pod_range().v4))?;
    call.gives(fault("timeout", "route-missing").on(NODE2)).map(drop)
}
