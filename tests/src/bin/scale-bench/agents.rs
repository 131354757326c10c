//! The streams of one `tail` of many agents, and their API calls when a Service is broken for them all.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use tracer_tests::cluster::crowd::{BROKEN_SERVICE, Crowd, Member};
use tracer_tests::scenario::Tail;
use tracer_tests::wait;

use crate::Goals;

/// Agents start this many at a time, and stop being added when they hold this much.
const STEP: usize = 8;
const MAX_MIB: f64 = 4096.0;

pub fn run(
    binary: &Path,
    older: Option<&Path>,
    count: usize,
    fan_out: usize,
    goals: &mut Goals,
) -> Result<()> {
    let mut crowd = Crowd::start()?;
    crowd.grow(count)?;
    crowd.break_service()?;
    let mut memory = 0.0;
    for first in (0..count).step_by(STEP) {
        let step = first..count.min(first + STEP);
        for place in step.clone() {
            let binary = older.filter(|_| place % 4 == 2).unwrap_or(binary);
            crowd.start_agent(place, binary, &format!("TRACER_FAN_OUT={fan_out}"))?;
        }
        for member in &crowd.members[step] {
            member.await_agent()?;
            memory += member.memory("RssAnon")? + member.memory("RssShmem")?;
        }
        ensure!(memory < MAX_MIB, "the agents hold {memory:.0} MiB; start fewer");
    }
    goals.note("agents", count as f64);
    goals.note("their own memory, MiB", memory);

    let (root, relay) = (&crowd.members[0], &crowd.members[1]);
    let began = Instant::now();
    let tail = Tail::start(&root.host, "")?;
    tail.await_coverage(&format!("watching {count} of {count} nodes"))?;
    goals.note("until all are watched, s", began.elapsed().as_secs_f64());
    let streams = crowd.members.iter().map(Member::streams).collect::<Result<Vec<_>>>()?;
    goals.at_most("streams in all", streams.iter().sum::<usize>() as f64, (count - 1) as f64);
    let most = streams.into_iter().max().unwrap_or(0) as f64;
    match older {
        None => goals.at_most("the most streams from one agent", most, fan_out as f64),
        Some(_) => goals.note("the most streams from one agent", most),
    }

    let began = Instant::now();
    crowd.on_all(&format!("lab-app call {BROKEN_SERVICE}:80"))?;
    wait::until("the cause from every node", 60, || {
        let lines = tail.lines().into_iter().filter(|line| line["code"] == "service-selector-mismatch");
        let nodes: BTreeSet<_> = lines.map(|line| line["src"].to_string()).collect();
        ensure!(nodes.len() == count, "{} have named it:\n{}", nodes.len(), tail.daemon().last_lines(10));
        Ok(())
    })?;
    let seconds = began.elapsed().as_secs_f64();
    goals.note("until all have named the broken Service's fault, s", seconds);
    // One a second from the owner, and as many from the one that older agents choose.
    let owners = if older.is_some() { 2.0 } else { 1.0 };
    goals.at_most("lists of its pods", crowd.pod_lists()? as f64, owners * seconds.ceil());

    let began = Instant::now();
    relay.signal(relay.agent()?, "KILL")?;
    tail.await_coverage(&format!("watching {} of {count} nodes; not {} (", count - 1, relay.host.name))?;
    goals.note("from a relay's death until its nodes are watched again, s", began.elapsed().as_secs_f64());
    Ok(())
}
