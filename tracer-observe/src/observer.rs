use std::collections::HashSet;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::{self, Receiver};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tracer_evidence::host::Topology;
use tracer_evidence::net::{Flow, Protocol, canonical};
use tracer_evidence::packet::{Attempt, Failure, Origin, Sighting, Source, Trace, Watch};

use crate::attach::{self, Attachments};
use crate::layout::{Kernel, Mask};
use crate::misses::Misses;
use crate::programs::Hooks;
use crate::recent::{Proof, Reported};
use crate::state::State;
use crate::symbols::Symbols;
use crate::{
    DEFAULT_POD_CAPACITY, DnsCapture, EdgeReading, Error, ListenerChange, MeterReading, Unreported, lockdown,
    programs, readiness,
};

const QUEUED_FAILURES: usize = 4096;
const GATHER: Duration = Duration::from_millis(40);
const TICK: Duration = Duration::from_millis(250);
/// While the kernel counts no repeats.
const IDLE_TICK: Duration = Duration::from_secs(1);

/// The kernel programs of one node. Call it only from threads in the node's network namespace.
pub struct Observer {
    state: Arc<Mutex<State>>,
    /// `None` once stopped. It has a lock of its own because attaching is slow.
    attachments: Mutex<Option<Attachments>>,
    reader: JoinHandle<()>,
    hooks: Hooks,
    misses: Misses,
}

/// Keeps its flows watched until it is dropped.
#[must_use = "the watch ends when its guard is dropped"]
pub struct WatchGuard {
    state: Arc<Mutex<State>>,
    watches: Vec<Watch>,
}

impl Observer {
    /// Loads the programs, which see nothing until [`set_topology`](Self::set_topology).
    /// It blocks, and must be called within a tokio runtime.
    pub fn start(hooks: Hooks) -> Result<(Self, Receiver<Reported>), Error> {
        Self::start_with(hooks, Mask::default(), DEFAULT_POD_CAPACITY)
    }

    /// The same with room for this many pods, and as if the kernel lacked some features.
    pub fn start_with(hooks: Hooks, mask: Mask, pods: u32) -> Result<(Self, Receiver<Reported>), Error> {
        if lockdown::forbids_reading() {
            return Err(Error::Lockdown);
        }
        let hooks = if !mask.tcx && attach::has_tcx() { hooks } else { Hooks::Tracepoints };
        let symbols = Symbols::read();
        let kernel = Kernel::read()?.with_symbols(&symbols).masked(mask);
        let (mut ebpf, sources) = programs::load(hooks, &kernel.layout, pods)?;
        #[cfg(feature = "debug-log")]
        programs::forward_log(&mut ebpf)?;
        let (sender, receiver) = mpsc::channel(QUEUED_FAILURES);
        let state = State::new(&mut ebpf, kernel, symbols, sources, sender)?;
        let [failures, watched] = state.readiness()?;
        let state = Arc::new(Mutex::new(state));
        let reader = tokio::spawn(read(state.clone(), failures, watched));
        let misses = Misses::of(&ebpf);
        let attachments = Mutex::new(Some(Attachments::new(ebpf, hooks)));
        Ok((Self { state, attachments, reader, hooks, misses }, receiver))
    }

    /// Makes the programs see these namespaces and no others, and attaches to their interfaces.
    pub fn set_topology(&self, topology: &Topology) {
        let mut attachments = self.attachments.lock();
        let Some(attachments) = attachments.as_mut() else { return };
        let links = {
            let mut state = self.state.lock();
            // What is waiting must be named as things were.
            state.drain();
            state.drain_edges();
            state.read_losses();
            state.decoder.slots.update(topology)
        };
        let left_alone = attachments.update(&links);
        self.state.lock().left_alone = left_alone;
    }

    /// Records each handshake packet, datagram, ICMP error and drop of these flows, for [`trace`](Self::trace).
    pub fn watch(&self, watches: &[Watch]) -> Result<WatchGuard, Error> {
        let canonical = |watch: &Watch| Watch {
            client: watch.client.map(|client| client.to_canonical()),
            server: canonical(watch.server),
            ..*watch
        };
        let watches: Vec<_> = watches.iter().map(canonical).collect();
        let mut state = self.state.lock();
        state.find_conntrack();
        state.watches.hold(&watches)?;
        Ok(WatchGuard { state: self.state.clone(), watches })
    }

    /// All that this node knows of a flow, given in its form before or after NAT.
    /// It is `complete` only while the watch's guard lives.
    pub fn trace(&self, flow: Flow) -> Trace {
        let (client, server) = (canonical(flow.client), canonical(flow.server));
        self.state.lock().trace(Flow { client, server, ..flow })
    }

    /// The other servers that this flow's client end has just sent to, newest first.
    pub fn siblings(&self, flow: Flow) -> Vec<SocketAddr> {
        let (client, server) = (canonical(flow.client), canonical(flow.server));
        self.state.lock().siblings(Flow { client, server, ..flow })
    }

    /// The newest attempt on each of these flows, given before or after NAT, whether it has failed or not.
    pub fn recorded(&self, flows: &[Flow]) -> Vec<Option<Failure>> {
        self.state.lock().recorded(flows)
    }

    /// The drop of each flow with that sequence number, if it had one; `None` for a flow that may have come within `span` and been forgotten.
    pub fn drops(&self, flows: &[(Flow, u32)], span: Duration) -> Vec<Option<Option<Sighting>>> {
        self.state.lock().drops(flows, span)
    }

    /// Lets [`trace`](Self::trace) find this failure for a while yet, however many like ones follow.
    pub fn recall(&self, proof: &Proof) {
        self.state.lock().recall(proof);
    }

    /// Recent attempts on this server as it was first seen here, newest first.
    pub fn attempts(&self, protocol: Protocol, server: SocketAddr, since: Timestamp) -> Vec<Attempt> {
        self.state.lock().attempts(protocol, canonical(server), since)
    }

    /// Those that began there, newest first.
    pub fn attempts_from(&self, origin: &Origin, since: Timestamp) -> Vec<Attempt> {
        self.state.lock().attempts_from(origin, since)
    }

    /// When a connection to this server, as it is after NAT, was last refused. The node's own do not count,
    /// since the kubelet's probes go on until a pod is gone.
    pub fn last_refusal(&self, server: SocketAddr) -> Option<Timestamp> {
        self.state.lock().last_refusal(canonical(server))
    }

    /// How far back every handshake that came in by an uplink is still on record.
    pub fn memory(&self) -> Duration {
        self.state.lock().memory()
    }

    /// Whether newer handshakes of that origin may have pushed out one of that time. Not if it is not watched.
    pub fn may_have_forgotten(&self, origin: &Origin, at: Timestamp) -> bool {
        self.state.lock().may_have_forgotten(origin, at)
    }

    /// Starts copying DNS packets. The descriptor becomes readable when some are waiting. Needs a tokio runtime.
    pub fn capture_dns(&self) -> Result<AsyncFd<OwnedFd>, Error> {
        self.state.lock().dns.open(self.hooks)
    }

    /// The DNS packets since the last call.
    pub fn dns_packets(&self) -> Vec<DnsCapture> {
        let state = &mut *self.state.lock();
        state.dns.read(&state.decoder)
    }

    /// Becomes readable when [`listener_changes`](Self::listener_changes) has some. Needs a tokio runtime.
    pub fn listener_readiness(&self) -> Result<AsyncFd<OwnedFd>, Error> {
        readiness::of(&self.state.lock().servers.ring)
    }

    /// The TCP listeners that have opened or closed since the last call.
    pub fn listener_changes(&self) -> Vec<ListenerChange> {
        let state = &mut *self.state.lock();
        state.servers.listener_changes(&state.decoder.clock)
    }

    /// The TCP handshakes that have ended since the last call.
    pub fn read_edges(&self) -> EdgeReading {
        let mut state = self.state.lock();
        state.drain_edges();
        std::mem::take(&mut state.edges.waiting)
    }

    pub fn read_meter(&self) -> MeterReading {
        let state = &mut *self.state.lock();
        state.meter.take(&state.decoder)
    }

    pub fn sees_translations(&self) -> bool {
        self.state.lock().decoder.translations.refresh()
    }

    /// Whether a question watches this flow's own client, whose agent is then known to run.
    pub fn watches_client_of(&self, flow: Flow) -> bool {
        let watch = Watch { protocol: flow.protocol, client: Some(flow.client.ip()), server: flow.server };
        self.state.lock().watches.is_held(&watch)
    }

    pub fn sees_listeners(&self) -> bool {
        let state = self.state.lock();
        state.programs.iter().any(|it| it.name == "inet_sock_set_state".into() && it.problem.is_none())
    }

    /// Only on these is a connection reported that got no more than a few bytes for its request.
    pub fn set_http2_ports(&self, servers: &HashSet<SocketAddr>) {
        self.state.lock().servers.set_http2(servers);
    }

    /// Why some failures may go unseen, if any may.
    pub fn unseen(&self) -> Option<String> {
        self.state.lock().unseen()
    }

    /// What can and cannot be seen, and what has been lost lately.
    pub fn sources(&self) -> Vec<Source> {
        self.state.lock().sources()
    }

    /// What has been left out since the last call.
    pub fn unreported(&self) -> Vec<Unreported> {
        let mut state = self.state.lock();
        state.read_losses();
        state.losses.take_untold()
    }

    /// What has been left out since the start, by kind.
    pub fn lost(&self) -> [(&'static str, u64); 4] {
        let state = self.state.lock();
        let (over_budget, ring_full) = state.losses.in_kernel();
        let (unqueued, dns) = (state.losses.unqueued, state.dns.skipped());
        [
            ("over-budget", over_budget),
            ("ring-full", ring_full),
            ("queue-full", unqueued),
            ("dns-packet", dns),
        ]
    }

    /// For each tracepoint, the events since the start for which the kernel did not run the program.
    pub fn recursion_misses(&self) -> Vec<(&'static str, u64)> {
        self.misses.read()
    }

    /// Detaches and unloads every program. Dropping the observer does the same.
    pub fn stop(&self) {
        self.reader.abort();
        let attachments = self.attachments.lock().take();
        self.state.lock().left_alone.insert("the agent is stopping".into(), vec!["any interface".into()]);
        drop(attachments);
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Drop for WatchGuard {
    fn drop(&mut self) {
        self.state.lock().watches.release(&self.watches);
    }
}

async fn read(state: Arc<Mutex<State>>, failures: AsyncFd<OwnedFd>, watched: AsyncFd<OwnedFd>) {
    let (mut ticked, mut drained) = (Instant::now(), Instant::now());
    loop {
        let pause = if state.lock().repeats.is_counting() { TICK } else { IDLE_TICK };
        tokio::select! {
            Ok(mut ready) = failures.readable() => ready.clear_ready(),
            Ok(mut ready) = watched.readable() => ready.clear_ready(),
            () = sleep_until(ticked + pause) => {
                state.lock().tick();
                ticked = Instant::now();
            }
        }
        state.lock().drain();
        // Waking up costs more than an event does, so those that come close together are gathered.
        if std::mem::replace(&mut drained, Instant::now()).elapsed() < GATHER / 16 {
            sleep(GATHER).await;
        }
    }
}
