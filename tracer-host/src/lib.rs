//! Reads a node's namespaces, sockets and routes, and probes from them.
//!
//! Everything hangs off [`Host`]. Its methods block unless they are `async`.

mod changes;
mod error;
mod link;
mod namespace;
pub mod netlink;
mod procfs;
mod route;
mod sys;
mod topology;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tracer_evidence::net::NetnsId;

pub use changes::Changes;
pub use error::{Error, Result};
pub use route::RouteQuery;

/// The node, which is the network namespace of the thread that made this value.
pub struct Host {
    namespaces: namespace::Namespaces,
    /// Whether the last scan left a veth unresolved.
    unresolved: Arc<AtomicBool>,
}

impl Host {
    pub fn new() -> Result<Self> {
        Ok(Self { namespaces: namespace::Namespaces::new()?, unresolved: Arc::default() })
    }

    pub fn node(&self) -> NetnsId {
        self.namespaces.node()
    }
}
