//! The sockets that wait for clients in a namespace, and who holds them.

mod connections;
mod diag;
mod owners;
mod ports;
mod table;

use std::collections::BTreeSet;

use tracer_evidence::host::Listener;
use tracer_evidence::net::{NetnsId, Protocol};

pub use self::connections::Connection;
pub use self::owners::Owners;
use crate::{Context, Host, Result, sys};

/// For each protocol and family. The lowest ports are kept, since clients' sockets take high ones.
const MAX_LISTENERS: usize = 4096;

const TCP_CLOSE: u8 = 7;
const TCP_LISTEN: u8 = 10;

struct Found {
    listener: Listener,
    inode: u64,
}

/// The kernel's state for a socket that takes any client.
fn waiting_state(protocol: Protocol) -> u8 {
    if protocol == Protocol::Udp { TCP_CLOSE } else { TCP_LISTEN }
}

impl Host {
    /// On a kernel without sock_diag, `limit` is `u32::MAX` and `v6_only` is false, as neither is known.
    pub fn listeners(&self, netns: NetnsId) -> Result<Vec<Listener>> {
        let all = self.find_listeners(netns)?;
        // The kernel's own sockets, such as a tunnel's, may have no inode.
        let owners =
            self.owners(netns, all.iter().map(|found| found.inode).filter(|&inode| inode != 0).collect());
        let owned = |Found { listener, inode }| Listener {
            process: owners.get(&inode).map(|it| it.process.clone()),
            ..listener
        };
        Ok(all.into_iter().map(owned).collect())
    }

    /// The ports that others can reach. It is quick, as it looks for no process.
    pub fn open_ports(&self, netns: NetnsId) -> Result<BTreeSet<(Protocol, u16)>> {
        let all = self.find_listeners(netns)?.into_iter().map(|found| found.listener);
        Ok(all
            .filter(|it| !it.address.ip().is_loopback())
            .map(|it| (it.protocol, it.address.port()))
            .collect())
    }

    fn find_listeners(&self, netns: NetnsId) -> Result<Vec<Found>> {
        let read_all = || {
            let mut all = Vec::new();
            for protocol in [Protocol::Tcp, Protocol::Udp] {
                for family in [sys::AF_INET, sys::AF_INET6] {
                    let mut found =
                        diag::read(protocol, family).or_else(|_| table::read(protocol, family))?;
                    found.sort_by_key(|found| (found.listener.address.port(), found.listener.address.ip()));
                    all.extend(found.into_iter().take(MAX_LISTENERS));
                }
            }
            std::io::Result::Ok(all)
        };
        self.enter(netns, read_all)?.context("list sockets")
    }
}
