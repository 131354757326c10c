//! The socket calls of a kernel that answers netlink's requests from one datagram.
//!
//! In place of a sequence number, each message there has the type of the request that it answers.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::LazyLock;

use rustix::io::{Errno, Result};
pub use rustix::net::*;

use crate::netlink::field;

// A `nlmsghdr`, and its fields.
const HEADER_LEN: usize = 16;
const KIND: usize = 4;
const SEQUENCE: usize = 8;

/// It has no peer, so nothing that a reader sends by other calls goes anywhere.
pub static SOCKET: LazyLock<UnixDatagram> = LazyLock::new(|| UnixDatagram::unbound().unwrap());

thread_local! {
    pub static REPLIES: RefCell<Vec<u8>> = RefCell::default();
    /// The datagrams still to be received, the next one last.
    pub static WAITING: RefCell<Vec<Vec<u8>>> = RefCell::default();
}

pub fn socket_with(
    _: AddressFamily,
    _: SocketType,
    _: SocketFlags,
    _: Option<Protocol>,
) -> io::Result<OwnedFd> {
    SOCKET.as_fd().try_clone_to_owned()
}

pub fn bind<A>(_: impl AsFd, _: &A) -> Result<()> {
    Ok(())
}

pub fn enable(_: impl AsFd, _: i32, _: i32) -> io::Result<()> {
    Ok(())
}

pub fn send(_: impl AsFd, request: &[u8], _: SendFlags) -> Result<usize> {
    let kind = u32::from(u16::from_ne_bytes(field(request, KIND).unwrap()));
    let sequence = u32::from_ne_bytes(field(request, SEQUENCE).unwrap());
    let (mut replies, mut start) = (REPLIES.with_borrow(Vec::clone), 0);
    while let (Some(length), Some(answers)) = (field(&replies, start), field(&replies, start + SEQUENCE)) {
        let number = if u32::from_ne_bytes(answers) == kind { sequence } else { !sequence };
        replies[start + SEQUENCE..][..4].copy_from_slice(&number.to_ne_bytes());
        start += (u32::from_ne_bytes(length) as usize).max(HEADER_LEN).next_multiple_of(4);
    }
    let mut done = vec![0; HEADER_LEN];
    done[..4].copy_from_slice(&(HEADER_LEN as u32).to_ne_bytes());
    done[KIND..][..2].copy_from_slice(&(libc::NLMSG_DONE as u16).to_ne_bytes());
    done[SEQUENCE..][..4].copy_from_slice(&sequence.to_ne_bytes());
    WAITING.set(vec![done, replies]);
    Ok(request.len())
}

pub fn recv(_: impl AsFd, buffer: &mut [u8], _: RecvFlags) -> Result<(usize, usize)> {
    let datagram = WAITING.with_borrow_mut(Vec::pop).ok_or(Errno::AGAIN)?;
    let fitting = datagram.len().min(buffer.len());
    buffer[..fitting].copy_from_slice(&datagram[..fitting]);
    Ok((fitting, datagram.len()))
}
