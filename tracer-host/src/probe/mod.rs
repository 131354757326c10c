//! Connections that the agent makes in a pod's place.

mod error_queue;
mod padded_syn;
mod raw_tcp;
mod size;
pub(crate) mod socket;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::net::{self, RecvFlags, Shutdown};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;
use tokio::time::timeout;
use tracer_evidence::net::{Flow, Protocol};
use tracer_evidence::probe::{Actor, Outcome, Probe};

pub use self::size::Overhearing;
use self::socket::{ClientSocket, Unconnected};
use crate::error::Context;
use crate::{Host, Result, actor};

/// The most sockets that one call opens.
pub const MAX_DIALS: usize = 128;
/// After our FIN the server gets this long to close, and this many bytes to greet us with.
const LINGER: Duration = Duration::from_secs(1);
const MAX_DISCARDED_BYTES: usize = 64 * 1024;

/// One attempt to connect. Its socket closes as soon as it has an outcome, or when this is dropped.
pub struct Dial {
    at: Timestamp,
    started: Instant,
    flow: Flow,
    ending: watch::Receiver<Option<Ending>>,
}

type Ending = (Outcome, Instant);

impl Host {
    /// Sends a SYN or an empty datagram, and returns at once. Needs a tokio runtime.
    pub fn dial(&self, actor: &Actor, protocol: Protocol, server: SocketAddr) -> Result<Dial> {
        self.on_behalf(actor, || Dial::start(protocol, server))
    }

    /// Makes `count` attempts, but at most [`MAX_DIALS`], each from a port of its own.
    pub fn dial_many(
        &self,
        actor: &Actor,
        protocol: Protocol,
        server: SocketAddr,
        count: usize,
    ) -> Result<Vec<Dial>> {
        self.on_behalf(actor, || (0..count.min(MAX_DIALS)).map(|_| Dial::start(protocol, server)).collect())
    }

    pub(crate) fn on_behalf<T: Send>(
        &self,
        actor: &Actor,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let runtime = tokio::runtime::Handle::current();
        self.enter(actor.netns, || {
            let _runtime = runtime.enter();
            actor::assume_user(actor)?;
            work()
        })?
    }
}

impl Dial {
    /// The state now.
    pub fn probe(&self) -> Probe {
        let (outcome, until) =
            self.ending.borrow().clone().unwrap_or_else(|| (Outcome::Pending, Instant::now()));
        Probe { at: self.at, flow: self.flow, outcome, micros: (until - self.started).as_micros() as u64 }
    }

    /// Waits for an outcome, and gives `Pending` if none comes in time. It may be called again.
    pub async fn settle(&self, limit: Duration) -> Probe {
        let _ = timeout(limit, self.ending.clone().wait_for(Option::is_some)).await;
        self.probe()
    }

    fn start(protocol: Protocol, server: SocketAddr) -> Result<Self> {
        let (at, started) = (Timestamp::now(), Instant::now());
        let (report, ending) = watch::channel(None);
        let socket = match ClientSocket::connect(protocol, server)? {
            Ok(socket) => socket,
            Err(Unconnected { flow, outcome }) => {
                report.send_replace(Some((outcome, Instant::now())));
                return Ok(Self { at, started, flow, ending });
            }
        };
        let unsent = (protocol == Protocol::Udp).then(|| socket.send(&[]).err()).flatten();
        // Across veths the answer is often in before the call returns.
        report.send_replace(unsent.or_else(|| socket.outcome()).map(|outcome| (outcome, Instant::now())));

        let flow = socket.flow;
        // SAFETY: a `ClientSocket` owns one descriptor all its life.
        let socket =
            unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE | Interest::WRITABLE) };
        tokio::spawn(follow(socket.context("watch a probe's socket")?, report));
        Ok(Self { at, started, flow, ending })
    }
}

async fn follow(socket: AsyncFd<ClientSocket>, report: watch::Sender<Option<Ending>>) {
    if report.borrow().is_none() {
        tokio::select! {
            outcome = outcome(&socket) => drop(report.send_replace(Some((outcome, Instant::now())))),
            () = report.closed() => {}
        }
    }
    if socket.get_ref().flow.protocol == Protocol::Tcp && net::getpeername(&socket).is_ok() {
        let _ = timeout(LINGER, close_gently(&socket)).await;
    }
}

async fn outcome(socket: &AsyncFd<ClientSocket>) -> Outcome {
    while let Ok(mut ready) = socket.ready(Interest::READABLE | Interest::WRITABLE | Interest::ERROR).await {
        let closed = ready.ready().is_read_closed() || ready.ready().is_write_closed();
        match socket.get_ref().outcome() {
            Some(outcome) => return outcome,
            // Readiness of this kind never clears, so waiting again would spin.
            None if closed => break,
            None => ready.clear_ready(),
        }
    }
    Outcome::Pending
}

/// Closing with unread data, or before a greeting arrives, would send a reset, which servers log.
async fn close_gently(socket: &AsyncFd<ClientSocket>) -> std::io::Result<()> {
    net::shutdown(socket, Shutdown::Write)?;
    let mut buffer = [0; 2048];
    let mut discarded = 0;
    while discarded < MAX_DISCARDED_BYTES {
        let read = |socket: &ClientSocket| Ok(net::recv(socket, &mut buffer[..], RecvFlags::empty())?.0);
        match socket.async_io(Interest::READABLE, read).await? {
            0 => break,
            length => discarded += length,
        }
    }
    Ok(())
}
