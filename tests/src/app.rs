//! `lab-app`, the client and server that run in pods. This package's programs become it when run under that name.

mod load;
mod queue;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::path::Path;
use std::time::Duration;
use std::{env, process, thread};

use clap::{Args, Parser};
use socket2::{Domain, Socket, Type};

pub const NAME: &str = "lab-app";
/// What it prints once its sockets are bound.
pub const READY: &str = "ready";

const MESSAGE: &[u8] = b"ping";
const BACKLOG: i32 = 128;
const STALLED_BACKLOG: i32 = 1;
const STALLED_BUFFER: usize = 4096;
const FILL_CONNECTIONS: usize = 4;
const FILL_DATAGRAMS: usize = 64;
const FILL_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Parser)]
enum Role {
    /// Echo on TCP and UDP
    Serve(Server),
    #[command(flatten)]
    Load(load::Load),
    /// Do nothing, as a client pod's main process
    Idle,
    /// Call HOST:PORT[/udp] and print what an application sees, as one of tracer's verdicts
    Call {
        target: String,
        /// Longer than a SYN's first retry, since an ICMP error fails only that one
        #[arg(long, default_value_t = 1400)]
        timeout_ms: u64,
        /// Make this many calls, and print a line for each
        #[arg(long, default_value_t = 1)]
        count: u16,
    },
    /// Talk on one TCP connection: a short message, a pause, then `--size` bytes. Print what an application sees
    Talk(Talk),
    /// Send enough to HOST:PORT[/udp] to fill a stalled server's queue
    Fill { target: String },
}

#[derive(Args)]
struct Server {
    #[arg(long)]
    port: u16,
    #[arg(long, default_value = "::")]
    bind: IpAddr,
    #[arg(long)]
    v6_only: bool,
    /// Never accept and never read
    #[arg(long)]
    stalled: bool,
}

#[derive(Args)]
struct Talk {
    target: String,
    #[arg(long)]
    size: usize,
    #[arg(long)]
    pause_ms: u64,
    #[arg(long)]
    timeout_ms: u64,
}

impl Talk {
    fn run(&self) -> io::Result<()> {
        let mut stream = TcpStream::connect(&self.target)?;
        stream.set_read_timeout(Some(Duration::from_millis(self.timeout_ms)))?;
        stream.set_write_timeout(Some(Duration::from_millis(self.timeout_ms)))?;
        let mut exchange = |size: usize| {
            stream.write_all(&vec![0; size])?;
            stream.read_exact(&mut vec![0; size])
        };
        exchange(MESSAGE.len())?;
        thread::sleep(Duration::from_millis(self.pause_ms));
        exchange(self.size)
    }
}

/// Runs the application and exits, if this process was started under its name.
pub fn run_if_named() {
    if env::args_os().next().is_none_or(|program| !Path::new(&program).ends_with(NAME)) {
        return;
    }
    if let Err(error) = run(Role::parse()) {
        eprintln!("{NAME}: {error}");
        process::exit(1);
    }
    process::exit(0);
}

fn run(role: Role) -> io::Result<()> {
    match role {
        Role::Serve(server) => server.run()?,
        Role::Load(load) => load.run()?,
        Role::Idle => idle(),
        Role::Call { target, timeout_ms, count } => {
            for _ in 0..count {
                println!("{}", call(&target, Duration::from_millis(timeout_ms)));
            }
        }
        Role::Talk(talk) => {
            println!("{}", talk.run().map_or_else(|error| symptom(&error), |()| "ok".to_owned()))
        }
        Role::Fill { target } => fill(&target)?,
    }
    Ok(())
}

fn idle() -> ! {
    println!("{READY}");
    loop {
        thread::park();
    }
}

impl Server {
    fn run(&self) -> io::Result<()> {
        let (tcp, udp) = (self.bound(Type::STREAM)?, self.bound(Type::DGRAM)?);
        if self.stalled {
            tcp.listen(STALLED_BACKLOG)?;
            udp.set_recv_buffer_size(STALLED_BUFFER)?;
        } else {
            tcp.listen(BACKLOG)?;
            thread::spawn(move || echo_tcp(&tcp.into()));
            thread::spawn(move || echo_udp(&udp.into()));
        }
        idle()
    }

    fn bound(&self, kind: Type) -> io::Result<Socket> {
        let address = SocketAddr::new(self.bind, self.port);
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(self.v6_only)?;
        }
        socket.bind(&address.into())?;
        Ok(socket)
    }
}

fn echo_tcp(listener: &TcpListener) {
    for stream in listener.incoming().flatten() {
        thread::spawn(move || io::copy(&mut &stream, &mut &stream));
    }
}

fn echo_udp(socket: &UdpSocket) {
    let mut buffer = [0; 2048];
    while let Ok((length, peer)) = socket.recv_from(&mut buffer) {
        // A rule may forbid one reply; the next client still deserves its own.
        let _ = socket.send_to(&buffer[..length], peer);
    }
}

/// The addresses of `HOST:PORT[/udp]`, and whether it is UDP.
fn resolve(target: &str) -> io::Result<(Vec<SocketAddr>, bool)> {
    let udp = target.strip_suffix("/udp");
    Ok((udp.unwrap_or(target).to_socket_addrs()?.collect(), udp.is_some()))
}

fn call(target: &str, timeout: Duration) -> String {
    let Ok((addresses, udp)) = resolve(target) else { return "dns-failure".to_owned() };
    let mut seen = "dns-failure".to_owned();
    for address in addresses {
        match if udp { call_udp(address, timeout) } else { call_tcp(address, timeout) } {
            Ok(()) => return "ok".to_owned(),
            Err(error) => seen = symptom(&error),
        }
    }
    seen
}

fn symptom(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::ConnectionRefused => "refused",
        ErrorKind::AddrNotAvailable => "unreachable",
        ErrorKind::TimedOut | ErrorKind::WouldBlock => "timeout",
        ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof => "reset",
        // IPv6 reports "administratively prohibited" as EACCES.
        ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::PermissionDenied => {
            "unreachable"
        }
        _ => return error.to_string(),
    }
    .to_owned()
}

fn call_tcp(address: SocketAddr, timeout: Duration) -> io::Result<()> {
    let mut stream = TcpStream::connect_timeout(&address, timeout)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(MESSAGE)?;
    stream.read_exact(&mut [0; MESSAGE.len()])
}

fn call_udp(address: SocketAddr, timeout: Duration) -> io::Result<()> {
    let socket = connected_udp(address)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.send(MESSAGE)?;
    socket.recv(&mut [0; MESSAGE.len()]).map(drop)
}

fn connected_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.connect(&address.into())?;
    Ok(socket.into())
}

fn fill(target: &str) -> io::Result<()> {
    let (addresses, udp) = resolve(target)?;
    let address = *addresses.first().ok_or(ErrorKind::NotFound)?;
    if udp {
        let socket = connected_udp(address)?;
        return (0..FILL_DATAGRAMS).try_for_each(|_| socket.send(MESSAGE).map(drop));
    }
    for _ in 0..FILL_CONNECTIONS {
        // A connection stays in the accept queue after it is closed. The last ones find no room.
        let _ = TcpStream::connect_timeout(&address, FILL_TIMEOUT);
    }
    Ok(())
}
