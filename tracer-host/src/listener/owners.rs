//! Which process holds a socket. The search takes a walk through /proc, so what it finds is kept while it holds.

use std::collections::HashMap;
use std::path::PathBuf;

use tracer_evidence::host::Process;

use crate::Host;
use crate::prelude::*;
use crate::process::{self, Inspector};

/// How many descriptors are looked at to find owners: of one process, and of all.
const MAX_PROCESS_DESCRIPTORS: usize = 4096;
const MAX_DESCRIPTORS: usize = 100_000;
/// Beyond this many sockets, their owners are all searched for again.
const MAX_KNOWN_OWNERS: usize = 1024;

/// By the socket's inode.
pub type Owners = HashMap<u64, Owner>;

#[derive(Clone)]
pub struct Owner {
    pub process: Process,
    /// Its link in /proc.
    descriptor: PathBuf,
}

impl Host {
    pub(super) fn owners(&self, netns: NetnsId, mut wanted: HashSet<u64>) -> Owners {
        let holds = |inode| {
            let known = self.socket_owners.lock().get(&inode)?.clone();
            let is_held = socket_inode(&known.descriptor) == Some(inode);
            Some((inode, Owner { process: self.process_again(&known.process).filter(|_| is_held)?, ..known }))
        };
        let mut owners: Owners = wanted.iter().copied().filter_map(holds).collect();
        wanted.retain(|inode| !owners.contains_key(inode));
        if !wanted.is_empty() {
            owners.extend(search(netns, wanted));
            let mut known = self.socket_owners.lock();
            if known.len() > MAX_KNOWN_OWNERS {
                known.clear();
            }
            known.extend(owners.clone());
        }
        owners
    }
}

/// The oldest process that holds each socket, which is the parent where workers share one.
pub fn search(netns: NetnsId, mut wanted: HashSet<u64>) -> Owners {
    let mut owners = HashMap::new();
    let mut inspector = Inspector::default();
    let descriptors = process::oldest_first(process::pids_in(netns)).flat_map(|pid| {
        let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        entries.take(MAX_PROCESS_DESCRIPTORS).map(move |entry| (pid, entry.path()))
    });
    for (pid, descriptor) in descriptors.take(MAX_DESCRIPTORS) {
        if wanted.is_empty() {
            break;
        }
        if let Some(inode) = socket_inode(&descriptor)
            && wanted.remove(&inode)
            && let Some(process) = inspector.process(pid)
        {
            owners.insert(inode, Owner { process, descriptor });
        }
    }
    owners
}

fn socket_inode(descriptor: &Path) -> Option<u64> {
    let target = fs::read_link(descriptor).ok()?;
    target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
