//! The agent: starts each source of evidence, and keeps going without those that cannot start.

mod answer;
mod backends;
mod capacity;
mod deputy;
mod failures;
mod gather;
mod history;
mod http;
mod locate;
mod lookups;
mod options;
mod outlets;
mod peers;
mod preflight;
mod serve;
mod size;
mod survey;
mod tail;
mod upkeep;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tracer_cluster::Cluster;
use tracer_evidence::host::Topology;
use tracer_evidence::packet::Source;
use tracer_host::Host;
use tracer_observe::Observer;
use tracer_rules::Rules;
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;

use self::failures::Failures;
pub use self::gather::EXPLAIN_DEADLINE;
use self::history::History;
use self::lookups::Lookups;
pub use self::options::Options;
use self::outlets::{Outlets, Pipe};
use self::peers::Peers;
pub use self::preflight::preflight;
pub use self::serve::MAX_EXPLAINS;

/// How long the start waits for the API server before the agent answers without it.
const FIRST_SYNC: Duration = Duration::from_secs(10);

struct Agent {
    node: String,
    probes: bool,
    host: Arc<Host>,
    topology: RwLock<Arc<Topology>>,
    rules: Rules,
    capacity: capacity::Capacity,
    backends: backends::Backends,
    /// A source that could not start holds the reason.
    observer: Result<Observer, String>,
    /// `None` without Kubernetes.
    cluster: Option<Cluster>,
    peers: Peers,
    fan_out: usize,
    deputies: deputy::Deputies,
    failures: Failures,
    history: Arc<History>,
    lookups: Lookups,
}

/// A panic in one task must not stop the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn require_root() -> Result<()> {
    // SAFETY: `geteuid` takes nothing and cannot fail.
    let user = unsafe { libc::geteuid() };
    ensure!(user == 0, "the agent needs root to load its kernel programs; run it with sudo");
    Ok(())
}

pub async fn run(socket: &Path, options: Options) -> Result<()> {
    require_root()?;
    let filter = EnvFilter::try_from_env("TRACER_LOG").unwrap_or_else(|_| EnvFilter::new("info,kube=error"));
    let log = Arc::new(Pipe::new(std::io::stderr())?);
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(Arc::clone(&log)).with_ansi(false).init();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    upkeep::keep_one_heap();
    serve::ensure_alone(socket).await?;

    let agent = Agent::start(options).await?;
    let served = tokio::select! {
        served = serve::commands(&agent, socket) => served,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    if let Ok(observer) = &agent.observer {
        observer.stop();
    }
    agent.close_history().await;
    std::fs::remove_file(socket).ok();
    log.drain();
    served
}

impl Agent {
    async fn start(options: Options) -> Result<Arc<Self>> {
        let node = options.node_name()?;
        let cluster = options.cluster(&node).await?;
        let (hooks, mask) = (options.hooks(), options.mask());
        let outlets = Outlets::new(options.outlets, cluster.is_some())?;
        let host = Arc::new(Host::new()?);
        let changes = host.changes()?;
        let (observer, seen) = match Observer::start_masked(hooks, mask) {
            Ok((observer, seen)) => (Ok(observer), Some(seen)),
            Err(error) => (Err(error.to_string()), None),
        };
        let history = History::start(&options.history)?;
        let (failures, notices) = Failures::new(outlets, Arc::clone(&history));
        let agent = Arc::new(Self {
            node,
            probes: options.probes,
            topology: RwLock::default(),
            rules: Rules::new(Arc::clone(&host)),
            capacity: capacity::Capacity::default(),
            backends: backends::Backends::default(),
            host,
            observer,
            cluster,
            peers: Peers::new(options.peer_port, options.namespace),
            fan_out: options.fan_out.into(),
            deputies: deputy::Deputies::default(),
            failures,
            history,
            lookups: Lookups::new(options.dns_names),
        });
        if let Some(cluster) = &agent.cluster {
            tokio::spawn(history::follow_cluster(Arc::clone(&agent), cluster.changes()));
        }
        agent.rescan().await?;
        tokio::spawn(capacity::follow_counters(Arc::clone(&agent)));
        tokio::spawn(backends::run(Arc::clone(&agent)));
        tokio::spawn(upkeep::follow_pods(Arc::clone(&agent), changes));
        tokio::spawn(upkeep::follow_rules(Arc::clone(&agent)));
        tokio::spawn(upkeep::return_memory());
        tokio::spawn(failures::run(Arc::clone(&agent), seen, notices));
        if let (true, Ok(observer)) = (options.dns_names, &agent.observer) {
            let lookups = lookups::run(Arc::clone(&agent), observer.capture_dns()?);
            tokio::spawn(async {
                lookups.await.inspect_err(|error| warn!("cannot read DNS lookups: {error:#}"))
            });
        }
        tokio::spawn(outlets::run(Arc::clone(&agent)));
        tokio::spawn(peers::run(Arc::clone(&agent)));
        Ok(agent)
    }

    /// Gives the cluster a moment, so that the first answers are whole.
    async fn warm_up(&self) {
        if let Some(cluster) = &self.cluster {
            tokio::join!(cluster.synced(FIRST_SYNC), self.peers.ready(FIRST_SYNC));
        }
        for source in self.sources() {
            source.problem.inspect(|problem| warn!("{}: {problem}", source.name));
        }
        let mode = if self.cluster.is_some() { "" } else { ", without Kubernetes" };
        info!("watching {}{mode}", self.node);
    }

    fn sources(&self) -> Vec<Source> {
        let mut sources = match &self.observer {
            Ok(observer) => observer.sources(),
            Err(problem) => {
                vec![Source { name: "kernel programs".to_owned(), problem: Some(problem.clone()) }]
            }
        };
        sources.push(self.history.source());
        if let Some(cluster) = &self.cluster {
            sources.extend(cluster.sources());
            sources.push(self.peers.source());
        }
        sources.extend(self.failures.outlets.sources());
        sources
    }

    fn topology(&self) -> Arc<Topology> {
        Arc::clone(&self.topology.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn cluster(&self) -> Result<&Cluster> {
        self.cluster.as_ref().context(
            "this agent runs without Kubernetes; name a namespace as netns/NAME, or a process as pid/N",
        )
    }

    fn observer(&self) -> Result<&Observer> {
        self.observer.as_ref().map_err(|problem| anyhow::anyhow!("{problem}"))
    }

    /// Runs work that makes system calls or takes a while, off the thread that serves.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let agent = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&agent)).await?
    }
}
