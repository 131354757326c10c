//! The clsact qdisc and our filters on it, in the calling thread's namespace. Kernels before 6.6 need them.

use std::io;

use tracer_host::netlink::{Attr, Message, Request, Socket, field};

use crate::programs::{EGRESS, INGRESS};

/// Far from the handles that other tools choose, so that they do not replace our filter.
pub const HANDLE: u16 = 0x7ace;
/// The handle of our filters on a qdisc that we added. It tells that to whoever tidies up after a `kill -9`.
pub const HANDLE_ON_OWN_QDISC: u16 = 0x7acf;

/// The parent of both `clsact` and `ingress`, of which a device can have only one.
const INGRESS_PARENT: u32 = 0xffff_fff1;
const FILTER_PARENTS: [u32; 2] = [0xffff_fff2, 0xffff_fff3];
const TCA_BPF_NAME: u16 = 7;

// A `tcmsg`, and its fields.
const HEADER_LEN: usize = 20;
const IFINDEX: usize = 4;
const OWN_HANDLE: usize = 8;
const PARENT: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Qdisc {
    Missing,
    Clsact,
    Ingress,
}

/// What an agent had left on one interface.
pub struct Swept {
    pub filters: usize,
    pub had_added_qdisc: bool,
}

pub struct Tc(Socket);

impl Tc {
    pub fn open() -> io::Result<Self> {
        Socket::open(libc::NETLINK_ROUTE).map(Self)
    }

    /// The interfaces that have either qdisc.
    pub fn qdiscs(&mut self) -> io::Result<Vec<(u32, Qdisc)>> {
        self.0.dump(&request(libc::RTM_GETQDISC, 0, 0), |qdisc| {
            let kind = if is_kind(qdisc, "clsact") { Qdisc::Clsact } else { Qdisc::Ingress };
            (word(qdisc, PARENT)? == INGRESS_PARENT).then_some((word(qdisc, IFINDEX)?, kind))
        })
    }

    pub fn qdisc(&mut self, ifindex: u32) -> io::Result<Qdisc> {
        Ok(self.qdiscs()?.iter().find(|(index, _)| *index == ifindex).map_or(Qdisc::Missing, |found| found.1))
    }

    /// Removes the filters that have both our name and our handle.
    pub fn sweep(&mut self, ifindex: u32) -> io::Result<Swept> {
        let mut swept = Swept { filters: 0, had_added_qdisc: false };
        for parent in FILTER_PARENTS {
            for (header, handle) in self.0.dump(&request(libc::RTM_GETTFILTER, ifindex, parent), ours)? {
                self.0.request(&Request::new(libc::RTM_DELTFILTER, &header), |_| Some(()))?;
                swept.filters += 1;
                swept.had_added_qdisc |= handle == HANDLE_ON_OWN_QDISC;
            }
        }
        Ok(swept)
    }

    /// Deletes a clsact qdisc that we added, unless someone else has come to use it. Says whether it did.
    pub fn delete_if_unused(&mut self, ifindex: u32) -> io::Result<bool> {
        if self.qdisc(ifindex)? != Qdisc::Clsact {
            return Ok(false);
        }
        for parent in FILTER_PARENTS {
            if !self.0.dump(&request(libc::RTM_GETTFILTER, ifindex, parent), |_| Some(()))?.is_empty() {
                return Ok(false);
            }
        }
        self.0.request(&request(libc::RTM_DELQDISC, ifindex, INGRESS_PARENT), |_| Some(())).map(|_| true)
    }
}

fn request(kind: u16, ifindex: u32, parent: u32) -> Request {
    Request::new(kind, [0, ifindex, 0, parent, 0].map(u32::to_ne_bytes).as_flattened())
}

fn word(message: Message<'_>, offset: usize) -> Option<u32> {
    field(message.payload, offset).map(u32::from_ne_bytes)
}

fn is_kind(message: Message<'_>, kind: &str) -> bool {
    message.attrs(HEADER_LEN).get(libc::TCA_KIND).is_some_and(|attr| attr.string() == kind)
}

/// The header that names one of our filters, and its handle.
fn ours(filter: Message<'_>) -> Option<([u8; HEADER_LEN], u16)> {
    let handle = u16::try_from(word(filter, OWN_HANDLE)?).ok()?;
    let options = filter.attrs(HEADER_LEN).get(libc::TCA_OPTIONS)?.nested();
    let name = options.get(TCA_BPF_NAME).map(Attr::string)?;
    let is_ours = is_kind(filter, "bpf")
        && [HANDLE, HANDLE_ON_OWN_QDISC].contains(&handle)
        && [INGRESS, EGRESS].contains(&name.as_str());
    is_ours.then_some((field(filter.payload, 0)?, handle))
}
