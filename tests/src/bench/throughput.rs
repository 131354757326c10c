//! Each load's rate beside a watcher, against its rate with none just before and just after.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::loads::{COREFILE, Load};
use super::pace::{self, Pace};
use super::rig::{self, CLIENT, Rig, SERVER, SERVICE};
use super::rivals::{CANNOT_RUN, Rival};
use super::table::{Line, Spread};
use super::{Plan, bpf};

/// A load's turn is cut into slices.
const SLICES: usize = 80;
const SLICE: Duration = Duration::from_millis(1);
/// These loads need other processes, and so longer slices.
const LONG_SLICES: usize = 7;
const DNS_SLICE: Duration = Duration::from_millis(30);
const BULK_MEGABYTES: u64 = 60;

pub fn measure(plan: &Plan, loads: &[Load]) -> Result<Vec<Line>> {
    let mut rig = Rig::start()?;
    start_servers(&rig, loads)?;
    let rates = |rig: &Rig| -> Result<Vec<Pace>> { loads.iter().map(|&load| run(rig, load)).collect() };

    // `None` is tracer. The rivals' turns lie among its own, so a slow drift of the machine meets all alike.
    let mut watchers = Vec::new();
    for pair in 0..plan.pairs.max(plan.rival_pairs) {
        watchers.extend((pair < plan.pairs).then_some(None));
        watchers.extend(Rival::ALL.into_iter().filter(|_| pair < plan.rival_pairs).map(Some));
    }
    let (mut bare, mut watched) = (vec![rates(&rig)?], Vec::new());
    for &watcher in &watchers {
        watched.push(match watcher {
            Some(rival) => rival.beside(&rig, |_| rates(&rig))?,
            None => {
                rig.start_agent(&plan.tracer)?.await_rest()?;
                let rates = rates(&rig)?;
                rig.plain.stop_agent()?;
                Some(rates)
            }
        });
        bare.push(rates(&rig)?);
    }

    let line = |(index, (load, cost)): (usize, (&Load, String))| {
        let ratios = |watcher| {
            let turns = (0..watchers.len()).filter(|&turn| watchers[turn] == watcher);
            let ratio = |turn: usize| {
                let without = bare[turn][index].relative.midpoint(bare[turn + 1][index].relative);
                Some(watched[turn].as_ref()?[index].relative / without)
            };
            turns.map(ratio).collect::<Option<Vec<_>>>()
        };
        let cell = |rival| {
            ratios(Some(rival)).map_or(CANNOT_RUN.to_owned(), |all| format!("{:.2}", Spread::of(all)))
        };
        let (own, (title, operation, goal)) = (Spread::of(ratios(None).unwrap_or_default()), load.terms());
        let rate = Spread::of(bare.iter().map(|rates| rates[index].per_second).collect()).median;
        Line {
            goal: goal.map(|goal| (goal.to_string(), own.median >= goal)),
            rivals: Rival::ALL.into_iter().filter(|_| plan.rival_pairs > 0).map(cell).collect(),
            ..Line::new(title, own.to_string()).note(format!("{rate:.0} {operation}s a second; each {cost}"))
        }
    };
    let costs = kernel_costs(plan, &mut rig, loads)?;
    Ok(loads.iter().zip(costs).enumerate().map(line).collect())
}

/// Timing the programs slows them, so it has a turn of its own.
fn kernel_costs(plan: &Plan, rig: &mut Rig, loads: &[Load]) -> Result<Vec<String>> {
    let agent = rig.start_agent(&plan.tracer)?;
    let _timing = bpf::enable_stats().context("cannot make the kernel time its programs")?;
    let cost = |&load| {
        let (before, operations) = (agent.program_use()?, run(rig, load)?.operations);
        let after = agent.program_use()?;
        let [runs, nanos] = [0, 1].map(|index| (after[index] - before[index]) as f64 / operations as f64);
        Ok(format!("{nanos:.0} ns in {runs:.0} BPF runs"))
    };
    loads.iter().map(cost).collect()
}

fn start_servers(rig: &Rig, loads: &[Load]) -> Result<()> {
    let start = |name: &str, arguments: &str, ready: &str| {
        let command = format!("nsenter --net=/run/netns/{SERVER} {name} {arguments}");
        rig.host().spawn(name, &command)?.await_output(ready, 20)
    };
    if loads.contains(&Load::Bulk) {
        start("iperf3", "--server --forceflush", "listening")?;
    }
    if loads.contains(&Load::Dns) {
        rig.host().write("/run/lab/Corefile", COREFILE)?;
        start("coredns", "-conf /run/lab/Corefile", "CoreDNS-")?;
    }
    Ok(())
}

fn run(rig: &Rig, load: Load) -> Result<Pace> {
    let step = (load != Load::Bulk).then(|| load.prepare(rig)).transpose()?;
    let pace = rig.within(CLIENT, || {
        let core = rig::pin()?;
        match step {
            None => pace::of(LONG_SLICES, || iperf3(rig, core)),
            Some(mut step) if load == Load::Dns => {
                pace::of(LONG_SLICES, || pace::repeat(DNS_SLICE, &mut step))
            }
            Some(mut step) => pace::of(SLICES, || pace::repeat(SLICE, &mut step)),
        }
    });
    pace.context(load.terms().0)
}

/// Both ends share a core, so whatever either spends on a packet shows in the rate.
fn iperf3(rig: &Rig, core: usize) -> Result<(u64, f64)> {
    let report: Value = serde_json::from_str(&rig.host().run(&format!(
        "nsenter --net=/run/netns/{CLIENT} iperf3 -c {SERVICE} -A {core},{core} -n {BULK_MEGABYTES}000000 --json"
    ))?)?;
    let bits = report["end"]["sum_received"]["bits_per_second"].as_f64();
    let bits = bits.with_context(|| format!("iperf3 gave no rate: {}", report["error"]))?;
    Ok((BULK_MEGABYTES, bits / 8e6))
}
