//! Processes, and the pods that they belong to.

use std::collections::hash_map::{Entry, HashMap};

use itertools::Itertools;
use tracer_evidence::host::Process;

use crate::pod::{self, Mounts};
use crate::prelude::*;
use crate::{Host, procfs};

/// A list holds this many processes, the oldest.
const MAX_PROCESSES: usize = 1024;
const MAX_MOUNTINFO_BYTES: u64 = 4 << 20;

impl Host {
    pub fn process(&self, pid: u32) -> Option<Process> {
        Inspector::default().process(pid)
    }

    /// Whether its number still leads to the same namespaces, and so to the same container.
    pub fn is_running(&self, known: &Process) -> bool {
        procfs::netns(known.pid) == Some(known.netns)
            && procfs::namespace(known.pid, "mnt").is_ok_and(|mount_ns| mount_ns == known.mount_ns)
    }

    /// A process that was described before, as it is now. It reads no table of mounts.
    pub fn process_again(&self, known: &Process) -> Option<Process> {
        let (Credentials { uid, gid, .. }, stat) = (Credentials::read(known.pid)?, Stat::read(known.pid)?);
        self.is_running(known).then(|| Process { command: stat.command, uid, gid, ..known.clone() })
    }

    /// The processes in a namespace, oldest first.
    pub fn processes(&self, netns: NetnsId) -> Vec<Process> {
        Inspector::default().oldest(pids_in(netns))
    }

    /// A pod's processes, oldest first, whichever network they are on.
    ///
    /// A static pod goes by the UID in its `kubernetes.io/config.mirror` annotation.
    pub fn pod_processes(&self, pod_uid: &str) -> Vec<Process> {
        let mut inspector = Inspector::default();
        let pids = procfs::pids().filter(|&pid| inspector.pod_uid(pid).as_deref() == Some(pod_uid));
        let pids = pids.collect_vec().into_iter();
        inspector.oldest(pids)
    }
}

pub fn pids_in(netns: NetnsId) -> impl Iterator<Item = u32> {
    procfs::pids().filter(move |&pid| procfs::netns(pid) == Some(netns))
}

/// Leaves out kernel threads, and processes that have gone.
pub fn oldest_first(pids: impl Iterator<Item = u32>) -> impl Iterator<Item = u32> {
    let started = |pid| Some((Stat::read(pid).filter(|stat| !stat.kernel_thread)?.started, pid));
    pids.filter_map(started).sorted_unstable().map(|(_, pid)| pid)
}

/// Describes processes, reading each mount namespace's table once.
#[derive(Default)]
pub struct Inspector {
    mounts: HashMap<u64, Mounts>,
}

impl Inspector {
    fn oldest(mut self, pids: impl Iterator<Item = u32>) -> Vec<Process> {
        oldest_first(pids).filter_map(|pid| self.process(pid)).take(MAX_PROCESSES).collect()
    }

    pub fn process(&mut self, pid: u32) -> Option<Process> {
        let Credentials { uid, gid, .. } = Credentials::read(pid)?;
        let pod_uid = self.pod_uid(pid);
        let container =
            pod_uid.as_ref().and_then(|uid| Some(self.mounts(pid)?.container_in(uid)?.to_owned()));
        Some(Process {
            pid,
            command: Stat::read(pid)?.command,
            uid,
            gid,
            netns: procfs::netns(pid)?,
            mount_ns: procfs::namespace(pid, "mnt").ok()?,
            pod_uid,
            container,
        })
    }

    fn pod_uid(&mut self, pid: u32) -> Option<String> {
        let by_cgroup =
            procfs::read(format!("/proc/{pid}/cgroup")).and_then(|text| pod::uid_in_cgroup(&text));
        by_cgroup.or_else(|| Some(self.mounts(pid)?.pod_uid()?.to_owned()))
    }

    fn mounts(&mut self, pid: u32) -> Option<&Mounts> {
        match self.mounts.entry(procfs::namespace(pid, "mnt").ok()?) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(slot) => {
                let lines = procfs::lines(&format!("/proc/{pid}/mountinfo"), MAX_MOUNTINFO_BYTES).ok()?;
                Some(slot.insert(Mounts::parse(lines)))
            }
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Stat {
    /// At most 15 bytes of the program's name.
    pub command: String,
    pub state: char,
    kernel_thread: bool,
    /// In clock ticks since boot.
    started: u64,
}

impl Stat {
    pub fn read(pid: u32) -> Option<Self> {
        Self::parse(&procfs::read(format!("/proc/{pid}/stat"))?)
    }

    fn parse(text: &str) -> Option<Self> {
        // A process chooses its name, which may hold spaces and brackets.
        let (command, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_ascii_whitespace().collect();
        Some(Self {
            command: command.to_owned(),
            state: fields.first()?.chars().next()?,
            kernel_thread: fields.get(6)?.parse::<u32>().ok()? & libc::PF_KTHREAD.cast_unsigned() != 0,
            started: fields.get(19)?.parse().ok()?,
        })
    }
}

/// The file-system IDs, which own a process's sockets and decide what it may read.
pub struct Credentials {
    uid: u32,
    gid: u32,
    pub groups: Vec<u32>,
}

impl Credentials {
    pub fn read(pid: u32) -> Option<Self> {
        let status = procfs::read(format!("/proc/{pid}/status"))?;
        let numbers = |key| -> Option<Vec<u32>> {
            let values = status.lines().find_map(|line| line.strip_prefix(key))?;
            Some(values.split_ascii_whitespace().flat_map(str::parse).collect())
        };
        Some(Self { uid: numbers("Uid:")?.pop()?, gid: numbers("Gid:")?.pop()?, groups: numbers("Groups:")? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields_of_stat() {
        let stat = Stat::parse("7 (a) T (b) S 1 7 7 0 -1 4194560 9 0 0 0 1 2 0 0 20 0 1 0 4711 100 5\n");
        let expected = Stat { command: "a) T (b".into(), state: 'S', kernel_thread: false, started: 4711 };
        assert_eq!(stat, Some(expected));
        assert_eq!(Stat::parse("7 (cut) S 1"), None);
    }
}
