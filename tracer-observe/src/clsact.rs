//! The few questions about the clsact qdisc that aya cannot ask. Kernels before 6.6 need them.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::FromRawFd;

/// The parent of both `clsact` and `ingress`, of which a device can have only one.
const INGRESS_PARENT: u32 = 0xffff_fff1;
const FILTER_PARENTS: [u32; 2] = [0xffff_fff2, 0xffff_fff3];
const MESSAGE_HEADER: usize = 16;
const TC_HEADER: usize = 20;
/// The largest batch that the kernel sends.
const BUFFER_BYTES: usize = 32 * 1024;
const TCA_KIND: u16 = 1;

#[derive(PartialEq, Eq)]
pub enum Qdisc {
    Missing,
    Clsact,
    Ingress,
}

pub fn qdisc(ifindex: u32) -> io::Result<Qdisc> {
    let qdiscs = request(libc::RTM_GETQDISC, libc::NLM_F_DUMP, ifindex, 0)?;
    let is_ours = |body: &&Vec<u8>| word(body, 4) == Some(ifindex) && word(body, 12) == Some(INGRESS_PARENT);
    Ok(match qdiscs.iter().find(is_ours) {
        None => Qdisc::Missing,
        Some(body) if kind(body) == Some(b"clsact\0") => Qdisc::Clsact,
        Some(_) => Qdisc::Ingress,
    })
}

/// Deletes a clsact qdisc that we added, unless someone else has come to use it.
pub fn delete_if_unused(ifindex: u32) -> io::Result<()> {
    if qdisc(ifindex)? != Qdisc::Clsact {
        return Ok(());
    }
    for parent in FILTER_PARENTS {
        if !request(libc::RTM_GETTFILTER, libc::NLM_F_DUMP, ifindex, parent)?.is_empty() {
            return Ok(());
        }
    }
    request(libc::RTM_DELQDISC, libc::NLM_F_ACK, ifindex, INGRESS_PARENT).map(drop)
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn half_word(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The kernel puts the kind first among a qdisc's attributes.
fn kind(body: &[u8]) -> Option<&[u8]> {
    let attribute = body.get(TC_HEADER..)?;
    attribute.get(4..half_word(attribute, 0)?.into()).filter(|_| half_word(attribute, 2) == Some(TCA_KIND))
}

/// Sends one `tcmsg`, and gives the bodies of the replies.
fn request(kind: u16, flags: i32, ifindex: u32, parent: u32) -> io::Result<Vec<Vec<u8>>> {
    // SAFETY: it takes no pointers.
    let fd =
        unsafe { libc::socket(libc::AF_NETLINK, libc::SOCK_RAW | libc::SOCK_CLOEXEC, libc::NETLINK_ROUTE) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let mut socket = unsafe { File::from_raw_fd(fd) };
    let mut message = ((MESSAGE_HEADER + TC_HEADER) as u32).to_ne_bytes().to_vec();
    message.extend([kind, (libc::NLM_F_REQUEST | flags) as u16].into_iter().flat_map(u16::to_ne_bytes));
    // The sequence number and port, then the family, interface, handle, parent and info.
    message.extend([1, 0, 0, ifindex, 0, parent, 0].into_iter().flat_map(u32::to_ne_bytes));
    socket.write_all(&message)?;

    let (mut bodies, mut buffer) = (Vec::new(), vec![0; BUFFER_BYTES]);
    loop {
        let received = socket.read(&mut buffer)?;
        let mut rest = &buffer[..received];
        while let Some(length) = word(rest, 0) {
            let body = rest.get(MESSAGE_HEADER..length as usize).ok_or(io::ErrorKind::InvalidData)?;
            if let Some(libc::NLMSG_DONE | libc::NLMSG_ERROR) = half_word(rest, 4).map(i32::from) {
                return match word(body, 0).unwrap_or(0).cast_signed() {
                    0.. => Ok(bodies),
                    errno => Err(io::Error::from_raw_os_error(-errno)),
                };
            }
            bodies.push(body.to_vec());
            rest = rest.get((length as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}
