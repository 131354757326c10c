//! The traffic. One thread plays both ends, so no wait for the scheduler hides what a packet costs.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Result, bail};

use super::flood::{self, Flood};
use super::rig::{CLIENT, FORBIDDEN, Rig, SERVER, SERVICE};

const ANY: Ipv4Addr = Ipv4Addr::UNSPECIFIED;
const MESSAGE_BYTES: usize = 64;
/// It fits in the buffers of a new connection, and fills the largest packet that a veth takes.
const BULK_BYTES: usize = 60_000;
/// `bench.test A`.
const QUERY: &[u8] = b"\0\0\x01\0\0\x01\0\0\0\0\0\0\x05bench\x04test\0\0\x01\0\x01";
pub const COREFILE: &str = ". {\n hosts /dev/null {\n 192.0.2.1 bench.test\n }\n}\n";
pub const NGINX_CONF: &str =
    "daemon off; master_process off; pid /run/lab/nginx.pid; error_log stderr notice; events {}
    http { access_log off; keepalive_requests 1000; server { listen 80; return 200 'a small page'; } }";
const LOST: Duration = Duration::from_secs(2);

/// Does a little of a load, and says how many of its operations that was. Call it in the client's namespace.
pub type Step = Box<dyn FnMut() -> io::Result<u64> + Send>;

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    Bulk,
    Requests,
    Datagrams,
    Connections,
    Dns,
    Http,
    OneFlowStorm,
    ManyFlowStorm,
    SynStorm,
}

impl Load {
    /// Its title, its operation, and the share of the rate without an agent that it is to keep.
    pub fn terms(self) -> (&'static str, &'static str, Option<f64>) {
        match self {
            Self::Bulk => ("A bulk transfer", "write", Some(0.99)),
            Self::Requests => ("Small requests on an open connection", "request", Some(0.985)),
            Self::Datagrams => ("Small UDP packets", "packet", Some(0.98)),
            Self::Connections => ("A new connection for each request", "connection", Some(0.95)),
            Self::Dns => ("DNS queries to CoreDNS", "lookup", Some(0.95)),
            Self::Http => ("nginx under wrk", "request", None),
            Self::OneFlowStorm => ("UDP drop storm on one flow", "drop", Some(0.9)),
            Self::ManyFlowStorm => ("UDP drop storm on 100,000 flows", "drop", Some(0.9)),
            Self::SynStorm => ("SYN drop storm on 100,000 flows", "drop", Some(0.9)),
        }
    }

    /// Whether its goal is also to cost less than tcpdump.
    pub fn races_tcpdump(self) -> bool {
        matches!(self, Self::Connections | Self::OneFlowStorm | Self::ManyFlowStorm | Self::SynStorm)
    }

    /// Traffic on loopback, which only the tracepoints of an old kernel see. CoreDNS's speed wanders on its own, so
    /// lookups are held against lookups.
    pub fn yardstick(self, rig: &Rig) -> Result<Step> {
        if self == Self::Dns { lookups(rig, SERVER, Ipv4Addr::LOCALHOST) } else { echoes(rig) }
    }

    pub fn prepare(self, rig: &Rig) -> Result<Step> {
        let flood = |make: fn() -> io::Result<Flood>| -> Result<Step> {
            let mut flood = rig.within(CLIENT, || Ok(make()?))?;
            Ok(Box::new(move || flood.send()))
        };
        match self {
            Self::Bulk => bulk(rig),
            Self::Http => bail!("wrk makes that load"),
            Self::Requests => requests(rig),
            Self::Datagrams => datagrams(rig),
            Self::Connections => connections(rig),
            Self::Dns => lookups(rig, CLIENT, SERVICE),
            Self::OneFlowStorm => {
                flood(|| Flood::datagrams(ANY, &[SocketAddrV4::new(FORBIDDEN[0], flood::PORTS.start)]))
            }
            Self::ManyFlowStorm => flood(|| Flood::datagrams(ANY, &flood::spread_over(&FORBIDDEN))),
            Self::SynStorm => flood(|| Flood::syns(&flood::spread_over(&FORBIDDEN))),
        }
    }
}

fn listen(rig: &Rig, port: u16) -> Result<(TcpListener, SocketAddrV4)> {
    Ok((rig.within(SERVER, || Ok(TcpListener::bind((ANY, port))?))?, SocketAddrV4::new(SERVICE, port)))
}

fn exchange(mut client: &TcpStream, mut server: &TcpStream) -> io::Result<u64> {
    let mut message = [0; MESSAGE_BYTES];
    client.write_all(&message)?;
    server.read_exact(&mut message)?;
    server.write_all(&message)?;
    client.read_exact(&mut message).map(|()| 1)
}

fn requests(rig: &Rig) -> Result<Step> {
    let (listener, address) = listen(rig, 7001)?;
    let client = rig.within(CLIENT, || Ok(TcpStream::connect(address)?))?;
    let (server, _) = listener.accept()?;
    Ok(Box::new(move || exchange(&client, &server)))
}

fn bulk(rig: &Rig) -> Result<Step> {
    let (listener, address) = listen(rig, 7004)?;
    let mut client = rig.within(CLIENT, || Ok(TcpStream::connect(address)?))?;
    let ((mut server, _), mut bytes) = (listener.accept()?, vec![0; BULK_BYTES]);
    // Otherwise the last segment waits for an acknowledgement that the server puts off.
    client.set_nodelay(true)?;
    Ok(Box::new(move || client.write_all(&bytes).and_then(|()| server.read_exact(&mut bytes)).map(|()| 1)))
}

fn connections(rig: &Rig) -> Result<Step> {
    let (listener, address) = listen(rig, 7002)?;
    Ok(Box::new(move || {
        let client = TcpStream::connect(address)?;
        let (server, _) = listener.accept()?;
        exchange(&client, &server)
    }))
}

fn datagrams(rig: &Rig) -> Result<Step> {
    let address = SocketAddrV4::new(SERVICE, 7003);
    let socket = rig.within(SERVER, || Ok(UdpSocket::bind((ANY, address.port()))?))?;
    socket.set_read_timeout(Some(LOST))?;
    let mut server = Flood::on(socket.into());
    let mut client = rig.within(CLIENT, || Ok(Flood::datagrams(ANY, &[address])?))?;
    Ok(Box::new(move || {
        let sent = client.send()?;
        server.receive(sent).map(|()| sent)
    }))
}

fn echoes(rig: &Rig) -> Result<Step> {
    let socket = rig.within(CLIENT, || Ok(UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?))?;
    socket.connect(socket.local_addr()?)?;
    Ok(Box::new(move || socket.send(&[0]).and_then(|_| socket.recv(&mut [0])).map(|_| 1)))
}

fn lookups(rig: &Rig, pod: &str, server: Ipv4Addr) -> Result<Step> {
    let socket = rig.within(pod, || Ok(UdpSocket::bind((ANY, 0))?))?;
    socket.connect((server, 53))?;
    socket.set_read_timeout(Some(LOST))?;
    let (mut query, mut id) = (QUERY.to_vec(), 0_u16);
    Ok(Box::new(move || {
        id = id.wrapping_add(1);
        query[..2].copy_from_slice(&id.to_be_bytes());
        socket.send(&query).and_then(|_| socket.recv(&mut [0; 512])).map(|_| 1)
    }))
}
