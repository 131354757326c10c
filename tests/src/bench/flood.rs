//! Sends and receives small packets as fast as one core can, many in each system call.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, panic, thread};

use anyhow::Result;
use socket2::{Domain, Protocol, Socket, Type};

/// With two addresses, that makes 100,000 flows.
pub const PORTS: Range<u16> = 10_000..60_000;
const BATCH: usize = 32;
/// No flood outlasts this, whatever goes on beside it.
const LONGEST: Duration = Duration::from_secs(30);

/// As long as a TCP header.
type Payload = [u8; 20];
const SEQUENCE: Range<usize> = 4..8;
const FLAGS: usize = 13;
const SYN: u8 = 2;

struct Message {
    address: libc::sockaddr_in,
    payload: Payload,
    vector: libc::iovec,
}

pub struct Flood {
    socket: Socket,
    headers: Vec<libc::mmsghdr>,
    /// What the headers point to.
    messages: Vec<Message>,
    next: usize,
    rounds: u32,
}

// SAFETY: its pointers lead only into memory that it owns.
unsafe impl Send for Flood {}

/// Each of [`PORTS`] on each address.
pub fn spread_over(addresses: &[Ipv4Addr]) -> Vec<SocketAddrV4> {
    PORTS.flat_map(|port| addresses.iter().map(move |&address| SocketAddrV4::new(address, port))).collect()
}

impl Flood {
    /// Datagrams to each target in turn, from the calling thread's namespace. `source` may be another's address.
    pub fn datagrams(source: Ipv4Addr, targets: &[SocketAddrV4]) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        socket.set_ip_transparent_v4(true)?;
        socket.bind(&SocketAddrV4::new(source, 0).into())?;
        if let [only] = targets {
            // That spares each datagram a look at the routes.
            socket.connect(&(*only).into())?;
            return Ok(Self::on(socket));
        }
        Ok(Self::new(socket, targets.iter().map(|&target| (Some(target), Payload::default()))))
    }

    /// SYNs with no checksum, for targets that they never reach. Each round of them has one port and one sequence number.
    pub fn syns(targets: &[SocketAddrV4]) -> io::Result<Self> {
        let syn = |&target: &SocketAddrV4| {
            let [high, low] = target.port().to_be_bytes();
            (Some(target), [0xa0, 0, high, low, 0, 0, 0, 1, 0, 0, 0, 0, 0x50, SYN, 0xff, 0xff, 0, 0, 0, 0])
        };
        Ok(Self::new(Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::TCP))?, targets.iter().map(syn)))
    }

    /// For a socket that is connected, or only receives.
    pub fn on(socket: Socket) -> Self {
        Self::new(socket, [(None, Payload::default()); BATCH].into_iter())
    }

    fn new(socket: Socket, packets: impl Iterator<Item = (Option<SocketAddrV4>, Payload)>) -> Self {
        let message = |(target, payload): (Option<SocketAddrV4>, Payload)| {
            // SAFETY: both are made of integers and pointers.
            let (mut address, vector): (libc::sockaddr_in, _) = unsafe { std::mem::zeroed() };
            if let Some(target) = target {
                address.sin_family = libc::AF_INET as _;
                (address.sin_addr.s_addr, address.sin_port) =
                    (target.ip().to_bits().to_be(), target.port().to_be());
            }
            Message { address, payload, vector }
        };
        let header = |message: &mut Message| {
            message.vector =
                libc::iovec { iov_base: message.payload.as_mut_ptr().cast(), iov_len: size_of::<Payload>() };
            // SAFETY: it is made of integers and pointers.
            let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (&raw mut message.vector, 1);
            if message.address.sin_family != 0 {
                header.msg_hdr.msg_name = (&raw mut message.address).cast();
                header.msg_hdr.msg_namelen = size_of::<libc::sockaddr_in>() as _;
            }
            header
        };
        let mut messages: Vec<_> = packets.map(message).collect();
        Self { socket, headers: messages.iter_mut().map(header).collect(), messages, next: 0, rounds: 0 }
    }

    /// Sends the next batch, and says how many packets it held.
    pub fn send(&mut self) -> io::Result<u64> {
        let rest = &mut self.headers[self.next..];
        let count = rest.len().min(BATCH);
        // SAFETY: there are that many headers, and each points into its message.
        let sent = unsafe { libc::sendmmsg(self.socket.as_raw_fd(), rest.as_mut_ptr(), count as _, 0) };
        let sent = usize::try_from(sent).map_err(|_| io::Error::last_os_error())?;
        self.next = (self.next + sent) % self.headers.len();
        if self.next == 0 && self.messages[0].payload[FLAGS] == SYN {
            // Otherwise the next round would be retries.
            self.rounds += 1;
            let sequence = self.rounds.to_le_bytes();
            self.messages.iter_mut().for_each(|it| it.payload[SEQUENCE].copy_from_slice(&sequence));
        }
        Ok(sent as u64)
    }

    /// Fails unless that many packets, a batch at most, arrive within the socket's timeout.
    pub fn receive(&mut self, count: u64) -> io::Result<()> {
        let (headers, wanted) = (self.headers.as_mut_ptr(), self.headers.len().min(count as usize));
        // SAFETY: there are that many headers, and each points into its message.
        let got =
            unsafe { libc::recvmmsg(self.socket.as_raw_fd(), headers, wanted as _, 0, std::ptr::null_mut()) };
        if u64::try_from(got) == Ok(count) { Ok(()) } else { Err(io::Error::other("a datagram was lost")) }
    }
}

/// Repeats `step` on another thread while `work` runs, and adds up what it gives.
pub fn during<T>(
    mut step: impl FnMut() -> io::Result<u64> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<(u64, T)> {
    let (is_done, start) = (AtomicBool::new(false), Instant::now());
    let repeat = || -> io::Result<u64> {
        let mut total = 0;
        while !is_done.load(Ordering::Relaxed) && start.elapsed() < LONGEST {
            total += step()?;
        }
        Ok(total)
    };
    thread::scope(|scope| {
        let (load, result) = (scope.spawn(repeat), work());
        is_done.store(true, Ordering::Relaxed);
        Ok((load.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?, result?))
    })
}
