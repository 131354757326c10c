//! The roles that use up ports and conntrack entries, or keep one alive.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use clap::Subcommand;

use super::{MESSAGE, connected_udp, idle, queue, resolve, symptom};

const REPLY_WAIT: Duration = Duration::from_millis(400);
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Subcommand)]
pub enum Load {
    /// Connect sockets to HOST:PORT[/udp], and keep them open
    Hold {
        target: String,
        #[arg(long)]
        count: u8,
    },
    /// Send datagrams to HOST:PORT from one socket, and print what comes of each
    Stream {
        target: String,
        #[arg(long, default_value_t = 0)]
        from_port: u16,
        #[arg(long, default_value_t = 600)]
        count: u16,
    },
    /// Keep the first packet in this netfilter queue until the second comes, and let all pass
    Gate { queue: u16 },
}

impl Load {
    pub fn run(self) -> io::Result<()> {
        match self {
            Self::Hold { target, count } => hold(&target, count),
            Self::Stream { target, from_port, count } => stream(first_of(&target)?.0, from_port, count),
            Self::Gate { queue } => queue::gate(queue),
        }
    }
}

fn first_of(target: &str) -> io::Result<(SocketAddr, bool)> {
    let (addresses, udp) = resolve(target)?;
    Ok((*addresses.first().ok_or(ErrorKind::NotFound)?, udp))
}

fn hold(target: &str, count: u8) -> io::Result<()> {
    let (address, udp) = first_of(target)?;
    let connect = |_| -> io::Result<OwnedFd> {
        Ok(if udp { connected_udp(address)?.into() } else { TcpStream::connect(address)?.into() })
    };
    let _held = (0..count).map(connect).collect::<io::Result<Vec<_>>>()?;
    idle()
}

fn stream(address: SocketAddr, from_port: u16, count: u16) -> io::Result<()> {
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, from_port))?;
    socket.connect(address)?;
    socket.set_read_timeout(Some(REPLY_WAIT))?;
    for _ in 0..count {
        let reply = socket.send(MESSAGE).and_then(|_| socket.recv(&mut [0; MESSAGE.len()]));
        println!("{}", reply.map_or_else(|error| symptom(&error), |_| "ok".to_owned()));
        thread::sleep(PAUSE);
    }
    Ok(())
}
