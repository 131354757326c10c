//! The programs that implement Services, policy and firewalls on the node.

use std::time::Instant;

use tracer_evidence::host::Daemon;
use tracer_evidence::signature::Signature;

use crate::prelude::*;
use crate::process::{self, Stat};
use crate::{Host, procfs};

/// Where a task in a frozen cgroup sleeps. Its state does not tell it from any other sleeper.
const FREEZERS: [&str; 3] = ["do_freezer_trap", "get_signal", "__refrigerator"];

/// The last walk through /proc: when it began, and the daemons that it found.
pub type Search = Option<(Instant, Vec<u32>)>;

impl Host {
    /// Those that run in the node's network namespace, oldest first, by their full names.
    /// One that started within `lag` may be missing, unless another has ended.
    pub fn daemons(&self, signatures: &[&Signature], lag: Duration) -> Vec<Daemon> {
        let daemon = |pid| {
            let stat = Stat::read(pid).filter(|_| procfs::netns(pid) == Some(self.node()))?;
            let command = signatures.iter().find_map(|it| it.process(&stat.command))?.to_owned();
            Some(Daemon { command, pid, stopped: matches!(stat.state, 'T' | 't') || is_frozen(pid) })
        };
        let mut search = self.daemons.lock();
        let recent = search.as_ref().filter(|(began, _)| began.elapsed() < lag);
        if let Some(all) = recent.and_then(|(_, pids)| pids.iter().copied().map(daemon).collect()) {
            return all;
        }
        let began = Instant::now();
        let all: Vec<_> = process::oldest_first(process::pids_in(self.node())).filter_map(daemon).collect();
        *search = Some((began, all.iter().map(|it| it.pid).collect()));
        all
    }
}

fn is_frozen(pid: u32) -> bool {
    procfs::read(format!("/proc/{pid}/wchan")).is_some_and(|place| FREEZERS.contains(&place.trim()))
}
