//! What failures cost the agents: a few at a time, and then a node's pods all failing at once.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use socket2::{Domain, Socket, Type};

use super::idle::SETTLING;
use super::rig;
use super::table::Line;
use crate::addresses::{NODE1, NODE2};
use crate::cluster::pod::Pod;
use crate::process::Process;
use crate::scenario::{Scenario, Tail};
use crate::wait;

const PODS: usize = 100;
const MOST_MILLIS: f64 = 1.0;
const MOST_PERCENT: f64 = 10.0;
/// No pod calls a Service twice in that time, so each failure needs a diagnosis of its own.
const FEW: Calls = Calls { per_second: 20, seconds: 10 };
/// The agent may begin with what it has saved up, so its cap shows only afterwards.
const ONSET: Calls = Calls { per_second: 1000, seconds: 10 };
const LASTING: Calls = Calls { per_second: 1000, seconds: 40 };
/// A client that has no answer by then gives up.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Calls {
    pub per_second: u32,
    pub seconds: u32,
}

/// Pods on node1, and ten Services that are broken for them all in five ways.
pub struct Outage<'a> {
    s: &'a Scenario,
    pods: Vec<File>,
    /// Each Service's name, its address, and the code of its cause.
    services: Vec<(String, SocketAddr, &'static str)>,
    made: usize,
}

impl<'a> Outage<'a> {
    pub fn start(s: &'a Scenario, pods: usize) -> Result<Self> {
        let host = s.cluster().host(NODE1);
        let pod = |number| {
            let pod = s.start(Pod::new(&format!("caller-{number}"), NODE1, "sleep infinity"))?;
            Ok(File::open(host.path(&pod.netns()))?)
        };
        let pods = (0..pods).map(pod).collect::<Result<_>>()?;
        s.start(Pod::server("near-0", NODE1, 7180))?;
        s.start(Pod::server("far-0", NODE2, 7180))?;
        s.insert_rule(NODE1, "iptables", "FORWARD -p tcp --dport 7181:7182 -j DROP")?;
        s.insert_rule(NODE2, "iptables", "FORWARD -p tcp --dport 7183:7184 -j DROP")?;
        let faults = [
            ("nobody", 7179, "service-selector-mismatch"),
            ("far", 7181, "firewall-rule"),
            ("far", 7183, "firewall-rule"),
            ("far", 7185, "service-target-port-closed"),
            ("near", 7187, "service-target-port-closed"),
        ];
        let mut services = Vec::new();
        for (app, port, code) in [0, 1].into_iter().flat_map(|n| faults.map(|it| (it.0, it.1 + n, it.2))) {
            let name = format!("{app}-{port}");
            s.service(&name, json!({"selector": {"app": app}, "ports": [{"port": 80, "targetPort": port}]}))?;
            let address = SocketAddr::new(s.cluster_ip(&name)?.parse()?, 80);
            services.push((name, address, code));
        }
        s.settle()?;
        Ok(Self { s, pods, services, made: 0 })
    }

    /// Each pod in turn calls each Service, at an even pace.
    pub fn call(&mut self, Calls { per_second, seconds }: Calls) -> Result<()> {
        let work = || {
            let (start, mut open) = (Instant::now(), VecDeque::<(Instant, Socket)>::new());
            for number in 0..per_second * seconds {
                sleep((Duration::from_secs(number.into()) / per_second).saturating_sub(start.elapsed()));
                while open.pop_front_if(|(since, _)| since.elapsed() > PATIENCE).is_some() {}
                rig::enter(&self.pods[self.made / self.services.len() % self.pods.len()])?;
                let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
                let dialled = socket.connect(&self.services[self.made % self.services.len()].1.into());
                ensure!(dialled.is_err(), "a broken Service took a connection");
                open.push_back((Instant::now(), socket));
                self.made += 1;
            }
            sleep(PATIENCE);
            Ok(())
        };
        rig::on_a_thread(work)
    }

    /// Waits until `tail` has counted each call so far, and holds each of its causes to the Service's.
    /// Gives how many of them got no cause.
    pub fn await_all(&self, tail: &Tail) -> Result<u64> {
        let total = |lines: &[serde_json::Value]| lines.iter().filter_map(|it| it["count"].as_u64()).sum();
        let lines = wait::until("each failure in `tracer tail`", 40, || {
            sleep(Duration::from_millis(500));
            // The servers' node must not count them again, as failures of no pod.
            let mut lines = tail.lines();
            lines
                .retain(|it| it["src_pod"]["namespace"] == self.s.namespace || it["code"] == "failure-storm");
            ensure!(total(&lines) == self.made as u64, "it has {} of {}", total(&lines), self.made);
            Ok(lines)
        })?;
        let has_no_cause =
            |line: &serde_json::Value| line["code"] == "failure-storm" || line["code"] == "cause-unknown";
        let (counted, named): (Vec<_>, Vec<_>) = lines.into_iter().partition(has_no_cause);
        let mut causes = BTreeMap::<_, Vec<_>>::new();
        named.iter().for_each(|it| causes.entry(it["service"]["name"].as_str()).or_default().push(it));
        for (name, _, code) in &self.services {
            let lines = causes.remove(&Some(name)).unwrap_or_default();
            ensure!(!lines.is_empty(), "no line names the cause for {name}");
            let wrong = lines.iter().find(|line| line["code"] != *code);
            ensure!(wrong.is_none(), "the cause for {name} is {code}, and not {wrong:?}");
        }
        ensure!(causes.is_empty(), "these lines are of no Service: {causes:?}");
        Ok(total(&counted))
    }

    pub fn tail(&self) -> Result<Tail<'a>> {
        Tail::start(self.s.cluster().host(NODE1), "")
    }
}

pub fn measure() -> Result<Vec<Line>> {
    let s = Scenario::empty()?;
    let mut outage = Outage::start(&s, PODS)?;
    let agent = |node| Process::of(s.cluster().host(node), &s.cluster().node(node).running_agent()?);
    let (clients, servers) = (agent(NODE1)?, agent(NODE2)?);
    let used = || anyhow::Ok([clients.cpu_time()?, servers.cpu_time()?].map(|time| time.as_secs_f64()));
    let tail = outage.tail()?;
    sleep(SETTLING);

    let before = used()?;
    outage.call(FEW)?;
    let counted = outage.await_all(&tail)?;
    ensure!(counted == 0, "{counted} of the first failures were not diagnosed");
    let after = used()?;
    let [own, peers] = [0, 1].map(|it| (after[it] - before[it]) * 1000.0 / outage.made as f64);

    let mut percents = |calls| {
        let (before, start) = (used()?, Instant::now());
        outage.call(calls)?;
        let after = used()?;
        anyhow::Ok([0, 1].map(|it| (after[it] - before[it]) * 100.0 / start.elapsed().as_secs_f64()))
    };
    let ([onset, _], [lasting, at_servers]) = (percents(ONSET)?, percents(LASTING)?);
    let answers = outage.await_all(&tail);
    let outcome = match &answers {
        Ok(counted) => format!(
            "{:.1}% of {} have their cause",
            100.0 - *counted as f64 * 100.0 / outage.made as f64,
            outage.made
        ),
        Err(error) => format!("{error:#}").chars().take(1500).collect(),
    };
    let rate = format!("{} distinct failures a second from {PODS} pods", LASTING.per_second);
    Ok(vec![
        Line::new("CPU for one distinct failure", format!("{own:.2} ms"))
            .goal(format!("{MOST_MILLIS} ms"), own <= MOST_MILLIS)
            .note(format!("The servers' node spends {peers:.2} ms")),
        Line::new(format!("CPU at {rate}"), format!("{lasting:.1}%"))
            .goal(format!("{MOST_PERCENT}% of a core"), lasting.max(at_servers) <= MOST_PERCENT)
            .note(format!(
                "{onset:.0}% in the first {} s; {at_servers:.1}% on the servers' node; a peak of {:.0} MiB",
                ONSET.seconds,
                clients.mebibytes("VmHWM")?
            )),
        Line::new(format!("Answers at {rate}"), outcome)
            .goal("An exact total; each cause named", answers.is_ok()),
    ])
}
