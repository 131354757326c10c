//! Connections that the agent makes itself.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::net::{Flow, IcmpError, NetnsId};

/// Whose place a probe takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Actor {
    pub netns: NetnsId,
    /// The process whose `/etc` is read. With none, the namespace's own: `/etc/netns/NAME`, then the host's.
    pub pid: Option<u32>,
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub at: Timestamp,
    /// The client's address is unspecified if the kernel never chose one.
    pub flow: Flow,
    pub outcome: Outcome,
    /// From the start until the outcome, or until now while it is pending.
    pub micros: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Nothing has come back yet. For UDP that may well be success.
    Pending,
    /// The handshake completed, or a datagram came back.
    Connected,
    /// A reset answered the SYN.
    Refused,
    Icmp {
        from: Option<IpAddr>,
        error: IcmpError,
    },
    /// `connect` or `send` itself failed. `errno` is Linux's number.
    Failed {
        errno: i32,
        message: String,
    },
}
