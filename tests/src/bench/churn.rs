//! An agent on a node whose kube-proxy keeps rewriting the rules of many Services.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Plan;
use super::objects::populate;
use super::table::Line;
use crate::addresses::FABRIC;
use crate::cluster::crowd::Crowd;
use crate::wait;

const SERVICES: usize = 2000;
/// The agent may begin with what it has saved up, so its budgets show only afterwards.
const ONSET_SECONDS: u64 = 20;
const SECONDS: u64 = 30;

pub fn measure(plan: &Plan) -> Result<Vec<Line>> {
    let mut crowd = Crowd::start()?;
    crowd.grow(1)?;
    populate(&crowd, &format!("fill 0 {SERVICES}"))?;
    crowd.members[0].start_proxy()?;
    wait::until("kube-proxy's rules", 120, || {
        sleep(Duration::from_secs(1));
        let services = crowd.members[0].host.run("nft list map ip kube-proxy service-ips")?;
        ensure!(services.matches("goto").count() >= SERVICES, "they are not all there");
        Ok(())
    })?;
    crowd.start_agent(0, &plan.tracer, "")?;
    let node = &crowd.members[0];
    node.await_agent()?;
    node.host.run("nft 'table ip edge { chain out { type filter hook output priority filter; tcp dport 7305 drop; }; }'")?;
    let agent = node.process()?;

    populate(&crowd, &format!("roll {SERVICES} {ONSET_SECONDS}"))?;
    let (before, start) = (agent.cpu_time()?, Instant::now());
    let named = std::thread::scope(|scope| {
        let rolling = scope.spawn(|| populate(&crowd, &format!("roll {SERVICES} {SECONDS}")));
        sleep(Duration::from_secs(SECONDS / 2));
        node.host.run(&format!("lab-app call {}:7305 --timeout-ms 10", FABRIC.address().v4))?;
        let named = node.agent()?.await_output("firewall-rule", 10);
        rolling.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload)).map(|()| named)
    })?;
    let percent = (agent.cpu_time()? - before).div_duration_f64(start.elapsed()) * 100.0;
    let outcome = if named.is_ok() { "named" } else { "not named" };
    let what = format!("{SERVICES} Services' rules, with 5 changes a second");
    Ok(vec![
        Line::new(format!("{what}: CPU"), format!("{percent:.1}%"))
            .note(format!("The resident peak was {:.0} MiB", agent.mebibytes("VmHWM")?)),
        Line::new(format!("{what}: a rule that drops"), outcome).goal("Named", named.is_ok()),
    ])
}
