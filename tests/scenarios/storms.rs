//! More failures than the agent can report: it counts them, and hides no other pod's.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::thread::sleep;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tracer_tests::bench::flood::{self, Flood};
use tracer_tests::bench::outage::{Calls, Outage};
use tracer_tests::bench::rig::{self, CLIENT, FORBIDDEN, Rig, SERVER, SERVICE};
use tracer_tests::wait;

use crate::prelude::*;

/// Before conntrack, so that the storm fills no table.
const RULE: &str = "-p udp -m udp --dport 10000:59999 -m comment --comment no-scans -j DROP";

/// Long enough for several of the kernel programs' spells.
fn for_a_moment(step: impl FnMut() -> std::io::Result<u64> + Send) -> Result<u64> {
    let wait = || {
        sleep(Duration::from_millis(500));
        Ok(())
    };
    Ok(flood::during(step, wait)?.0)
}

#[test]
#[ignore = "needs root"]
fn a_forged_storm_is_its_senders_and_is_counted_exactly() -> Result<()> {
    let s = Scenario::healthy()?;
    let noisy = s.start(Pod::client("noisy", NODE1))?;
    s.call("noisy", "catalog:7100").works()?;
    s.insert_rule(NODE1, "iptables -t raw", &format!("PREROUTING -d {} {RULE}", NODE2.pod_range().v4))?;
    let host = s.cluster().host(NODE1);
    let forged = s.pod("shopper")?.address.v4.parse()?;
    let targets =
        flood::spread_over(&[s.pod("catalog-0")?.address.v4.parse()?, NODE2.pod_address(1).v4.parse()?]);
    let flood_of =
        |targets| rig::within(&host.path(&noisy.netns()), || Ok(Flood::datagrams(forged, targets)?));
    let tail = Tail::start(s.cluster().host(NODE2), &format!("-n {}", s.namespace))?;
    let [sender, victim] = ["noisy", "shopper"].map(|pod| format!("{}/{pod}", s.namespace));
    let call = s.call("shopper", &format!("{}/udp", targets[0]));

    // The near miss: however many, failures of one kind all belong to their own line.
    let mut one = flood_of(&targets[..1])?;
    let first = for_a_moment(|| one.send())?;
    s.with_logs(tail.await_total(&sender, first))?;
    let lines = tail.lines();
    ensure!(lines.iter().all(|line| line["code"] == "firewall-rule" && line["src"] == sender), "{lines:#?}");

    let mut many = flood_of(&targets)?;
    let (second, ()) = flood::during(
        || many.send(),
        || {
            s.inside("shopper", &format!("lab-app call {}/udp --timeout-ms 10", targets[0]))?;
            s.with_logs(tail.await_total(&victim, 1))?;
            call.is_explained_as(&fault("timeout", "firewall-rule").names(&["no-scans"]).on(NODE1))?;
            s.call("shopper", &format!("{}:7100", s.cluster_ip("catalog")?))
                .is_explained_as(&success())
                .map(drop)
        },
    )?;
    s.with_logs(tail.await_total(&sender, first + second))?;
    let storm = tail.await_code("failure-storm")?;
    ensure!(storm["src_pod"]["name"] == "noisy", "the storm is not its sender's: {storm}");
    let wrong =
        tail.lines().into_iter().find(|it| it["code"] != "firewall-rule" && it["code"] != "failure-storm");
    ensure!(wrong.is_none(), "a drop got another cause: {wrong:?}");
    Ok(())
}

/// Far more kinds of failure than the agent's share of a core can diagnose.
#[test]
#[ignore = "needs root"]
fn long_an_outage_of_many_pods_is_counted_exactly_and_each_cause_is_named() -> Result<()> {
    let s = Scenario::empty()?;
    let mut outage = Outage::start(&s, 30)?;
    let tail = outage.tail()?;
    outage.call(Calls { per_second: 300, seconds: 10 })?;
    s.with_logs(outage.await_all(&tail))?;
    // Otherwise later scenarios would find their time spent.
    s.cluster().restart_agents_with("")
}

#[test]
#[ignore = "needs root"]
fn a_storm_from_two_processors_is_counted_exactly() -> Result<()> {
    let binary = tracer_binary()?;
    let mut rig = Rig::start()?;
    rig.start_agent(&binary)?;
    let tail = Tail::start(rig.host(), "")?;
    let open = || Ok(Flood::datagrams(Ipv4Addr::UNSPECIFIED, &flood::spread_over(&FORBIDDEN))?);
    let (mut one, mut other) = (rig.within(CLIENT, open)?, rig.within(CLIENT, open)?);
    let (first, second) =
        flood::during(|| one.send(), || (0..4).map(|_| for_a_moment(|| other.send())).sum::<Result<u64>>())?;
    tail.await_total(&format!("netns/{CLIENT}"), first + second)
}

/// As `nmap -sS` does, it sends each SYN from one port and with one sequence number.
#[test]
#[ignore = "needs root"]
fn each_syn_of_a_scan_counts_and_no_call_that_works_does() -> Result<()> {
    let binary = tracer_binary()?;
    let mut rig = Rig::start()?;
    rig.plain.spawn_app(SERVER, "serve --port 7302")?;
    rig.start_agent(&binary)?;
    let (tail, src) = (Tail::start(rig.host(), "")?, format!("netns/{CLIENT}"));
    let mut scan = rig.within(CLIENT, || Ok(Flood::syns(&flood::spread_over(&FORBIDDEN))?))?;
    let dst = format!("{SERVICE}:7302");
    let (sent, seen) = flood::during(
        || scan.send(),
        || (0..20).map(|_| rig.plain.call(CLIENT, &dst)).collect::<Result<String>>(),
    )?;
    ensure!(seen.matches("ok").count() == 20, "{seen}");
    tail.await_total(&src, sent)?;
    tail.await_code("firewall-rule").map(drop)
}

/// No interface sees those enter.
#[test]
#[ignore = "needs root"]
fn each_syn_of_the_nodes_own_scan_counts() -> Result<()> {
    let binary = tracer_binary()?;
    let mut rig = Rig::start()?;
    rig.host().run(&format!(
        "ip route add {0} dev lo; nft 'table ip own {{ chain out {{ type filter hook output priority raw; ip daddr {0} drop; }}; }}'",
        FORBIDDEN[0]
    ))?;
    rig.start_agent(&binary)?;
    let tail = Tail::start(rig.host(), "")?;
    let targets = &flood::spread_over(&FORBIDDEN[..1])[..20];
    for target in targets {
        let refused = rig.on_node(|| Ok(Flood::syns(&[*target])?.send()))?;
        ensure!(refused.is_err(), "the rule let a SYN pass");
    }
    wait::until("each SYN in `tracer tail`", 20, || {
        let ports = tail.lines().iter().map(|it| it["flow"]["server"].to_string()).collect::<HashSet<_>>();
        ensure!(ports.len() == targets.len(), "it has {ports:?}");
        Ok(())
    })
}

/// The kernel sends each SYN again after a second, and most of those enter with no record. Connections to different
/// servers may share a port.
#[test]
#[ignore = "needs root"]
fn a_storm_of_connections_counts_each_once() -> Result<()> {
    const CONNECTIONS: usize = 900;
    let binary = tracer_binary()?;
    let mut rig = Rig::start()?;
    rig.start_agent(&binary)?;
    let tail = Tail::start(rig.host(), "")?;
    let dial = |number: usize| {
        let target = SocketAddrV4::new(FORBIDDEN[number % 2], 7303 + number as u16 % 5);
        let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
        ensure!(socket.connect(&target.into()).is_err(), "{target} took a connection");
        Ok(socket)
    };
    let sockets = rig.within(CLIENT, || (0..CONNECTIONS).map(dial).collect::<Result<Vec<_>>>())?;
    sleep(Duration::from_millis(1500));
    drop(sockets);
    sleep(Duration::from_secs(3));
    tail.await_total(&format!("netns/{CLIENT}"), CONNECTIONS as u64)
}

/// Each datagram is dropped, and some are refused too: as many as ICMP's rate limit allows.
#[test]
#[ignore = "needs root"]
fn a_storm_on_a_closed_port_counts_each_datagram_once() -> Result<()> {
    let binary = tracer_binary()?;
    let mut rig = Rig::start()?;
    rig.host().run("nsenter --net=/run/netns/server sysctl -qw net.ipv4.icmp_ratelimit=20")?;
    rig.start_agent(&binary)?;
    ensure!(!rig.plain.agent_log().contains("shortcut"), "{}", rig.plain.agent_log());
    let tail = Tail::start(rig.host(), "")?;
    // Naming the target twice keeps the sockets unconnected, and so deaf to the errors.
    let open = |_| Ok(Flood::datagrams(Ipv4Addr::UNSPECIFIED, &[SocketAddrV4::new(SERVICE, 7301); 2])?);
    let mut floods = rig.within(CLIENT, || (0..3).map(open).collect::<Result<Vec<_>>>())?;
    let sent = for_a_moment(|| floods.iter_mut().map(Flood::send).sum())?;
    tail.await_total(&format!("netns/{CLIENT}"), sent)?;
    tail.await_code("port-closed").map(drop)
}

#[test]
#[ignore = "needs root"]
fn what_finds_the_ring_buffer_full_is_counted_and_said() -> Result<()> {
    /// The ring buffer holds about 1,300 failures, and each pod may add 50 a second.
    const PODS: usize = 14;
    const SECONDS: usize = 3;
    let binary = tracer_binary()?;
    let mut rig = Rig::start()?;
    let pods: Vec<_> = (0..PODS).map(|number| format!("pod{number}")).collect();
    pods.iter().try_for_each(|pod| rig.plain.add_namespace(pod).map(drop))?;
    let targets = &flood::spread_over(&FORBIDDEN)[..1000];
    let open = |pod: &String| rig.within(pod, || Ok(Flood::datagrams(Ipv4Addr::UNSPECIFIED, targets)?));
    let mut floods = pods.iter().map(open).collect::<Result<Vec<_>>>()?;
    rig.start_agent(&binary)?;
    let (host, agent) = (rig.host(), rig.plain.agent_pid()?);
    let tail = Tail::start(host, "")?;
    let status = host.run("tracer status")?;
    ensure!(!status.contains("only counted"), "nothing is lost yet:\n{status}");

    host.run(&format!("kill -STOP {agent}"))?;
    let mut sent = [0; PODS];
    for second in 0..SECONDS {
        sleep(Duration::from_millis(if second == 0 { 0 } else { 1100 }));
        for (flood, sent) in floods.iter_mut().zip(&mut sent) {
            *sent += flood.send()? + flood.send()?;
        }
    }
    host.run(&format!("kill -CONT {agent}"))?;
    wait::until("word of the loss", 10, || {
        let status = host.run("tracer status")?;
        ensure!(status.contains("found the ring buffer full"), "{status}");
        Ok(())
    })?;
    pods.iter().zip(sent).try_for_each(|(pod, sent)| tail.await_total(&format!("netns/{pod}"), sent))
}
