//! An agent in the scenarios' cluster, on a full node with no traffic.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::table::Line;
use crate::addresses::NODE1;
use crate::cluster::pod::Pod;
use crate::process::Process;
use crate::scenario::Scenario;

const PODS: usize = 110;
const MOST_PERCENT: f64 = 0.2;
const MOST_MEBIBYTES: f64 = 40.0;
/// A bridge announces each port again 15 seconds after it came up, and the agent then scans the node.
pub const SETTLING: Duration = Duration::from_secs(17);
const SCAN_TIME: Duration = Duration::from_secs(1);
/// Twice the period of the agent's slowest chore.
const TIME: Duration = Duration::from_secs(50);

pub fn measure() -> Result<Vec<Line>> {
    let s = Scenario::empty()?;
    (0..PODS).try_for_each(|number| {
        s.start(Pod::new(&format!("idle-{number}"), NODE1, "sleep infinity")).map(drop)
    })?;
    let node = s.cluster().node(NODE1);
    let agent = Process::of(&node.host, &node.running_agent()?)?;
    sleep(SETTLING);
    let status = node.host.run("tracer status")?;
    ensure!(!status.contains('✗'), "the agent does not see everything:\n{status}");
    let percent = agent.cpu_percent(TIME)?;
    let (heap, maps) = (agent.mebibytes("RssAnon")?, agent.map_mebibytes()?);
    let memory = agent.mebibytes("VmRSS")? - agent.mapped_map_mebibytes()? + maps;
    let before = agent.cpu_time()?;
    s.change(NODE1, "ip address add 192.0.2.1/32 dev lo", "ip address del 192.0.2.1/32 dev lo")?;
    sleep(SCAN_TIME);
    let scan = (agent.cpu_time()? - before).as_millis();
    Ok(vec![
        Line::new(format!("Idle with {PODS} pods: CPU"), format!("{percent:.3}%"))
            .goal(format!("{MOST_PERCENT}% of a core"), percent <= MOST_PERCENT)
            .note(format!("A change of an interface costs {scan} ms")),
        Line::at_most(
            &format!("Idle with {PODS} pods: resident memory and maps"),
            memory,
            MOST_MEBIBYTES,
            "MiB",
        )
        .note(format!(
            "{heap:.1} MiB is heap and stacks, and {maps:.1} maps; the resident peak was {:.0}",
            agent.mebibytes("VmHWM")?
        )),
    ])
}
