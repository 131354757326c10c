//! Each load's rate beside a watcher, against its rate with none just before and just after.

use std::time::Duration;

use anyhow::{Context, Result};

use super::loads::{COREFILE, Load, NGINX_CONF};
use super::pace::{self, Pace};
use super::rig::{self, CLIENT, CORE, Rig, SERVER, SERVICE};
use super::rivals::{CANNOT_RUN, Rival};
use super::table::{Line, Spread};
use super::{Plan, bpf};

/// A load's turn is cut into slices.
const SLICES: usize = 80;
const SLICE: Duration = Duration::from_millis(1);
/// What Linux 6.1 lacks.
const AS_OLD_KERNEL: &str = "--without tcx,direct-reads";

#[derive(Clone, Copy, PartialEq)]
enum Watcher {
    /// With these flags.
    Tracer(&'static str),
    Rival(Rival),
}

pub fn measure(plan: &Plan, loads: &[Load]) -> Result<Vec<Line>> {
    let mut rig = Rig::start()?;
    start_servers(&rig, loads)?;
    let rates = |rig: &Rig| -> Result<Vec<Pace>> { loads.iter().map(|&load| run(rig, load)).collect() };

    // The others' turns lie among tracer's own, so a slow drift of the machine meets all alike.
    let mut watchers = Vec::new();
    for pair in 0..plan.pairs.max(plan.rival_pairs) {
        watchers.extend((pair < plan.pairs).then_some(Watcher::Tracer("")));
        let others = Rival::ALL.map(Watcher::Rival).into_iter().chain([Watcher::Tracer(AS_OLD_KERNEL)]);
        watchers.extend(others.filter(|_| pair < plan.rival_pairs));
    }
    let (mut bare, mut watched) = (vec![rates(&rig)?], Vec::new());
    for &watcher in &watchers {
        watched.push(match watcher {
            Watcher::Rival(rival) => rival.beside(&rig, |_| rates(&rig))?,
            Watcher::Tracer(flags) => {
                rig.start_agent_with(&plan.tracer, flags)?.await_rest()?;
                let rates = rates(&rig)?;
                rig.plain.stop_agent()?;
                Some(rates)
            }
        });
        bare.push(rates(&rig)?);
    }

    let share = |index: usize, watcher| {
        let turns = (0..watchers.len()).filter(|&turn| watchers[turn] == watcher);
        let ratio = |turn: usize| {
            // Those hooks slow the yardstick too.
            let of = |pace: &Pace| {
                if watcher == Watcher::Tracer(AS_OLD_KERNEL) { pace.per_second } else { pace.relative }
            };
            Some(
                of(&watched[turn].as_ref()?[index])
                    / of(&bare[turn][index]).midpoint(of(&bare[turn + 1][index])),
            )
        };
        turns.map(ratio).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()).map(Spread::of)
    };
    let line = |(index, (load, cost)): (usize, (&Load, String))| {
        let cell = |rival| {
            share(index, Watcher::Rival(rival)).map_or(CANNOT_RUN.to_owned(), |it| format!("{it:.2}"))
        };
        let (own, (title, operation, goal)) =
            (share(index, Watcher::Tracer("")).unwrap_or(Spread::of(Vec::new())), load.terms());
        let tcpdump = share(index, Watcher::Rival(Rival::Tcpdump)).filter(|_| load.races_tcpdump());
        let ahead = if tcpdump.is_some() { ", and ahead of tcpdump" } else { "" };
        let is_ahead = tcpdump.is_none_or(|tcpdump| own.median > tcpdump.median);
        let rate = Spread::of(bare.iter().map(|rates| rates[index].per_second).collect()).median;
        Line {
            goal: goal.map(|goal| (format!("{goal}{ahead}"), own.median >= goal && is_ahead)),
            rivals: Rival::ALL.into_iter().filter(|_| plan.rival_pairs > 0).map(cell).collect(),
            ..Line::new(title, own.to_string()).note(format!("{rate:.0} {operation}s a second; each {cost}"))
        }
    };
    let on_old_kernel = |(index, load): (usize, &Load)| {
        let share = share(index, Watcher::Tracer(AS_OLD_KERNEL))?;
        Some(Line::new(format!("{}, with an old kernel's hooks", load.terms().0), format!("{share:.2}")))
    };
    let costs = kernel_costs(plan, &mut rig, loads)?;
    let lines = loads.iter().zip(costs).enumerate().map(line);
    Ok(lines.chain(loads.iter().enumerate().filter_map(on_old_kernel)).collect())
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
        let command = format!("nsenter --net=/run/netns/{SERVER} taskset -c {CORE} {name} {arguments}");
        rig.host().spawn(name, &command)?.await_output(ready, 20)
    };
    if loads.contains(&Load::Http) {
        rig.host().write("/run/lab/nginx.conf", NGINX_CONF)?;
        start("nginx", "-e stderr -c /run/lab/nginx.conf", "RLIMIT_NOFILE")?;
    }
    if loads.contains(&Load::Dns) {
        rig.host().write("/run/lab/Corefile", COREFILE)?;
        start("coredns", "-conf /run/lab/Corefile", "CoreDNS-")?;
    }
    Ok(())
}

fn run(rig: &Rig, load: Load) -> Result<Pace> {
    let step = (load != Load::Http).then(|| load.prepare(rig)).transpose()?;
    let yardstick = load.yardstick(rig)?;
    let pace = rig.within(CLIENT, || {
        rig::pin()?;
        match step {
            Some(mut step) => pace::of(SLICES, yardstick, || pace::repeat(SLICE, &mut step)),
            // It runs for whole seconds, so no yardstick would be of the same moment.
            None => wrk(rig).map(|(operations, rate)| Pace { per_second: rate, relative: rate, operations }),
        }
    });
    pace.context(load.terms().0)
}

fn wrk(rig: &Rig) -> Result<(u64, f64)> {
    let command =
        format!("taskset -c {CORE} wrk --threads 1 --connections 16 --duration 1s http://{SERVICE}/");
    let report = rig.host().run(&format!("nsenter --net=/run/netns/{CLIENT} {command}"))?;
    let word = |marker: &str, place| {
        report.lines().find(|line| line.contains(marker))?.split_whitespace().nth(place)
    };
    let figures = || Some((word("requests in", 0)?.parse().ok()?, word("Requests/sec", 1)?.parse().ok()?));
    figures().with_context(|| format!("wrk gave no rate: {report}"))
}
