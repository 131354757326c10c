//! What a process on a host uses, as the machine sees it.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::host::{Daemon, Host};
use crate::wait;

pub struct Process(libc::pid_t);

/// The number after `NAME:` in a file of /proc.
fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

impl Process {
    pub fn of(host: &Host, daemon: &Daemon) -> Result<Self> {
        let namespace = fs::read_link(format!("/proc/{}/ns/pid_for_children", host.keeper_pid()))?;
        let own_number = format!("\t{}", daemon.pid);
        let is_it = |pid: &libc::pid_t| {
            fs::read_link(format!("/proc/{pid}/ns/pid")).is_ok_and(|its| its == namespace)
                && Self(*pid)
                    .status()
                    .lines()
                    .any(|line| line.starts_with("NSpid:") && line.ends_with(&own_number))
        };
        let mut pids =
            fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.find(is_it).map(Self).context("it has ended")
    }

    fn status(&self) -> String {
        fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap_or_default()
    }

    /// A size in its status, such as `VmRSS`.
    pub fn mebibytes(&self, name: &str) -> Result<f64> {
        Ok(field(&self.status(), name).context("it has ended")? as f64 / 1024.0)
    }

    /// The time that its threads have run, those that have ended too.
    pub fn cpu_time(&self) -> Result<Duration> {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call writes one value.
        let is_read = unsafe {
            libc::clock_getcpuclockid(self.0, &raw mut clock) == 0
                && libc::clock_gettime(clock, &raw mut time) == 0
        };
        ensure!(is_read, "it has ended");
        Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    /// How many percent of one core it uses in this time from now.
    pub fn cpu_percent(&self, time: Duration) -> Result<f64> {
        let (before, start) = (self.cpu_time()?, Instant::now());
        std::thread::sleep(time);
        Ok((self.cpu_time()? - before).div_duration_f64(start.elapsed()) * 100.0)
    }

    /// Waits until it has done with starting.
    pub fn await_rest(&self) -> Result<()> {
        wait::until("it to come to rest", 10, || {
            let percent = self.cpu_percent(Duration::from_millis(150))?;
            ensure!(percent < 2.0 && self.status().contains("State:\tS"), "it uses {percent:.0}% of a core");
            Ok(())
        })
    }

    /// What the kernel says of each of its descriptors that has this field.
    fn descriptors(&self, name: &str) -> Result<Vec<String>> {
        let files = fs::read_dir(format!("/proc/{}/fdinfo", self.0))?;
        let texts = files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok());
        Ok(texts.filter(|text| field(text, name).is_some()).collect())
    }

    /// The sum of one field over the kernel's objects that it holds, each taken once.
    fn sum(&self, kind: &str, id: &str, name: &str) -> Result<u64> {
        let texts = self.descriptors(kind)?;
        let objects: HashMap<_, _> = texts.iter().map(|text| (field(text, id), field(text, name))).collect();
        Ok(objects.values().flatten().sum())
    }

    pub fn map_mebibytes(&self) -> Result<f64> {
        Ok(self.sum("map_type", "map_id", "memlock")? as f64 / f64::from(1 << 20))
    }

    /// The part of its resident memory that is those maps. A ring buffer counts twice there.
    pub fn mapped_map_mebibytes(&self) -> Result<f64> {
        let mappings = fs::read_to_string(format!("/proc/{}/smaps", self.0))?;
        let of_maps = mappings.split("anon_inode:bpf-map").skip(1).filter_map(|rest| field(rest, "Rss"));
        Ok(of_maps.sum::<u64>() as f64 / 1024.0)
    }

    pub fn program_ids(&self) -> Result<Vec<u32>> {
        let texts = self.descriptors("prog_type")?;
        Ok(texts.iter().filter_map(|text| field(text, "prog_id")?.try_into().ok()).collect())
    }

    /// How often its programs have run while the kernel was timing them, and for how many nanoseconds.
    pub fn program_use(&self) -> Result<[u64; 2]> {
        Ok([self.sum("prog_type", "prog_id", "run_cnt")?, self.sum("prog_type", "prog_id", "run_time_ns")?])
    }

    pub fn uses_tcx(&self) -> Result<bool> {
        Ok(self.descriptors("link_id")?.iter().any(|text| text.contains("link_type:\ttcx")))
    }
}
