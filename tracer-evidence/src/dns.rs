//! A name, resolved as a pod's application would resolve it.

use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::net::Flow;
use crate::probe::{Actor, Outcome};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resolution {
    /// In the order in which the application would try them. Empty when the lookup failed.
    pub addresses: Vec<IpAddr>,
    /// The full name that gave the addresses, without a trailing dot.
    pub name: Option<String>,
    /// The line of the hosts file that answered.
    pub hosts_line: Option<String>,
    pub config: ResolverConfig,
    pub queries: Vec<Query>,
    pub micros: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResolverConfig {
    pub servers: Vec<SocketAddr>,
    pub search: Vec<String>,
    pub ndots: u8,
    /// The sources on the `hosts:` line of nsswitch.conf, if the resolver heeds one.
    pub nsswitch: Option<Vec<String>>,
    /// Files that exist and were not used, each as a sentence with the reason.
    pub unusable: Vec<String>,
    /// The names of the files that the agent refuses to read, though the application may.
    #[serde(default)]
    pub refused: Vec<String>,
    /// Whether resolv.conf gave no server, so that `servers` holds the C library's default.
    #[serde(default)]
    pub has_no_server: bool,
    /// When resolv.conf was last written.
    #[serde(default)]
    pub modified: Option<Timestamp>,
    /// The node's nscd, if the C library hands its lookups to that.
    #[serde(default)]
    pub nscd: Option<Actor>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    /// Without a trailing dot.
    pub name: String,
    /// `A` or `AAAA`.
    pub record: String,
    pub flow: Flow,
    pub reply: Reply,
    pub micros: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    /// Empty when the name exists with no such record.
    Addresses(Vec<IpAddr>),
    NoSuchName,
    /// Another response code, such as `SERVFAIL` or `REFUSED`.
    Error(String),
    /// The answer did not fit. These are the addresses that did.
    Truncated(Vec<IpAddr>),
    /// No reply: the socket's own outcome, which is `Pending` after a timeout.
    Unanswered(Outcome),
}

impl Reply {
    pub fn addresses(&self) -> &[IpAddr] {
        if let Self::Addresses(addresses) = self { addresses } else { &[] }
    }

    /// Whether the server failed to say if there is such a record.
    pub fn is_trouble(&self) -> bool {
        matches!(self, Self::Error(_) | Self::Truncated(_) | Self::Unanswered(_))
    }

    /// Whether the name exists, with no such record.
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Addresses(addresses) if addresses.is_empty())
    }
}

/// Whether `name` is `zone` or lies under it. Neither has a trailing dot, so the root is empty.
pub fn is_within(name: &str, zone: &str) -> bool {
    let (name, zone) = (name.to_ascii_lowercase(), zone.to_ascii_lowercase());
    zone.is_empty() || name.strip_suffix(&zone).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}
