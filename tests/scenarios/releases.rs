//! A rolling upgrade: one node's agent is an earlier release, from `TRACER_OLD_BIN`.

use std::path::Path;

use crate::prelude::*;

const RULE: &str = "FORWARD -p udp -m udp --dport 7304 -m comment --comment upgrade -j DROP";

fn with_an_old_agent_on(node: Machine) -> Result<()> {
    let old = variable_text("TRACER_OLD_BIN").context("set TRACER_OLD_BIN to an earlier release")?;
    let s = Scenario::healthy()?;
    s.use_agent(node, Path::new(&old), "")?;
    let server = s.pod("catalog-0")?.address.v4;
    s.insert_rule(NODE2, "iptables", RULE)?;
    let tails = NODES.map(|asked| Tail::start(s.cluster().host(asked), ""));

    // The client's node sees nothing of a dropped datagram, so it reports one only if the other's notice came.
    let dropped = s.call("shopper", &format!("{server}:7304/udp"));
    dropped.client_sees(&fault("timeout", "firewall-rule"))?;
    for tail in tails {
        let tail = s.with_logs(tail)?;
        s.with_logs(tail.await_remark("watching 2 of 2", 5).and_then(|()| tail.await_code("firewall-rule")))?;
    }
    s.pause_agent(NODE2)?;
    let own_record = s.on(NODE1, "tracer tail --no-follow --port 7304 --since 20s")?;
    ensure!(own_record.contains("firewall-rule"), "node1 took no notice: {own_record}");
    s.mend_last()?;

    for asked in NODES {
        dropped
            .through(asked)
            .is_explained_as(&fault("timeout", "firewall-rule").names(&[RULE]).on(NODE2))?;
        let closed = s.call("shopper", &format!("{server}:7305")).through(asked);
        closed.is_explained_as(&fault("refused", "port-closed").on(NODE2))?;
        s.call("shopper", "catalog:7100").through(asked).works()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn the_clients_agent_is_an_earlier_release() -> Result<()> {
    with_an_old_agent_on(NODE1)
}

#[test]
#[ignore = "needs root"]
fn the_servers_agent_is_an_earlier_release() -> Result<()> {
    with_an_old_agent_on(NODE2)
}
