//! Counts the events for which the kernel ran no program, since that program was already running on the same CPU.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};

use aya::Ebpf;

use crate::programs;

/// Each tracepoint, and the file in which the kernel describes its program. aya does not give that count.
pub struct Misses(Vec<(&'static str, String)>);

impl Misses {
    pub fn of(ebpf: &Ebpf) -> Self {
        let file = |(program, tracepoint)| {
            let descriptor = ebpf.program(program)?.fd().ok()?.as_fd().as_raw_fd();
            Some((tracepoint, format!("/proc/self/fdinfo/{descriptor}")))
        };
        Self(programs::on_tracepoints().filter_map(file).collect())
    }

    pub fn read(&self) -> Vec<(&'static str, u64)> {
        self.0
            .iter()
            .filter_map(|(name, file)| Some((*name, count(&fs::read_to_string(file).ok()?)?)))
            .collect()
    }
}

fn count(fdinfo: &str) -> Option<u64> {
    fdinfo.lines().find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_that_does_not_count_gives_no_zero() {
        assert_eq!(count("run_cnt:\t0\nrecursion_misses:\t16\nverified_insns:\t9\n"), Some(16));
        assert_eq!(count("run_cnt:\t0\n"), None);
    }
}
