//! Reads a node's namespaces, sockets and routes, and probes from them.
//!
//! Everything hangs off [`Host`]. Its methods block unless they are `async`.

mod actor;
mod capacity;
mod cgroup;
mod changes;
mod conntrack;
mod counter;
mod daemon;
mod decision;
mod dns;
mod drop_counters;
mod environment;
mod error;
mod ethtool;
mod http;
mod ipvs;
mod last_scan;
mod link;
mod listener;
mod namespace;
mod neighbour;
pub mod netlink;
mod own_stack;
mod pod;
mod prelude;
mod probe;
mod process;
mod procfs;
mod rib;
mod route;
mod survey;
mod sys;
mod tc;
mod topology;
mod tunnel;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tracer_evidence::net::NetnsId;

use crate::error::Context;

pub use cgroup::CpuCgroup;
pub use changes::Changes;
pub use dns::captured::DnsMessage;
pub use error::{Error, Result};
pub use http::{Connecting, WebClient};
pub use last_scan::Scan;
pub use listener::Connection;
pub use probe::{Dial, MAX_DIALS, MssCapture};
pub use tracer_evidence::host::RouteQuery;

/// The node, which is the network namespace of the thread that made this value.
pub struct Host {
    namespaces: namespace::Namespaces,
    /// Whether the last scan left a veth unresolved.
    unresolved: Arc<AtomicBool>,
    last_scan: Mutex<last_scan::LastScan>,
    daemons: Mutex<daemon::Search>,
    socket_owners: Mutex<listener::Owners>,
    lookups: Arc<Semaphore>,
    queries: Arc<dns::own_queries::OwnQueries>,
    reactor: Arc<probe::Reactor>,
}

impl Host {
    pub fn new() -> Result<Self> {
        Ok(Self {
            namespaces: namespace::Namespaces::new()?,
            unresolved: Arc::default(),
            last_scan: Mutex::default(),
            daemons: Mutex::default(),
            socket_owners: Mutex::default(),
            lookups: Arc::new(Semaphore::new(dns::MAX_LOOKUPS)),
            queries: Arc::default(),
            reactor: probe::Reactor::start().context("start a thread")?.into(),
        })
    }

    pub fn node(&self) -> NetnsId {
        self.namespaces.node
    }

    /// The root of the node's files. In a container that is not the agent's own.
    pub fn root(&self) -> &'static Path {
        Path::new(if procfs::netns(1) == Some(self.node()) { "/proc/1/root" } else { "/" })
    }
}
