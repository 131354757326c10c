//! How soon `explain` answers and `tail` prints a failure, in the scenarios' cluster.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::table::{Line, Spread};
use crate::addresses::{NODE1, NODE2};
use crate::scenario::{Scenario, Tail};

const ROUNDS: usize = 5;
const FIRST_SYN_RETRY_MILLIS: f64 = 1000.0;
/// Longer than the window in which `tail` folds repeats.
const REST: Duration = Duration::from_millis(2200);
const POLL: Duration = Duration::from_millis(2);
const LIMIT: Duration = Duration::from_secs(10);

pub fn measure() -> Result<Vec<Line>> {
    let s = Scenario::healthy()?;
    s.serve("catalog-0", "--port 7255")?;
    let closed = time(&s, "a closed port", "service-target-port-closed")?;
    s.insert_rule(NODE2, "iptables", "FORWARD -p tcp --dport 7180 -j DROP")?;
    let rule = time(&s, "a rule on the far node", "firewall-rule")?;
    s.patch_service("catalog", json!({"selector": {"app": "catalgo"}}))?;
    Ok(vec![closed, rule, time(&s, "a selector with a typo", "service-selector-mismatch")?])
}

/// Each time includes the start of a process: the client, or the command.
fn time(s: &Scenario, fault: &str, code: &str) -> Result<Line> {
    s.settle()?;
    let (host, src) = (s.cluster().host(NODE1), format!("{}/shopper", s.namespace));
    let tail = Tail::start(s.cluster().host(NODE2), "--port 7100")?;
    let millis = |start: Instant| start.elapsed().as_secs_f64() * 1000.0;
    let (mut printed, mut answered) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        sleep(REST);
        let (before, start) = (tail.lines().len(), Instant::now());
        s.inside("shopper", "lab-app call catalog:7100 --timeout-ms 5")?;
        while tail.lines().len() == before {
            ensure!(start.elapsed() < LIMIT, "tail printed nothing for {fault}");
            sleep(POLL);
        }
        printed.push(millis(start));
    }
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let report = host.output(["tracer", "explain", &src, "catalog:7100"])?.stdout;
        answered.push(millis(start));
        let report = String::from_utf8_lossy(&report);
        ensure!(report.contains(&format!("error[{code}]")), "explain did not find {fault}:\n{report}");
    }
    let answered = Spread::of(answered);
    Ok(Line::new(format!("`explain` of {fault}"), format!("{answered:.0} ms"))
        .goal("Before the first SYN retry", answered.median < FIRST_SYN_RETRY_MILLIS)
        .note(format!("`tail` prints it after {:.0} ms", Spread::of(printed))))
}
