//! A name, resolved as a pod's application would resolve it.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::net::Flow;
use crate::probe::Outcome;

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
    /// No reply: the socket's own outcome, which is `Pending` after a timeout.
    Unanswered(Outcome),
}
