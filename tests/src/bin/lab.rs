//! Keeps a lab up for a bounded time, and runs commands in it by hand.

use std::os::unix::process::CommandExt;
use std::time::Duration;
use std::{fs, process, thread};

use anyhow::{Context, Result, bail};
use clap::Parser;
use tracer_tests::addresses::NODES;
use tracer_tests::scenario::{Scenario, success};
use tracer_tests::{app, host, settings};

#[derive(Parser)]
#[command(about = "A two-node Kubernetes made of namespaces. See tests/README.md.")]
enum Action {
    /// Start a lab with one healthy connection, and keep it until Ctrl-C or until time is up
    Up {
        #[arg(long, default_value_t = 900)]
        seconds: u64,
    },
    /// Run a command on fabric, node1, node2 or outside
    On {
        host: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
    /// Run a command in a pod, as root
    In {
        pod: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

fn main() -> Result<()> {
    app::run_if_named();
    match Action::parse() {
        Action::Up { seconds } => up(Duration::from_secs(seconds).min(settings::lifetime())),
        Action::On { host, command } => Err(host::enter(keeper_of(&host)?).args(command).exec().into()),
        Action::In { pod, command } => {
            let (keeper, pid) = container_of(&pod)?;
            let enter_pod = ["nsenter", "--net", "--mount", "--target", &pid];
            Err(host::enter(keeper).args(enter_pod).args(command).exec().into())
        }
    }
}

fn up(time: Duration) -> Result<()> {
    let scenario = Scenario::healthy()?;
    scenario.call("shopper", "catalog:7100").client_sees(&success())?;
    let namespace = &scenario.namespace;
    println!(
        "The lab is up for {time:?}, as LAB_PID={}. Logs are in /run/lab on each host. Try:
  lab on fabric kubectl -n {namespace} get pods,services -o wide
  lab in shopper lab-app call catalog:7100
  lab on node1 tracer explain {namespace}/shopper catalog:7100",
        process::id()
    );
    thread::sleep(time);
    Ok(())
}

fn process_ids(proc: &str) -> Result<impl Iterator<Item = u32> + use<>> {
    Ok(fs::read_dir(proc)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// The process that holds a host's namespaces. `LAB_PID` chooses between labs, by the process that owns each.
fn keeper_of(name: &str) -> Result<u32> {
    let chosen = settings::variable_text("LAB_PID");
    let keepers: Vec<(u32, String)> = process_ids("/proc")?
        .filter_map(|pid| {
            let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
            let arguments: Vec<_> = line.split_terminator('\0').collect();
            let is_keeper =
                line.starts_with("unshare\0") && arguments.windows(2).any(|it| it == [host::MARKER, name]);
            Some((pid, (*arguments.last().filter(|_| is_keeper)?).to_owned()))
        })
        .filter(|(_, owner)| chosen.as_ref().is_none_or(|chosen| chosen == owner))
        .collect();
    match &keepers[..] {
        [(keeper, _)] => Ok(*keeper),
        [] => bail!("no running lab has a host named {name}; start one with `lab up`"),
        several => {
            let owners: Vec<_> = several.iter().map(|(_, owner)| owner.as_str()).collect();
            bail!("several labs are running; set LAB_PID to one of {}", owners.join(", "))
        }
    }
}

/// A pod's node, and a process there that has the pod's hosts file.
fn container_of(pod: &str) -> Result<(u32, String)> {
    let keepers = NODES.iter().map(|node| keeper_of(node.name)).collect::<Result<Vec<_>>>()?;
    let search = |keeper| {
        let proc = format!("/proc/{keeper}/root/proc");
        let hosts_file =
            |pid: &u32| fs::read_to_string(format!("{proc}/{pid}/root/etc/hosts")).unwrap_or_default();
        let pid = process_ids(&proc).ok()?.find(|pid| hosts_file(pid).ends_with(&format!("\t{pod}\n")))?;
        Some((keeper, pid.to_string()))
    };
    keepers.into_iter().find_map(search).with_context(|| format!("no pod named {pod} is running"))
}
