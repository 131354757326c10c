//! The programs that implement Services, policy and firewalls on the node.

use std::time::Instant;

use tracer_evidence::host::Daemon;
use tracer_evidence::signature::Signature;

use crate::prelude::*;
use crate::process::{self, Stat};
use crate::{Host, procfs};

/// Where a task in a frozen cgroup sleeps. Its state does not tell it from any other sleeper.
const FREEZERS: [&str; 3] = ["do_freezer_trap", "get_signal", "__refrigerator"];

/// The last look at every process: when it began, and those that were no daemon.
pub type Search = Option<(Instant, HashSet<u32>)>;

impl Host {
    /// Those that run in the node's network namespace, oldest first, by their full names.
    /// An older process that has turned into one within `lag` may be missing.
    pub fn daemons(&self, signatures: &[&Signature], lag: Duration) -> Vec<Daemon> {
        let daemon = |pid| {
            let stat = Stat::read(pid)?;
            let command = signatures.iter().find_map(|it| it.process(&stat.command))?.to_owned();
            Some(Daemon { command, pid, stopped: matches!(stat.state, 'T' | 't') || is_frozen(pid) })
        };
        let mut search = self.daemons.lock();
        let recent = search.as_ref().filter(|(began, _)| began.elapsed() < lag);
        let (began, pids) = (Instant::now(), procfs::pids());
        let pids = Vec::from_iter(pids.filter(|pid| recent.is_none_or(|(_, others)| !others.contains(pid))));
        let on_node = pids.iter().copied().filter(|pid| procfs::netns(*pid) == Some(self.node()));
        let all: Vec<_> = process::oldest_first(on_node).filter_map(daemon).collect();
        if recent.is_none() {
            *search =
                Some((began, pids.into_iter().filter(|pid| all.iter().all(|it| it.pid != *pid)).collect()));
        }
        all
    }
}

fn is_frozen(pid: u32) -> bool {
    procfs::read(format!("/proc/{pid}/wchan")).is_some_and(|place| FREEZERS.contains(&place.trim()))
}
