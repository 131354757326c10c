//! Other tools' eBPF programs on the node's interfaces.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use tracer_evidence::host::TcProgram;

use crate::error::Context;
use crate::netlink::{Attr, Message, Request, Socket, field};
use crate::{Host, Result, link};

const OWN_PREFIX: &str = "tracer_";
/// The kernel's own limit for one tcx hook.
const MAX_TCX_PROGRAMS: usize = 64;

const TCMSG_LEN: usize = 20;
const TC_H_INGRESS: u32 = 0xffff_fff2;
const TC_H_EGRESS: u32 = 0xffff_fff3;
const TCA_BPF_NAME: u16 = 7;
const TCA_BPF_ID: u16 = 11;

const BPF_PROG_GET_FD_BY_ID: i32 = 13;
const BPF_OBJ_GET_INFO_BY_FD: i32 = 15;
const BPF_PROG_QUERY: i32 = 16;
const BPF_TCX_INGRESS: u32 = 46;
const BPF_TCX_EGRESS: u32 = 47;
/// Where `struct bpf_prog_info` holds the name.
const INFO_NAME: std::ops::Range<usize> = 64..80;

impl Host {
    /// Ingress first, and tcx before clsact, which is the order in which they run.
    pub fn tc_programs(&self, interface: &str) -> Result<Vec<TcProgram>> {
        let action = "list an interface's tc programs";
        let socket = &mut self.rtnetlink(self.node())?;
        let index = link::index_of(socket, interface)?;
        let mut programs = Vec::new();
        for ingress in [true, false] {
            let tcx = self.enter(self.node(), || tcx_ids(index, ingress))?.context(action)?;
            let filters = filters(socket, index, ingress).context(action)?;
            for (id, label) in tcx.into_iter().map(|id| (id, String::new())).chain(filters) {
                let name = program_name(id).ok().filter(|name| !name.is_empty()).unwrap_or(label);
                if !name.starts_with(OWN_PREFIX) {
                    programs.push(TcProgram { interface: interface.to_owned(), ingress, id, name });
                }
            }
        }
        Ok(programs)
    }
}

/// The program and the label of each eBPF filter.
fn filters(socket: &mut Socket, index: u32, ingress: bool) -> io::Result<Vec<(u32, String)>> {
    let is_kind = |message: Message<'_>, kind: &str| {
        field(message.payload, 4) == Some(index.to_ne_bytes())
            && message.attrs(TCMSG_LEN).get(libc::TCA_KIND).is_some_and(|attr| attr.string() == kind)
    };
    // The older `ingress` qdisc has no egress side, and would list its filters for both.
    let qdiscs = Request::new(libc::RTM_GETQDISC, &[0; TCMSG_LEN]);
    if !ingress && socket.dump(&qdiscs, |qdisc| is_kind(qdisc, "clsact").then_some(()))?.is_empty() {
        return Ok(Vec::new());
    }
    let mut header = [0; TCMSG_LEN];
    header[4..8].copy_from_slice(&index.to_ne_bytes());
    header[12..16].copy_from_slice(&if ingress { TC_H_INGRESS } else { TC_H_EGRESS }.to_ne_bytes());
    socket.dump(&Request::new(libc::RTM_GETTFILTER, &header), |filter| {
        let options =
            filter.attrs(TCMSG_LEN).get(libc::TCA_OPTIONS).filter(|_| is_kind(filter, "bpf"))?.nested();
        Some((
            options.get(TCA_BPF_ID)?.u32()?,
            options.get(TCA_BPF_NAME).map(Attr::string).unwrap_or_default(),
        ))
    })
}

/// The part of `union bpf_attr` for `BPF_PROG_QUERY`.
#[repr(C)]
#[derive(Default)]
struct Query {
    interface: u32,
    attach_type: u32,
    flags: [u32; 2],
    ids: u64,
    count: u32,
    /// The kernel writes the hook's revision in here, whatever size it is told.
    rest: [u32; 9],
}

/// The part for `BPF_OBJ_GET_INFO_BY_FD`.
#[repr(C)]
struct InfoRequest {
    fd: i32,
    length: u32,
    info: u64,
}

fn tcx_ids(interface: u32, ingress: bool) -> io::Result<Vec<u32>> {
    let mut ids = [0u32; MAX_TCX_PROGRAMS];
    let mut query = Query {
        interface,
        attach_type: if ingress { BPF_TCX_INGRESS } else { BPF_TCX_EGRESS },
        ids: ids.as_mut_ptr() as u64,
        count: ids.len() as u32,
        ..Query::default()
    };
    // SAFETY: `query` has this command's layout, and points to `count` numbers that outlive the call.
    match unsafe { bpf(BPF_PROG_QUERY, &mut query) } {
        Ok(_) => Ok(ids.into_iter().take(query.count as usize).collect()),
        // Kernels before 6.6 have no tcx, and the first that have it give ENOENT for an empty hook.
        Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOENT)) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

fn program_name(mut id: u32) -> io::Result<String> {
    // SAFETY: this command reads an ID and returns a new descriptor, which nothing else owns.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_GET_FD_BY_ID, &mut id)?) };
    let mut info = [0u8; INFO_NAME.end];
    let mut request =
        InfoRequest { fd: program.as_raw_fd(), length: info.len() as u32, info: info.as_mut_ptr() as u64 };
    // SAFETY: `request` has this command's layout, and points to `length` bytes that outlive the call.
    // They are zero, so they hold no pointer for the kernel to follow.
    unsafe { bpf(BPF_OBJ_GET_INFO_BY_FD, &mut request) }?;
    Ok(String::from_utf8_lossy(&info[INFO_NAME]).trim_end_matches('\0').to_owned())
}

/// # Safety
///
/// `attr` must have the layout that `command` expects, and the pointers in it must be valid.
unsafe fn bpf<T>(command: i32, attr: &mut T) -> io::Result<i32> {
    // SAFETY: the caller vouches for `attr`.
    match unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_mut(attr), size_of::<T>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
