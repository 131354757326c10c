//! A node that routes between two pods, with conntrack, one Service and one rule that drops.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::{io, panic, thread};

use anyhow::{Context, Result};

use crate::host::Host;
use crate::plain_host::PlainHost;
use crate::process::Process;

pub const CLIENT: &str = "client";
pub const SERVER: &str = "server";
/// The node translates it to the server's address.
pub const SERVICE: Ipv4Addr = Ipv4Addr::new(10, 88, 1, 1);
/// The node drops packets for these before conntrack sees them, so a storm fills no table.
pub const FORBIDDEN: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 88, 2, 1), Ipv4Addr::new(10, 88, 2, 2)];
/// They bound the conntrack entries of any number of connections.
const CLIENT_PORTS: &str = "40000 44095";

pub struct Rig {
    pub plain: PlainHost,
}

impl Rig {
    pub fn start() -> Result<Self> {
        let mut plain = PlainHost::start("bench")?;
        plain.add_namespace(CLIENT)?;
        let server = plain.add_namespace(SERVER)?;
        plain.host.run(&format!(
            "nft 'table ip rig {{
                 chain guard {{ type filter hook prerouting priority raw; ip daddr {}-{} drop; }}
                 chain services {{ type nat hook prerouting priority dstnat; ip daddr {SERVICE} dnat to {server}; }}
             }}'
             nsenter --net=/run/netns/{CLIENT} sysctl -qw net.ipv4.ip_local_port_range='{CLIENT_PORTS}'",
            FORBIDDEN[0], FORBIDDEN[1]
        ))?;
        Ok(Self { plain })
    }

    pub fn host(&self) -> &Host {
        &self.plain.host
    }

    pub fn start_agent(&mut self, binary: &Path) -> Result<Process> {
        self.start_agent_with(binary, "")
    }

    pub fn start_agent_with(&mut self, binary: &Path, flags: &str) -> Result<Process> {
        self.plain.start_agent_with(binary, flags)?;
        Process::of(self.host(), self.plain.agent()?)
    }

    /// Runs `work` on a thread of its own in a pod. Sockets that it opens stay in there.
    pub fn within<T: Send>(&self, pod: &str, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        within(&self.host().path(&format!("/run/netns/{pod}")), work)
    }

    pub fn on_node<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        within(Path::new(&format!("/proc/{}/ns/net", self.host().keeper_pid())), work)
    }
}

/// Runs `work` on a thread of its own in the network namespace at this path.
pub fn within<T: Send>(namespace: &Path, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let file = File::open(namespace).with_context(|| format!("cannot open {}", namespace.display()))?;
    on_a_thread(|| enter(&file).and_then(|()| work()))
}

pub fn on_a_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Moves the calling thread into a network namespace.
pub fn enter(namespace: &File) -> Result<()> {
    // SAFETY: the descriptor is open, and the call affects only this thread.
    if unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) } != 0 {
        return Err(io::Error::last_os_error()).context("cannot enter a namespace");
    }
    Ok(())
}

/// The core on which both ends of each load run, so that whatever either spends on a packet shows in the rate.
pub const CORE: usize = 0;

/// Keeps the calling thread on [`CORE`].
pub fn pin() -> Result<()> {
    // SAFETY: a set of cores is made of integers, and the kernel reads no more than its size.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(CORE, &mut set);
        let is_pinned = libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &raw const set) == 0;
        is_pinned.then_some(()).context("cannot stay on one core")
    }
}
