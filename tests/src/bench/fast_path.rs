//! The tc programs on a packet of an open connection, against a program that does nothing.

use anyhow::{Context, Result};

use super::Plan;
use super::bpf::{EXIT, Program, verdict};
use super::rig::{self, Rig};
use super::table::{Line, Spread};

const GOAL: f64 = 3.0;
const PAIRS: usize = 501;
const REPEATS: u32 = 10_000;

/// Ethernet, IPv4, and a TCP header with only ACK set.
const FRAME: [&[u8]; 3] = [
    &[2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x08, 0],
    &[0x45, 0, 0, 40, 0, 1, 0x40, 0, 64, 6, 0, 0, 10, 88, 0, 2, 10, 88, 0, 3],
    &[0x9c, 0x40, 0x1b, 0x59, 0, 0, 0, 1, 0, 0, 0, 1, 0x50, 0x10, 0xff, 0xff, 0, 0, 0, 0],
];

pub fn measure(plan: &Plan) -> Result<Vec<Line>> {
    let mut rig = Rig::start()?;
    let ids = rig.start_agent(&plan.tracer)?.program_ids()?;
    let programs = ids.into_iter().map(Program::by_id).collect::<Result<Vec<_>, _>>()?;
    let (empty, frame) = (Program::classifier(&[verdict(-1), EXIT])?, FRAME.concat());
    let line = |side: &str| {
        let is_it = |program: &&Program| program.name().is_ok_and(|name| name == format!("tracer_{side}"));
        let program =
            programs.iter().find(is_it).with_context(|| format!("the agent has no {side} program"))?;
        let pair = |_| Ok([empty.time(&frame, REPEATS)?, program.time(&frame, REPEATS)?]);
        let pairs =
            rig.on_node(|| rig::pin().and_then(|()| (0..PAIRS).map(pair).collect::<Result<Vec<_>>>()))?;
        let ratio = Spread::of(pairs.iter().map(|[empty, ours]| ours / empty).collect());
        let [empty, ours] =
            [0, 1].map(|index| Spread::of(pairs.iter().map(|pair| pair[index]).collect()).median);
        Ok(Line::new(format!("The tc program on an open connection, {side}"), format!("{ratio:.2}"))
            .goal(format!("{GOAL} times an empty one"), ratio.median <= GOAL)
            .note(format!("{ours:.1} ns against {empty:.1} ns")))
    };
    ["ingress", "egress"].into_iter().map(line).collect()
}
