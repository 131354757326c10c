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
use clap::builder::BoolishValueParser;
use clap::{ArgAction, ValueEnum};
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
use self::outlets::{Outlets, Pipe};
use self::peers::Peers;
pub use self::preflight::preflight;
pub use self::serve::MAX_EXPLAINS;

/// How long the start waits for the API server before the agent answers without it.
const FIRST_SYNC: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    /// This node's name in Kubernetes [default: the host name]
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node: Option<String>,
    /// The TCP port on which agents call each other
    #[arg(long, env = "TRACER_PEER_PORT", default_value_t = 9477, value_name = "PORT")]
    peer_port: u16,
    /// How many other agents this one hears directly in a `tail`; they relay the rest
    #[arg(long, env = "TRACER_FAN_OUT", default_value_t = 32, value_parser = clap::value_parser!(u8).range(2..=128), value_name = "N")]
    fan_out: u8,
    /// Where packets are seen
    #[arg(long, env = "TRACER_HOOKS", value_enum, default_value = "tc", ignore_case = true)]
    hooks: Hooks,
    /// Work as on an older kernel, which lacks these
    #[arg(
        long,
        env = "TRACER_WITHOUT",
        value_enum,
        value_delimiter = ',',
        ignore_case = true,
        value_name = "FEATURES"
    )]
    without: Vec<Feature>,
    /// Whether `explain` may send probes from this node
    #[arg(long, env = "TRACER_PROBES", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    probes: bool,
    /// Whether applications' DNS lookups are read, with their names
    #[arg(long, env = "TRACER_DNS_NAMES", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    dns_names: bool,
    /// The API server's own address, so that the agent needs no ClusterIP
    #[arg(long, env = "TRACER_API_SERVER", value_name = "URL")]
    api_server: Option<String>,
    /// The namespace of the agents' Secret
    #[arg(long, env = "TRACER_NAMESPACE", default_value = "tracer")]
    namespace: String,
    #[command(flatten)]
    history: history::Settings,
    /// Do without Kubernetes. Outside a pod that is the default, unless KUBECONFIG is set
    #[arg(long, conflicts_with = "api_server")]
    standalone: bool,
    #[command(flatten)]
    outlets: outlets::Options,
}

impl Options {
    fn node_name(&self) -> Result<String> {
        if let Some(name) = self.node.as_ref().filter(|name| !name.is_empty()) {
            return Ok(name.clone());
        }
        let name = std::fs::read_to_string("/proc/sys/kernel/hostname");
        Ok(name.context("cannot read the host name")?.trim().to_lowercase())
    }

    /// `None` if the agent does without Kubernetes.
    async fn cluster(&self, node: &str) -> Result<Option<Cluster>> {
        let api_server = self.api_server.clone().filter(|url| !url.is_empty());
        let is_configured =
            ["KUBECONFIG", "KUBERNETES_SERVICE_HOST"].iter().any(|name| std::env::var_os(name).is_some());
        if self.standalone || (api_server.is_none() && !is_configured) {
            return Ok(None);
        }
        Ok(Some(Cluster::connect(tracer_cluster::Options { node: node.to_owned(), api_server }).await?))
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Hooks {
    /// Programs on pods' veths and on the uplinks
    Tc,
    /// Tracepoints alone, with nothing on any interface
    Tracepoints,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Feature {
    /// The reasons of drops, from Linux 5.17
    DropReasons,
    /// Links for tc programs, from Linux 6.6
    Tcx,
}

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
        let outlets = Outlets::new(options.outlets, cluster.is_some())?;
        let host = Arc::new(Host::new()?);
        let changes = host.changes()?;
        let hooks = match options.hooks {
            Hooks::Tc => tracer_observe::Hooks::Tc,
            Hooks::Tracepoints => tracer_observe::Hooks::Tracepoints,
        };
        let mask = tracer_observe::Mask {
            drop_reasons: options.without.contains(&Feature::DropReasons),
            tcx: options.without.contains(&Feature::Tcx),
        };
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
