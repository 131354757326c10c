//! Connections that the agent begins in a pod's place.
//!
//! A TCP probe is half-open: its socket is a real one, so it meets the rules that the application's would, but it
//! answers the SYN-ACK with a reset. No server accepts it.

mod error_queue;
mod padded_syn;
mod raw_tcp;
mod reactor;
mod size;
pub(crate) mod socket;

use std::time::Instant;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;
use tracer_evidence::net::Protocol;
use tracer_evidence::probe::Probe;

use crate::prelude::*;

pub(crate) use self::reactor::Reactor;
pub use self::size::MssCapture;
use self::socket::{ClientSocket, Unconnected};
use crate::{Context, Host, Result, actor};

/// The most sockets that one call opens.
pub const MAX_DIALS: usize = 128;

/// One attempt to connect. Its socket closes as soon as it has an outcome, or when this is dropped.
pub struct Dial {
    at: Timestamp,
    started: Instant,
    flow: Flow,
    ending: watch::Receiver<Option<Ending>>,
    _reactor: Arc<Reactor>,
}

type Ending = (Outcome, Instant);

impl Host {
    /// Sends a SYN or an empty datagram `count` times, but at most [`MAX_DIALS`], each from a port of its own.
    ///
    /// It returns at once, and needs a tokio runtime.
    pub fn dial_many(
        &self,
        actor: &ProbeIdentity,
        protocol: Protocol,
        server: SocketAddr,
        count: usize,
    ) -> Result<Vec<Dial>> {
        let dial = |_| Dial::start(&self.reactor, protocol, server, actor.mark);
        self.run_as(actor, || (0..count.min(MAX_DIALS)).map(dial).collect())
    }

    pub(crate) fn run_as<T: Send>(
        &self,
        actor: &ProbeIdentity,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let runtime = tokio::runtime::Handle::current();
        self.enter_alone(actor.netns, || {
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

    fn start(
        reactor: &Arc<Reactor>,
        protocol: Protocol,
        server: SocketAddr,
        mark: Option<u32>,
    ) -> Result<Self> {
        let (at, started) = (Timestamp::now(), Instant::now());
        let (report, ending) = watch::channel(None);
        let dial = |flow| Self { at, started, flow, ending, _reactor: Arc::clone(reactor) };
        let socket = match ClientSocket::half_open(protocol, server, mark)? {
            Ok(socket) => socket,
            Err(Unconnected { flow, outcome }) => {
                report.send_replace(Some((outcome, Instant::now())));
                return Ok(dial(flow));
            }
        };
        let unsent = (protocol == Protocol::Udp).then(|| socket.send(&[]).err()).flatten();
        // Across veths the answer is often in before the call returns.
        let flow = socket.flow;
        if let Some(outcome) = unsent.or_else(|| socket.outcome()) {
            report.send_replace(Some((outcome, Instant::now())));
            return Ok(dial(flow));
        }

        let _entered = reactor.handle.enter();
        // SAFETY: a `ClientSocket` owns one descriptor all its life.
        let socket =
            unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE | Interest::WRITABLE) };
        tokio::spawn(follow(socket.context("watch a probe's socket")?, report));
        Ok(dial(flow))
    }
}

async fn follow(socket: AsyncFd<ClientSocket>, report: watch::Sender<Option<Ending>>) {
    let ending = tokio::select! {
        outcome = outcome(&socket) => (outcome, Instant::now()),
        () = report.closed() => return,
    };
    drop(socket);
    report.send_replace(Some(ending));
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
