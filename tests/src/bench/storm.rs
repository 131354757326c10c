//! What a drop storm costs the agent itself, and whether its answers stay right. The storm forges its source.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use anyhow::Result;

use super::Plan;
use super::flood::{self, Flood};
use super::rig::{CLIENT, FORBIDDEN, Rig};
use super::rivals::{CANNOT_RUN, Rival};
use super::table::Line;
use crate::scenario::{self, Tail, fault};

const BYSTANDER: &str = "bystander";
const MOST_PERCENT: f64 = 5.0;
const SHARE_OF_CHEAPEST: f64 = 0.1;
const AGENT_TIME: Duration = Duration::from_secs(5);
const RIVAL_TIME: Duration = Duration::from_secs(1);

pub fn measure(plan: &Plan) -> Result<Vec<Line>> {
    let many = flood::spread_over(&FORBIDDEN);
    let mut lines = Vec::from(storm(plan, "one flow", &many[..1])?);
    lines.extend(storm(plan, "100,000 flows", &many)?);
    Ok(lines)
}

fn storm(plan: &Plan, flows: &str, targets: &[SocketAddrV4]) -> Result<[Line; 2]> {
    let mut rig = Rig::start()?;
    let forged: Ipv4Addr = rig.plain.add_namespace(BYSTANDER)?.parse()?;
    let mut flood = rig.within(CLIENT, || Ok(Flood::datagrams(forged, targets)?))?;
    let mut rivals = Vec::new();
    for rival in Rival::ALL.into_iter().filter(|_| plan.rival_pairs > 0) {
        let used = rival
            .beside(&rig, |process| flood::during(|| flood.send(), || process.cpu_percent(RIVAL_TIME)))?;
        rivals.push(used.map(|(_, percent)| percent));
    }

    let agent = rig.start_agent(&plan.tracer)?;
    let tail = Tail::start(rig.host(), "")?;
    agent.await_rest()?;
    let amid = || Ok((agent.cpu_percent(AGENT_TIME)?, explain_bystander(&rig, &tail, targets[0])));
    let (sent, (percent, explained)) = flood::during(|| flood.send(), amid)?;
    let src = format!("netns/{CLIENT}");
    let is_exact = tail.await_total(&src, sent);
    if let Err(error) = &explained {
        eprintln!("the other pod's failure was not explained: {error:#}");
    }

    let most = rivals.iter().flatten().fold(MOST_PERCENT, |most, rival| most.min(rival * SHARE_OF_CHEAPEST));
    let cell = |used: &Option<f64>| used.map_or(CANNOT_RUN.to_owned(), |percent| format!("{percent:.0}%"));
    let cpu = Line::new(format!("CPU in a storm on {flows}"), format!("{percent:.2}%"))
        .goal(format!("{MOST_PERCENT}% of a core, and a tenth of the cheapest tool"), percent <= most);
    let outcome = if explained.is_ok() { "explained" } else { "not explained" };
    let answers = Line::new(
        format!("Answers in a storm on {flows}"),
        format!("{} of {sent}; {outcome}", tail.total(&src)),
    )
    .goal("An exact total; the forged pod's failure explained", is_exact.is_ok() && explained.is_ok());
    Ok([Line { rivals: rivals.iter().map(cell).collect(), ..cpu }, answers])
}

/// The pod whose address the storm bears sends one datagram of its own to the same place.
fn explain_bystander(rig: &Rig, tail: &Tail, target: SocketAddrV4) -> Result<()> {
    let (src, dst) = (format!("netns/{BYSTANDER}"), format!("{target}/udp"));
    rig.plain.call(BYSTANDER, &format!("{dst} --timeout-ms 10"))?;
    tail.await_total(&src, 1)?;
    fault("timeout", "firewall-rule").names(&["guard"]).check(&scenario::explain(
        rig.host(),
        &[&src, &dst],
        "storm",
    )?)
}
