//! An agent's memory, and its bytes to and from the API server beside kube-proxy's.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tracer_tests::cluster::crowd::Crowd;
use tracer_tests::host::{Daemon, Host, KUBECONFIG};
use tracer_tests::wait;

use crate::Goals;

const POPULATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/scale/populate.py");
const SMALL: usize = 500;
const LARGE: usize = 5000;
/// Each has a host of its own, whose only traffic is with the API server.
const AGENT: usize = 0;
const PROXY: usize = 1;
const MIB: f64 = (1 << 20) as f64;
const TICKS_PER_SECOND: f64 = 100.0;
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

pub fn run(binary: &Path, goals: &mut Goals) -> Result<()> {
    let mut crowd = Crowd::start()?;
    crowd.grow(2)?;
    crowd.members[PROXY].host.write("/run/lab/bin/nft", IDLE_NFT)?;
    crowd.members[PROXY].host.run("chmod +x /run/lab/bin/nft")?;

    populate(&crowd, &format!("fill 0 {SMALL}"))?;
    let small = start(&mut crowd, binary)?;
    crowd.members[AGENT].host.stop(crowd.members[AGENT].agent()?)?;
    crowd.members[PROXY].host.stop(&small.proxy)?;
    populate(&crowd, &format!("fill {SMALL} {LARGE}"))?;
    let large = start(&mut crowd, binary)?;
    for (size, start) in [(SMALL, &small), (LARGE, &large)] {
        goals.note(&format!("{size} Services, start: the agent's API traffic, MiB"), start.traffic[AGENT]);
        goals.note(&format!("{size} Services, start: kube-proxy's, MiB"), start.traffic[PROXY]);
        goals.note(&format!("{size} Services, start: the agent's RssAnon, MiB"), start.heap);
        goals.note(&format!("{size} Services, start: the agent's processor time, s"), start.seconds);
    }

    let before = quiet_traffic(&crowd)?;
    populate(&crowd, &format!("churn {LARGE}"))?;
    let after = quiet_traffic(&crowd)?;
    let churn = [AGENT, PROXY].map(|who| after[who] - before[who]);
    let agent = &crowd.members[AGENT];
    ensure!(
        !agent.agent()?.output().contains("could not be resumed"),
        "the churn outran a watch; the machine is too busy"
    );
    goals.note("5 minutes' churn: the agent's API traffic, MiB", churn[AGENT]);
    goals.note("5 minutes' churn: kube-proxy's, MiB", churn[PROXY]);
    goals.note("after it: the agent's RssAnon, MiB", agent.memory("RssAnon")?);
    goals.at_most("the agent's peak of resident memory, MiB", agent.memory("VmHWM")?, 100.0);

    let both = [AGENT, PROXY].map(|who| large.traffic[who] + churn[who]);
    goals.note("API traffic over kube-proxy's: start", large.traffic[AGENT] / large.traffic[PROXY]);
    goals.note("API traffic over kube-proxy's: churn", churn[AGENT] / churn[PROXY]);
    goals.at_most("API traffic over kube-proxy's: both", both[AGENT] / both[PROXY], 3.0);
    let linear = (LARGE / SMALL) as f64;
    goals.at_most("growth of API traffic", large.traffic[AGENT] / small.traffic[AGENT], linear);
    goals.at_most("growth of RssAnon", large.heap / small.heap, linear);
    goals.at_most("growth of processor time", large.seconds / small.seconds, linear);
    Ok(())
}

fn populate(crowd: &Crowd, arguments: &str) -> Result<()> {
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
    let flags = "--proxy-mode=nftables --conntrack-max-per-core=0 --oom-score-adj=0";
    let proxy = crowd.members[PROXY]
        .host
        .spawn("kube-proxy", &format!("kube-proxy --kubeconfig={KUBECONFIG} {flags}"))?;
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
    let (heap, seconds) = (agent.memory("RssAnon")?, processor_seconds(&agent.host, agent.agent()?)?);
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

fn processor_seconds(host: &Host, daemon: &Daemon) -> Result<f64> {
    let stat = fs::read_to_string(host.path(&format!("/proc/{}/stat", daemon.pid)))?;
    let user_and_system = stat.split_whitespace().skip(13).take(2);
    user_and_system.map(|ticks| Ok(ticks.parse::<f64>()? / TICKS_PER_SECOND)).sum()
}
