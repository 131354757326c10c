//! A `tail` through relays, and one Service that is broken for every node.

use std::collections::BTreeSet;

use tracer_tests::cluster::crowd::{BROKEN_SERVICE, Crowd};
use tracer_tests::wait;

use crate::prelude::*;

const AGENTS: usize = 6;

/// Waits until `tail` has printed a failure on that port from this many nodes.
fn await_nodes(tail: &Tail, port: u16, count: usize) -> Result<()> {
    wait::until("a line from each node", 15, || {
        let is_on_port = |line: &serde_json::Value| line["dst"].to_string().contains(&format!(":{port}"));
        let nodes: BTreeSet<_> =
            tail.lines().into_iter().filter(is_on_port).map(|line| line["src"].to_string()).collect();
        ensure!(nodes.len() == count, "there are only {nodes:?} in:\n{}", tail.daemon().last_lines(10));
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn long_relays_survive_a_hanging_relay_and_a_stalled_reader() -> Result<()> {
    let binary = tracer_binary()?;
    let mut crowd = Crowd::start()?;
    crowd.grow(AGENTS)?;
    crowd.break_service()?;
    (0..AGENTS).try_for_each(|place| crowd.start_agent(place, &binary, "TRACER_FAN_OUT=2"))?;
    crowd.members.iter().try_for_each(|member| member.await_agent())?;
    let (root, relay) = (&crowd.members[0], &crowd.members[1]);
    let descriptors = root.descriptors()?;

    let tail = Tail::start(&root.host, "--port 80,7301")?;
    tail.await_coverage("watching 6 of 6 nodes")?;
    // A new agent also asks others about the addresses in its edges.
    wait::until("only the streams to stay", 25, || {
        let streams = crowd.members.iter().map(|member| member.streams()).collect::<Result<Vec<_>>>()?;
        ensure!(streams == [2, 2, 1, 0, 0, 0], "the agents hold these streams: {streams:?}");
        Ok(())
    })?;

    crowd.on_all(&format!("lab-app call {BROKEN_SERVICE}:80"))?;
    await_nodes(&tail, 80, AGENTS)?;
    ensure!(
        tail.lines().iter().all(|line| line["code"] == "service-selector-mismatch"),
        "{:#?}",
        tail.lines()
    );
    let lists = crowd.pod_lists()?;
    ensure!((1..=3).contains(&lists), "{AGENTS} agents listed the pods {lists} times");

    // Enough lines to fill the socket of a reader that has stopped.
    let stalled = Tail::start(&root.host, "")?;
    root.signal(stalled.daemon(), "STOP")?;
    relay.signal(relay.agent()?, "STOP")?;
    crowd.on_all(
        "lab-app call 127.0.0.1:7301; for port in $(seq 8001 8045); do lab-app call 127.0.0.1:$port; done",
    )?;
    tail.await_coverage("watching 5 of 6 nodes; not member-01 (")?;
    // The lines from behind the relay come from their nodes' records.
    await_nodes(&tail, 7301, AGENTS - 1)?;

    root.agent()?.await_output("has stalled", 30)?;
    relay.signal(relay.agent()?, "CONT")?;
    root.signal(stalled.daemon(), "CONT")?;
    stalled.daemon().await_output("the reader took nothing for", 10)?;
    stalled.await_coverage("watching 6 of 6 nodes")?;
    tail.await_coverage("watching 6 of 6 nodes")?;

    drop((tail, stalled));
    wait::until("the streams to close", 25, || {
        let streams = crowd.members.iter().map(|member| member.streams()).sum::<Result<usize>>()?;
        let now = root.descriptors()?;
        ensure!(
            streams == 0 && now <= descriptors,
            "{streams} are open, with {now} descriptors for {descriptors}"
        );
        Ok(())
    })
}
