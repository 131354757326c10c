//! The clsact filters of an agent that was killed. Unlike tcx links, they outlive their process.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::clsact::{Qdisc, Tc};

/// An abstract socket belongs to its network namespace and ends with its process, as a sign of life should.
const PRESENCE: &str = "tracer-agent";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Removed {
    pub filters: usize,
    pub qdiscs: usize,
}

/// Keeps [`clean_up`] off the filters for as long as the socket is open.
pub fn claim() -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(PRESENCE)?)
}

/// Removes the filters from every interface. Gives their number, and the interfaces whose qdisc an agent added.
pub fn sweep(tc: &mut Tc) -> io::Result<(usize, Vec<u32>)> {
    let (mut filters, mut own_qdiscs) = (0, Vec::new());
    for (ifindex, _) in tc.qdiscs()?.into_iter().filter(|(_, qdisc)| *qdisc == Qdisc::Clsact) {
        if let Some(swept) = unless_gone(tc.sweep(ifindex))? {
            filters += swept.filters;
            own_qdiscs.extend(swept.had_added_qdisc.then_some(ifindex));
        }
    }
    Ok((filters, own_qdiscs))
}

/// Removes all that killed agents left in this network namespace, and nothing of another tool's.
///
/// The error is of kind `AddrInUse` while an agent runs there.
pub fn clean_up() -> io::Result<Removed> {
    let (_alone, mut tc) = (claim()?, Tc::open()?);
    let (filters, own_qdiscs) = sweep(&mut tc)?;
    let mut qdiscs = 0;
    for ifindex in own_qdiscs {
        qdiscs += usize::from(unless_gone(tc.delete_if_unused(ifindex))? == Some(true));
    }
    Ok(Removed { filters, qdiscs })
}

/// A pod may end at any moment, and take its interface along.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENODEV | libc::ENOENT)) => Ok(None),
        other => other.map(Some),
    }
}
