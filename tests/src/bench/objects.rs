//! An agent's memory, and its bytes to and from the API server beside kube-proxy's.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Plan;
use super::table::Line;
use crate::cluster::crowd::Crowd;
use crate::host::{Daemon, Host};
use crate::wait;

const POPULATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/scale/populate.py");
const SMALL: usize = 500;
const LARGE: usize = 5000;
/// Each has a host of its own, whose only traffic is with the API server.
const AGENT: usize = 0;
const PROXY: usize = 1;
const MIB: f64 = (1 << 20) as f64;
/// It spares the kernel 50,000 chains, which have no bearing on what kube-proxy reads.
const IDLE_NFT: &str = r#"#!/bin/sh
case " $* " in *" -f "*) exec cat >/dev/null ;; esac
exec /usr/sbin/nft "$@"
"#;

/// What it took to read the cluster once.
struct Start {
    /// The agent's and kube-proxy's, in MiB.
    traffic: [f64; 2],
    heap: f64,
    seconds: f64,
    proxy: Daemon,
}

pub fn measure(plan: &Plan) -> Result<Vec<Line>> {
    let (mut crowd, binary) = (Crowd::start()?, &plan.tracer);
    crowd.grow(2)?;
    crowd.members[PROXY].host.write("/run/lab/bin/nft", IDLE_NFT)?;
    crowd.members[PROXY].host.run("chmod +x /run/lab/bin/nft")?;

    populate(&crowd, &format!("fill 0 {SMALL}"))?;
    let small = start(&mut crowd, binary)?;
    crowd.members[AGENT].host.stop(crowd.members[AGENT].agent()?)?;
    crowd.members[PROXY].host.stop(&small.proxy)?;
    populate(&crowd, &format!("fill {SMALL} {LARGE}"))?;
    let large = start(&mut crowd, binary)?;

    let before = quiet_traffic(&crowd)?;
    populate(&crowd, &format!("churn {LARGE}"))?;
    let after = quiet_traffic(&crowd)?;
    let churn = [AGENT, PROXY].map(|who| after[who] - before[who]);
    let agent = &crowd.members[AGENT];
    ensure!(
        !agent.agent()?.output().contains("could not be resumed"),
        "the churn outran a watch; the machine is too busy"
    );
    let both = [AGENT, PROXY].map(|who| large.traffic[who] + churn[who]);
    let against = |[agent, proxy]: [f64; 2]| format!("{agent:.1} MiB against {proxy:.1}");
    let growth = |what: &str, unit: &str, of: fn(&Start) -> f64| {
        let what = format!("From {SMALL} to {LARGE} Services: {what}");
        Line::at_most(&what, of(&large) / of(&small), (LARGE / SMALL) as f64, "times").note(format!(
            "From {:.2} to {:.2} {unit}",
            of(&small),
            of(&large)
        ))
    };
    Ok(vec![
        Line::at_most(
            "5,000 Services and nodes: peak of resident memory",
            agent.process()?.mebibytes("VmHWM")?,
            100.0,
            "MiB",
        ),
        Line::at_most("The same: API bytes over kube-proxy's", both[AGENT] / both[PROXY], 3.0, "times")
            .note(format!("At the start {}; in 5 minutes' churn {}", against(large.traffic), against(churn))),
        growth("API bytes", "MiB", |start| start.traffic[AGENT]),
        growth("heap", "MiB", |start| start.heap),
        growth("CPU time of the start", "s", |start| start.seconds),
    ])
}

pub fn populate(crowd: &Crowd, arguments: &str) -> Result<()> {
    let script = crowd.fabric.spawn("populate", &format!("python3 -B {POPULATE} {arguments}"))?;
    let printed = wait::until("the objects", 120, || {
        ensure!(
            !crowd.fabric.path(&format!("/proc/{}", script.pid)).exists(),
            "they are still being written"
        );
        Ok(script.output())
    })?;
    let last = printed.trim().strip_prefix("last: ").with_context(|| printed.clone())?;
    wait::until("the API server's cache", 120, || {
        crowd.api.get(&format!("{last}?resourceVersion=0")).map(drop)
    })
}

fn start(crowd: &mut Crowd, binary: &Path) -> Result<Start> {
    let before = traffic(crowd)?;
    crowd.start_agent(AGENT, binary, "")?;
    let proxy = crowd.members[PROXY].start_proxy()?;
    for watch in ["service config", "endpoint slice config"] {
        proxy.await_output(&format!("\"Caches are synced\" controller=\"{watch}\""), 120)?;
    }
    let agent = &crowd.members[AGENT];
    wait::until("the agent to read the cluster", 180, || {
        sleep(Duration::from_secs(1));
        let status = agent.host.run("tracer status")?;
        ensure!(!status.contains("✗ kubernetes"), "it says:\n{status}");
        Ok(())
    })?;
    let after = quiet_traffic(crowd)?;
    let process = agent.process()?;
    let (heap, seconds) = (process.mebibytes("RssAnon")?, process.cpu_time()?.as_secs_f64());
    Ok(Start { traffic: [AGENT, PROXY].map(|who| after[who] - before[who]), heap, seconds, proxy })
}

/// Both ways, with all headers, in MiB.
fn traffic(crowd: &Crowd) -> Result<[f64; 2]> {
    let of = |host: &Host| -> Result<f64> {
        let read =
            |way| fs::read_to_string(host.path(&format!("/sys/class/net/eth0/statistics/{way}_bytes")));
        Ok((read("rx")?.trim().parse::<f64>()? + read("tx")?.trim().parse::<f64>()?) / MIB)
    };
    Ok([of(&crowd.members[AGENT].host)?, of(&crowd.members[PROXY].host)?])
}

/// The agent may pause for 2 seconds before it reads a new Node.
fn quiet_traffic(crowd: &Crowd) -> Result<[f64; 2]> {
    wait::until("the traffic to end", 120, || {
        let before = traffic(crowd)?;
        sleep(Duration::from_millis(2500));
        let after = traffic(crowd)?;
        ensure!(after.iter().zip(before).all(|(after, before)| after - before < 0.002), "it goes on");
        Ok(after)
    })
}
