//! The sets of ipset.

use std::net::IpAddr;

use ipnet::IpNet;

/// One part of a set's type, such as `port` in `hash:ip,port`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// `ip` or `net`.
    Address,
    Port,
    Interface,
    /// `list:set`.
    Sets,
    /// A hardware address or a mark.
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct IpSet {
    pub dimensions: Vec<Dimension>,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Default)]
pub struct Member {
    /// One for each address dimension, in order.
    pub networks: [Option<IpNet>; 2],
    pub port: Option<u16>,
    /// `bitmap:port` has none.
    pub protocol: Option<u8>,
    /// An interface's name, or a set's.
    pub name: Option<Box<str>>,
    /// Whether the interface is a bridge's port.
    pub physical: bool,
    /// Whether the name is only the start of the interface's.
    pub wildcard: bool,
    /// An exception to a wider member.
    pub no_match: bool,
}

impl Member {
    pub fn has_address(&self, nth: usize, address: IpAddr) -> bool {
        self.networks.get(nth).copied().flatten().is_some_and(|network| network.contains(&address))
    }

    /// The kernel tries the longest prefixes first.
    pub fn specificity(&self) -> [u8; 2] {
        self.networks.map(|network| network.map_or(0, |network| network.prefix_len()))
    }
}
