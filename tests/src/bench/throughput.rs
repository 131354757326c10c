//! Each load's rate beside a watcher, against its rate with none just before and just after.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use super::loads::{COREFILE, Load};
use super::rig::{self, CLIENT, Rig, SERVER, SERVICE};
use super::rivals::{CANNOT_RUN, Rival};
use super::table::{Line, Spread};
use super::{Plan, bpf};

/// A load's turn is cut into slices. Its rate is their median, which other processes hardly move.
const TURN: Duration = Duration::from_millis(150);
const SLICE: Duration = Duration::from_millis(1);
const BULK_MEGABYTES: u64 = 500;

struct Turn {
    per_second: f64,
    operations: u64,
}

pub fn measure(plan: &Plan, loads: &[Load]) -> Result<Vec<Line>> {
    let mut rig = Rig::start()?;
    start_servers(&rig, loads)?;
    let rates = |rig: &Rig| -> Result<Vec<f64>> {
        loads.iter().map(|&load| Ok(run(rig, load)?.per_second)).collect()
    };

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
                Some(watched[turn].as_ref()?[index] / bare[turn][index].midpoint(bare[turn + 1][index]))
            };
            turns.map(ratio).collect::<Option<Vec<_>>>()
        };
        let cell = |rival| {
            ratios(Some(rival)).map_or(CANNOT_RUN.to_owned(), |all| format!("{:.2}", Spread::of(all)))
        };
        let (own, (title, operation, goal)) = (Spread::of(ratios(None).unwrap_or_default()), load.terms());
        let rate = Spread::of(bare.iter().map(|rates| rates[index]).collect()).median;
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

fn run(rig: &Rig, load: Load) -> Result<Turn> {
    if load == Load::Bulk {
        return iperf3(rig);
    }
    let mut step = load.prepare(rig)?;
    let turn = rig.within(CLIENT, || {
        rig::pin()?;
        let (start, mut rates, mut operations) = (Instant::now(), Vec::new(), 0);
        while start.elapsed() < TURN {
            let (slice, before) = (Instant::now(), operations);
            while slice.elapsed() < SLICE {
                operations += step()?;
            }
            rates.push((operations - before) as f64 / slice.elapsed().as_secs_f64());
        }
        Ok(Turn { per_second: Spread::of(rates).median, operations })
    });
    turn.context(load.terms().0)
}

/// Both ends share a core, so whatever either spends on a packet shows in the rate.
fn iperf3(rig: &Rig) -> Result<Turn> {
    let core = rig.on_node(rig::pin)?;
    let report: Value = serde_json::from_str(&rig.host().run(&format!(
        "nsenter --net=/run/netns/{CLIENT} iperf3 -c {SERVICE} -A {core},{core} -n {BULK_MEGABYTES}000000 --json"
    ))?)?;
    let bits = report["end"]["sum_received"]["bits_per_second"].as_f64();
    let bits = bits.with_context(|| format!("iperf3 gave no rate: {}", report["error"]))?;
    Ok(Turn { per_second: bits / 8e6, operations: BULK_MEGABYTES })
}
