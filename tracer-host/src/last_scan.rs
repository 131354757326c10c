//! The last scan of the topology, which stands until the kernel announces a change.

use tracer_evidence::host::{Link, Topology};

use crate::link::Interface;
use crate::netlink::Socket;
use crate::prelude::*;
use crate::{Host, Result, changes};

pub struct Scan {
    pub topology: Arc<Topology>,
    /// The node's own.
    pub(crate) interfaces: Vec<Interface>,
}

impl Scan {
    /// The node's. They come first.
    pub fn own_links(&self) -> &[Link] {
        &self.topology.links[..self.interfaces.len()]
    }
}

#[derive(Default)]
pub struct LastScan {
    /// It has listened since before the scan began.
    announcements: Option<Socket>,
    scan: Option<Arc<Scan>>,
}

impl LastScan {
    fn forget_if_changed(&mut self, host: &Host) -> Result<()> {
        let announcements = match &mut self.announcements {
            Some(socket) => socket,
            none => none.insert(host.subscribe_to_changes()?.0),
        };
        if changes::drain(announcements) {
            self.scan = None;
        }
        Ok(())
    }
}

impl Host {
    /// The interfaces and addresses as they are now. It scans only if one has changed.
    ///
    /// Nothing announces a namespace's name or its processes. For those, call [`Self::rescan`].
    pub fn scan(&self) -> Result<Arc<Scan>> {
        self.scan_unless(true)
    }

    pub fn rescan(&self) -> Result<Arc<Scan>> {
        self.scan_unless(false)
    }

    fn scan_unless(&self, may_stand: bool) -> Result<Arc<Scan>> {
        let mut last = self.last_scan.lock();
        last.forget_if_changed(self)?;
        let standing = last.scan.take().filter(|_| may_stand);
        let scan = standing.map_or_else(|| self.scan_now().map(Arc::new), Ok)?;
        Ok(Arc::clone(last.scan.insert(scan)))
    }
}
