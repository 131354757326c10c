//! Measures how soon `tail` prints a failure and `explain` answers. Needs root, `K8S_BIN` and `TRACER_BIN`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tracer_tests::addresses::{NODE1, NODE2};
use tracer_tests::app;
use tracer_tests::scenario::{Scenario, Tail};

const ROUNDS: usize = 7;
/// Longer than the window in which `tail` folds repeats.
const REST: Duration = Duration::from_millis(2200);
const POLL: Duration = Duration::from_millis(2);
const LIMIT: Duration = Duration::from_secs(10);

fn main() -> Result<()> {
    app::run_if_named();
    let s = Scenario::healthy()?;
    ensure!(s.has_tracer(), "set TRACER_BIN to the agent, built for release");
    println!("{:28} {:>22} {:>22}", "median (slowest)", "tail", "explain");
    s.serve("catalog-0", "--port 7255")?;
    measure(&s, "a closed port")?;
    s.insert_rule(NODE2, "iptables", "FORWARD -p tcp --dport 7180 -j DROP")?;
    measure(&s, "a rule on the far node")?;
    s.patch_service("catalog", json!({"selector": {"app": "catalgo"}}))?;
    measure(&s, "a selector with a typo")
}

/// Each time includes the start of a process: the client, or the command.
fn measure(s: &Scenario, fault: &str) -> Result<()> {
    s.settle()?;
    let (host, src) = (s.cluster().host(NODE1), format!("{}/shopper", s.namespace));
    let tail = Tail::start(s.cluster().host(NODE2), "--port 7100")?;
    let (mut printed, mut answered) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        sleep(REST);
        let (before, start) = (tail.lines().len(), Instant::now());
        s.inside("shopper", "lab-app call catalog:7100 --timeout-ms 5")?;
        while tail.lines().len() == before {
            ensure!(start.elapsed() < LIMIT, "tail printed nothing for {fault}");
            sleep(POLL);
        }
        printed.push(start.elapsed());

        let start = Instant::now();
        let status = host.output(["tracer", "explain", &src, "catalog:7100"])?.status;
        answered.push(start.elapsed());
        ensure!(status.code() == Some(1), "explain of {fault} ended with {status}");
    }
    println!("{fault:28} {:>22} {:>22}", summary(printed), summary(answered));
    Ok(())
}

fn summary(mut times: Vec<Duration>) -> String {
    times.sort();
    format!("{} ms ({} ms)", times[times.len() / 2].as_millis(), times[times.len() - 1].as_millis())
}
