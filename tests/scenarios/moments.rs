//! A failure is judged by the state of its moment, and counted once.

use std::thread::sleep;
use std::time::Duration;

use tracer_tests::wait;

use crate::beyond_nodes::block_in_the_network;
use crate::prelude::*;

const RULE: &str = "FORWARD -p tcp --dport 7180 -m comment --comment passing -j";
/// By then every node has reported what it saw.
const LAST_LINE: Duration = Duration::from_secs(4);

fn tail(s: &Scenario) -> Result<Tail<'_>> {
    Tail::start(s.cluster().host(NODE1), &format!("-n {}", s.namespace))
}

fn service(s: &Scenario) -> Result<String> {
    Ok(format!("{}:7100", s.cluster_ip("catalog")?))
}

fn has_only(tail: &Tail, code: &str, count: u64) -> Result<()> {
    sleep(LAST_LINE);
    let lines = tail.lines();
    let total: u64 = lines.iter().filter_map(|line| line["count"].as_u64()).sum();
    ensure!(
        total == count && lines.iter().all(|line| line["code"] == code),
        "not {count} of {code}: {lines:#?}"
    );
    Ok(())
}

/// The client's agent is held, so that it diagnoses the failure only when the cause is gone.
fn fails_unseen(s: &Scenario, to: &str, fix: impl FnOnce() -> Result<()>) -> Result<()> {
    let agent = s.cluster().node(NODE1).running_agent()?.pid;
    s.pause_agent(NODE1)?;
    let seen = s.inside("shopper", &format!("lab-app call {to} --timeout-ms 300"))?;
    ensure!(seen.trim() != "ok", "the call worked");
    fix()?;
    s.on(NODE1, &format!("kill -CONT {agent}")).map(drop)
}

#[test]
#[ignore = "needs root"]
fn a_rule_that_is_gone_is_named_and_its_successor_is_not() -> Result<()> {
    let s = Scenario::healthy()?;
    let tail = tail(&s)?;
    s.on(NODE2, &format!("iptables -I {RULE} DROP"))?;
    fails_unseen(&s, &service(&s)?, || {
        s.on(NODE2, &format!("iptables -D {RULE} DROP"))?;
        s.insert_rule(NODE2, "iptables", "FORWARD -p tcp --dport 7180 -m comment --comment successor -j DROP")
    })?;
    s.with_logs(has_only(&tail, "firewall-rule", 1))?;
    let evidence = tail.lines()[0]["evidence"].to_string();
    ensure!(evidence.contains("passing") && !evidence.contains("successor"), "{evidence}");
    ensure!(evidence.contains("changed since"), "{evidence}");
    Ok(())
}

/// A closed port would have refused it.
#[test]
#[ignore = "needs root"]
fn a_drop_that_its_node_has_forgotten_is_not_blamed_on_a_closed_port_behind_it() -> Result<()> {
    let s = Scenario::healthy()?;
    s.service(
        "closed",
        json!({"selector": {"app": "catalog"}, "ports": [{"port": 80, "targetPort": 7181}]}),
    )?;
    s.settle()?;
    let tail = tail(&s)?;
    s.on(NODE2, "iptables -I FORWARD -p tcp --dport 7181 -j DROP")?;
    fails_unseen(&s, &format!("{}:80", s.cluster_ip("closed")?), || {
        s.on(NODE2, "iptables -D FORWARD -p tcp --dport 7181 -j DROP")?;
        s.cluster().restart_agent_of(NODE2)
    })?;
    s.with_logs(has_only(&tail, "cause-unknown", 1))
}

#[test]
#[ignore = "needs root"]
fn a_fixed_selector_is_the_cause_of_the_failures_before_and_just_after_the_fix() -> Result<()> {
    let s = Scenario::healthy()?;
    let (tail, call) = (tail(&s)?, s.call("shopper", &service(&s)?));
    s.patch_service("catalog", json!({"selector": {"app": "catalgo"}}))?;
    s.settle()?;
    let script = format!("for _ in $(seq 60); do lab-app call {}; sleep 0.02; done; echo done", service(&s)?);
    let client = s.run_in_background("shopper", &format!("sh -c '{script}'"))?;
    client.await_output("refused", 5)?;
    s.patch_service("catalog", json!({"selector": {"app": "catalog"}}))?;
    client.await_output("done", 30)?;
    let failed = client.output().lines().filter(|line| !matches!(*line, "ok" | "done")).count();
    s.with_logs(has_only(&tail, "service-selector-mismatch", failed as u64))?;
    call.works()
}

#[test]
#[ignore = "needs root"]
fn the_next_holder_of_an_address_is_not_blamed() -> Result<()> {
    let s = Scenario::healthy()?;
    let (tail, old) = (tail(&s)?, s.pod("catalog-0")?);
    fails_unseen(&s, &format!("{}:7301", old.address.v4), || {
        s.remove("catalog-0")?;
        sleep(Duration::from_secs(1));
        s.start(Pod::server("heir", NODE2, 7301).at(old.address.clone())).map(drop)
    })?;
    sleep(LAST_LINE);
    let lines = tail.lines();
    ensure!(lines.len() == 1 && !lines[0].to_string().contains("heir"), "{lines:#?}");
    ensure!(lines[0]["backend_pod"]["name"] == "catalog-0", "{lines:#?}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_connection_to_a_pod_that_is_gone_is_not_its_heirs_fault() -> Result<()> {
    let s = Scenario::healthy()?;
    let (tail, old) = (tail(&s)?, s.pod("catalog-0")?);
    let talk = format!("talk {}:7180 --size 200 --pause-ms 5000 --timeout-ms 2000", old.address.v4);
    let client = s.run_beside("shopper", &talk)?;
    sleep(Duration::from_secs(1));
    // No FIN tells the client, as when a node loses power.
    s.inside("catalog-0", "ip link set eth0 down")?;
    s.remove("catalog-0")?;
    s.start(Pod::server("heir", NODE2, 7180).at(old.address.clone()))?;
    s.call("node2", &format!("{}:7180", old.address.v4)).attempts(1)?;
    s.on(NODE2, &format!("ip neighbour flush to {}", old.address.v4))?;
    client.await_output("reset", 10)?;
    let line = s.with_logs(tail.await_code("address-unowned"))?;
    ensure!(
        line["title"].to_string().contains("catalog-0") && line["backend_pod"]["name"] != "heir",
        "{line:#}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn an_earlier_connection_from_the_same_port_is_not_taken_for_this_one() -> Result<()> {
    let s = Scenario::healthy()?;
    let call = format!("curl -s -m 0.5 --local-port 30123 {} || true", service(&s)?);
    s.insert_rule(NODE2, "iptables", &format!("{RULE} REJECT --reject-with tcp-reset"))?;
    let first = tail(&s)?;
    s.inside("shopper", &call)?;
    s.with_logs(first.await_code("firewall-rule"))?;
    s.repair()?;
    sleep(Duration::from_millis(300));
    block_in_the_network(&s, "tcp dport 7180")?;
    let second = tail(&s)?;
    s.inside("shopper", &call)?;
    s.with_logs(has_only(&second, "lost-between-nodes", 1))
}

#[test]
#[ignore = "needs root"]
fn connections_count_once_however_often_they_retry() -> Result<()> {
    const CONNECTIONS: u64 = 90;
    let s = Scenario::healthy()?;
    for (node, action) in [(NODE2, "DROP"), (NODE1, "DROP"), (NODE2, "REJECT --reject-with tcp-reset")] {
        let tail = tail(&s)?;
        s.insert_rule(node, "iptables", &format!("{RULE} {action}"))?;
        // More wait at once than the pod's table holds.
        let call = format!("lab-app call {} --timeout-ms 3300", service(&s)?);
        s.inside(
            "shopper",
            &format!("sh -c 'for _ in $(seq {CONNECTIONS}); do {call} & sleep 0.025; done; wait'"),
        )?;
        s.repair()?;
        s.with_logs(has_only(&tail, "firewall-rule", CONNECTIONS).context(action))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_finished_connections_last_ack_is_no_failure_and_its_first_is_one() -> Result<()> {
    // Either end may close first, and the other follows a little later.
    const TALK: &str = "import socket, sys, time
end = socket.create_server(('', 7180)).accept()[0] if sys.argv[1] == 'serve' else socket.create_connection((sys.argv[1], 7180))
if sys.argv[2] == 'first': end.shutdown(socket.SHUT_WR)
end.recv(1)
time.sleep(0.1)
end.close()";
    let s = Scenario::healthy()?;
    let (tail, server) = (tail(&s)?, s.start(Pod::client("ledger", NODE2))?);
    NODES.into_iter().try_for_each(|node| s.cluster().host(node).write("/run/lab/talk.py", TALK))?;
    wait::out_a_rescan();
    for (action, (ours, theirs, port)) in ["drop", "reject with tcp reset"].into_iter().flat_map(|action| {
        [("first", "second", "dport"), ("second", "first", "sport")].map(|it| (action, it))
    }) {
        // The second FIN marks the connection, so that the rule meets only the ACK of that.
        let other = if port == "dport" { "sport" } else { "dport" };
        let rules = format!(
            "chain late {{ type filter hook forward priority -5; tcp {other} 7180 tcp flags & fin == fin ct mark set 1; \
             tcp {port} 7180 tcp flags == ack ct mark 1 counter {action}; }}"
        );
        s.add_table(NODE2, "ip closing", &rules)?;
        s.spawn(NODE2, "ledger", &format!("{} python3 /run/lab/talk.py serve {theirs}", server.enter()))?;
        wait::until("the server", 10, || s.inside("ledger", "ss -Hltn sport 7180 | grep -q ."))?;
        s.inside("shopper", &format!("python3 /run/lab/talk.py {} {ours}", server.address.v4))?;
        wait::until("the last ACK's drop", 5, || {
            s.on(NODE2, "nft list table ip closing | grep -q 'packets [1-9]'")
        })?;
        s.repair()?;
    }
    s.insert_rule(NODE2, "iptables", &format!("{RULE} REJECT --reject-with tcp-reset --tcp-flags ALL ACK"))?;
    s.call("shopper", &service(&s)?).attempts(1)?;
    s.with_logs(has_only(&tail, "firewall-rule", 1))
}

#[test]
#[ignore = "needs root"]
fn a_drop_does_not_stand_in_for_the_loss_that_follows_it() -> Result<()> {
    const CONNECTIONS: u64 = 40;
    let s = Scenario::healthy()?;
    let (tail, to) = (tail(&s)?, service(&s)?);
    // Together they overrun the pod's table.
    let burst = |count, ms| {
        format!("sh -c 'for _ in $(seq {count}); do lab-app call {to} --timeout-ms {ms} & done; wait'")
    };
    block_in_the_network(&s, "tcp dport 7180")?;
    for _ in 0..2 {
        s.insert_rule(NODE1, "iptables", &format!("{RULE} DROP"))?;
        s.inside("shopper", &burst(CONNECTIONS, 100))?;
        s.mend_last()?;
        s.inside("shopper", &burst(CONNECTIONS, 100))?;
        s.inside("shopper", &burst(CONNECTIONS, 100))?;
    }
    sleep(LAST_LINE);
    let blamed = s.logged_count(&[NODE1], "firewall-rule")?;
    let lost = s.logged_count(&[NODE1], "lost-between-nodes")?;
    ensure!((1..=2 * CONNECTIONS).contains(&blamed) && lost > 0, "{blamed} and {lost}: {:?}", tail.lines());
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_flood_of_refusals_is_counted_exactly_with_its_cause() -> Result<()> {
    const CONNECTIONS: u16 = 4000;
    let s = Scenario::healthy()?;
    let tail = tail(&s)?;
    s.insert_rule(NODE2, "iptables", &format!("{RULE} REJECT --reject-with tcp-reset"))?;
    for _ in 0..8 {
        s.call("shopper", &service(&s)?).attempts(CONNECTIONS / 8)?;
        sleep(Duration::from_millis(300));
    }
    s.with_logs(tail.await_total(&format!("{}/shopper", s.namespace), CONNECTIONS.into()))?;
    s.with_logs(has_only(&tail, "firewall-rule", CONNECTIONS.into()))
}

#[test]
#[ignore = "needs root"]
fn a_drop_is_reported_where_it_happened_if_its_clients_node_cannot_take_it() -> Result<()> {
    let s = Scenario::healthy()?;
    let forged = NODE1.pod_address(200).v4;
    s.insert_rule(NODE2, "iptables", &format!("{RULE} DROP"))?;
    let tail = Tail::start(s.cluster().host(NODE2), "--port 7180")?;
    // The address lies in node1's range, and node1 knows nothing of the connection.
    let server = s.pod("catalog-0")?.address.v4;
    let route = format!("{server} via {} src {forged}", NODE2.address().v4);
    s.change(
        OUTSIDE,
        &format!("ip address add {forged} dev lo"),
        &format!("ip address delete {forged}/32 dev lo"),
    )?;
    s.on(
        OUTSIDE,
        &format!(
            "ip route add {route}; lab-app call {server}:7180 --timeout-ms 300; ip route delete {route}"
        ),
    )?;
    s.with_logs(tail.await_total(&forged, 1))?;
    tail.await_code("firewall-rule").map(drop)
}

#[test]
#[ignore = "needs root"]
fn a_scan_spends_only_its_own_budget_on_the_far_node() -> Result<()> {
    const PORTS: u64 = 3000;
    const QUIET_CALLS: u16 = 4;
    let s = Scenario::healthy()?;
    s.start(Pod::client("scanner", NODE1))?;
    let scanned = s.start(Pod::client("scanned", NODE2))?.address.v4;
    s.insert_rule(NODE2, "iptables", &format!("{RULE} DROP"))?;
    let tail = Tail::start(s.cluster().host(NODE1), "")?;
    let scan = format!(
        "import socket, time\nfor port in range(20000, 20000 + {PORTS}):\n    \
         socket.socket().connect_ex(('{scanned}', port)); time.sleep(0.001)\nprint('done')"
    );
    s.cluster().host(NODE1).write("/run/lab/scan.py", &scan)?;
    let scanner = s.run_in_background("scanner", "python3 /run/lab/scan.py")?;
    sleep(Duration::from_secs(1));
    s.inside("shopper", &format!("lab-app call {} --count {QUIET_CALLS} --timeout-ms 600", service(&s)?))?;
    scanner.await_output("done", 30)?;
    let [quiet, noisy] = ["shopper", "scanner"].map(|pod| format!("{}/{pod}", s.namespace));
    s.with_logs(tail.await_total(&quiet, QUIET_CALLS.into()))?;
    s.with_logs(tail.await_total(&noisy, PORTS))?;
    for line in tail.lines() {
        let src = line["src"].as_str().unwrap_or_default();
        ensure!(!src.starts_with("beyond") && (src != quiet || line["code"] == "firewall-rule"), "{line:#}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_servers_reset_is_on_record_and_a_clients_is_not() -> Result<()> {
    let s = Scenario::healthy()?;
    let script = "import socket, struct, sys\n\
        def abort(it): it.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0)); it.close()\n\
        if len(sys.argv) > 1: abort(socket.create_connection((sys.argv[1], 7100))); sys.exit()\n\
        listener = socket.create_server(('', 7302)); print('ready', flush=True)\n\
        it = listener.accept()[0]; it.sendall(it.recv(4)); it.recv(4096); abort(it); listener.accept()";
    [NODE1, NODE2]
        .into_iter()
        .try_for_each(|node| s.cluster().host(node).write("/run/lab/abort.py", script))?;
    s.run_in_background("catalog-0", "python3 /run/lab/abort.py")?.await_output("ready", 10)?;
    let tail =
        Tail::start(s.cluster().host(NODE1), &format!("--all --code connection-reset -n {}", s.namespace))?;
    s.inside("shopper", "python3 /run/lab/abort.py catalog")?;
    let target = format!("{}:7302", s.pod("catalog-0")?.address.v4);
    let seen =
        s.inside("shopper", &format!("lab-app talk {target} --size 9 --pause-ms 0 --timeout-ms 2000"))?;
    ensure!(seen.trim() == "reset", "the client sees {seen}");
    s.with_logs(tail.await_total(&format!("{}/shopper", s.namespace), 1))?;
    let report = explain(
        s.cluster().host(NODE1),
        &[&format!("{}/shopper", s.namespace)],
        "a_servers_reset_is_on_record",
    )?;
    ensure!(report.json["verdict"] == "reset" && report.json["causes"][0]["count"] == 1, "{:#}", report.json);
    ensure!(report.json["findings"][0]["code"] == "connection-reset", "{:#}", report.json);
    Ok(())
}
