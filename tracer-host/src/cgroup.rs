//! How often a process's CPU limit has held it back.

use std::fs::File;
use std::path::PathBuf;
use std::thread;

use itertools::Itertools;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tracer_evidence::tcp::Throttling;

use crate::prelude::*;
use crate::{Host, procfs};

/// The folder of the controller, under cgroup v1 or v2.
pub struct CpuCgroup(PathBuf);

impl Host {
    pub fn cpu_cgroup(&self, pid: u32) -> Option<CpuCgroup> {
        // The paths are relative to the reader's cgroup namespace, and the node's files are those of process 1's.
        let read = || {
            let namespace = File::open("/proc/1/ns/cgroup").ok()?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::ControlGroup)).ok()?;
            procfs::read(format!("/proc/{pid}/cgroup"))
        };
        let memberships =
            thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, read).ok()?.join().ok()?)?;
        Some(CpuCgroup(self.root().join("sys/fs/cgroup").join(folder(&memberships)?)))
    }
}

impl CpuCgroup {
    /// Since the cgroup was made. `None` if it has no limit, or is gone.
    pub fn throttling(&self) -> Option<Throttling> {
        let read = |file| procfs::read(self.0.join(file));
        let limit =
            read("cpu.max").or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        parse(&limit, &read("cpu.stat")?)
    }
}

pub fn folder(memberships: &str) -> Option<PathBuf> {
    let lines = || memberships.lines().filter_map(|line| line.splitn(3, ':').collect_tuple());
    let of_v1 = lines().find(|(_, controllers, _)| controllers.split(',').any(|it| it == "cpu"));
    let (_, controllers, path) =
        of_v1.or_else(|| lines().find(|(_, controllers, _)| controllers.is_empty()))?;
    Some(Path::new(controllers).join(path.strip_prefix('/')?))
}

pub fn parse(limit: &str, stat: &str) -> Option<Throttling> {
    let (quota, period) = limit.split_whitespace().map(|it| it.parse::<u64>().ok()).collect_tuple()?;
    let count = |name| stat.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    let limit_millicores = quota?.saturating_mul(1000).checked_div(period?)?;
    Some(Throttling { limit_millicores, periods: count("nr_periods")?, throttled: count("nr_throttled")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_are_read() {
        assert_eq!(folder("0::/kubepods/a\n"), Some("kubepods/a".into()));
        assert_eq!(
            folder("5:cpuset:/b\n4:cpu,cpuacct:/kubepods/a\n0::/\n"),
            Some("cpu,cpuacct/kubepods/a".into())
        );
        let stat = "usage_usec 9\nnr_periods 40\nnr_throttled 30\n";
        let limited = Some(Throttling { limit_millicores: 250, periods: 40, throttled: 30 });
        assert_eq!(["25000 100000\n", "25000\n100000\n"].map(|it| parse(it, stat)), [limited; 2]);
        assert_eq!(["max 100000\n", "-1\n100000\n"].map(|it| parse(it, stat)), [None; 2]);
    }
}
