//! The streams of one `tail` of many agents, and their API calls when a Service is broken for them all.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::Plan;
use super::table::Line;
use crate::cluster::crowd::{BROKEN_SERVICE, Crowd, IDLE_CONNECTIONS, Member};
use crate::scenario::Tail;
use crate::wait;

/// Agents start this many at a time, and stop being added when they hold this much.
const STEP: usize = 8;
const MAX_MIB: f64 = 4096.0;
/// Small, so that these few agents need as many levels as 5,000 do.
const FAN_OUT: usize = 4;

pub fn measure(plan: &Plan) -> Result<Vec<Line>> {
    let count = usize::from(plan.agents);
    let mut crowd = Crowd::start()?;
    crowd.grow(count)?;
    crowd.break_service()?;
    let mut memory = 0.0;
    for first in (0..count).step_by(STEP) {
        let step = first..count.min(first + STEP);
        for place in step.clone() {
            crowd.start_agent(place, &plan.tracer, &format!("TRACER_FAN_OUT={FAN_OUT}"))?;
        }
        for member in &crowd.members[step] {
            member.await_agent()?;
            let process = member.process()?;
            memory += process.mebibytes("RssAnon")? + process.mebibytes("RssShmem")?;
        }
        ensure!(memory < MAX_MIB, "the agents hold {memory:.0} MiB; start fewer");
    }

    let (root, relay) = (&crowd.members[0], &crowd.members[1]);
    let began = Instant::now();
    let tail = Tail::start(&root.host, "")?;
    tail.await_coverage(&format!("watching {count} of {count} nodes"))?;
    let opening = began.elapsed().as_secs_f64();
    sleep(IDLE_CONNECTIONS);
    let streams = crowd.members.iter().map(Member::streams).collect::<Result<Vec<_>>>()?;
    let (all, most) = (streams.iter().sum::<usize>(), streams.into_iter().max().unwrap_or(0));
    let is_bounded = all < count && most <= FAN_OUT;

    let began = Instant::now();
    crowd.on_all(&format!("lab-app call {BROKEN_SERVICE}:80"))?;
    wait::until("the cause from every node", 60, || {
        let lines = tail.lines().into_iter().filter(|line| line["code"] == "service-selector-mismatch");
        let nodes: BTreeSet<_> = lines.map(|line| line["src"].to_string()).collect();
        ensure!(nodes.len() == count, "{} have named it:\n{}", nodes.len(), tail.daemon().last_lines(10));
        Ok(())
    })?;
    let seconds = began.elapsed().as_secs_f64();
    let lists = crowd.pod_lists()?;

    let began = Instant::now();
    relay.signal(relay.agent()?, "KILL")?;
    tail.await_coverage(&format!("watching {} of {count} nodes; not {} (", count - 1, relay.host.name))?;
    let mending = began.elapsed().as_secs_f64();
    Ok(vec![
        Line::new(format!("`tail` of {count} agents: the most streams from one"), most.to_string())
            .goal(format!("The fan-out, set to {FAN_OUT}"), is_bounded)
            .note(format!(
                "All are watched after {opening:.1} s, and again {mending:.1} s after a relay's death"
            )),
        Line::new("A Service broken for them all: lists of its pods", lists.to_string())
            .goal("One a second", lists as f64 <= seconds.ceil())
            .note(format!("All have named the cause after {seconds:.1} s")),
    ])
}
