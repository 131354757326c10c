//! The ICMP errors that `IP_RECVERR` keeps for a socket, including those that TCP takes as soft.

use std::mem::offset_of;
use std::ops::Range;

use libc::{cmsghdr, sock_extended_err, sockaddr_in, sockaddr_in6};
use tracer_evidence::net::IcmpError;

use super::socket::failed;
use crate::netlink::field;
use crate::prelude::*;
use crate::sys;

/// Room for the one control message that these sockets get.
const CONTROL_LEN: usize = 128;
/// rustix panics at any other number.
const ERRNOS: Range<i32> = 1..4096;

pub fn take(socket: BorrowedFd<'_>) -> Option<Outcome> {
    let mut control = [0u8; CONTROL_LEN];
    // SAFETY: zeros make a valid `msghdr`, with no buffers.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    header.msg_control = control.as_mut_ptr().cast();
    header.msg_controllen = CONTROL_LEN as _;
    // SAFETY: `header` points only to `control`, with its true length.
    if unsafe { libc::recvmsg(socket.as_raw_fd(), &mut header, libc::MSG_ERRQUEUE | libc::MSG_DONTWAIT) } < 0
    {
        return None;
    }
    parse(&control[size_of::<cmsghdr>()..])
}

/// Reads a `sock_extended_err`, and the address of the error's sender that follows it.
pub fn parse(error: &[u8]) -> Option<Outcome> {
    let errno = i32::from_ne_bytes(field(error, offset_of!(sock_extended_err, ee_errno))?);
    let [origin, kind, code] = field(error, offset_of!(sock_extended_err, ee_origin))?;
    let mtu = u32::from_ne_bytes(field(error, offset_of!(sock_extended_err, ee_info))?);
    let sender = error.get(size_of::<sock_extended_err>()..)?;
    let (family, offset) = match origin {
        libc::SO_EE_ORIGIN_ICMP => (sys::AF_INET, offset_of!(sockaddr_in, sin_addr)),
        libc::SO_EE_ORIGIN_ICMP6 => (sys::AF_INET6, offset_of!(sockaddr_in6, sin6_addr)),
        _ => return None,
    };
    let from = sys::address(family, sender.get(offset..)?).filter(|from| !from.is_unspecified());
    match IcmpError::decode(family == sys::AF_INET6, kind, code, mtu) {
        Some(error) => Some(Outcome::Icmp { from, error }),
        None => ERRNOS.contains(&errno).then(|| failed(Errno::from_raw_os_error(errno))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_is_no_errno_is_no_outcome() {
        const PARAMETER_PROBLEM: u8 = 12;
        let read = |errno: i32| {
            parse(
                &[&errno.to_ne_bytes()[..], &[libc::SO_EE_ORIGIN_ICMP, PARAMETER_PROBLEM], &[0; 26]].concat(),
            )
        };
        assert!(matches!(read(libc::EPROTO), Some(Outcome::Failed { errno: libc::EPROTO, .. })));
        assert!([i32::MIN, 0, 4096, i32::MAX].map(read).iter().all(Option::is_none));
    }
}
