//! Wires the parts together, starts their tasks, and stops them on a signal.

use tokio::signal::unix::{SignalKind, signal};
use tokio::spawn;
use tracing_subscriber::EnvFilter;

use crate::exporters::Exporters;
use crate::exporters::metrics::server::MetricsServer;
use crate::gather::Gatherer;
use crate::health::Health;
use crate::node::{FIRST_SYNC, LocalNode, upkeep};
use crate::options::Options;
use crate::peers::Peers;
use crate::pipe::Pipe;
use crate::pipeline::{self, Lines, LookupReporter, Publisher};
use crate::prelude::*;
use crate::serve::{self, CommandServer, PeerServer, QuestionServer};
use crate::sources::answers::Answers;
use crate::sources::{Backends, Capacity, Edges, Lookups, Meter, ProbeRegistry, Prober, Sources, changes};
use crate::stream::NodeStream;
use crate::tail::{LocalStream, Tail};
use crate::{memory, preflight};

/// How long a stop waits for the disk.
const LAST_SAVE: Duration = Duration::from_secs(2);

pub async fn run(socket: &Path, options: Options) -> Result<()> {
    preflight::require_root()?;
    let filter = EnvFilter::try_from_env("TRACER_LOG").unwrap_or_else(|_| EnvFilter::new("info,kube=error"));
    let log = Arc::new(Pipe::new(std::io::stderr())?);
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(Arc::clone(&log)).with_ansi(false).init();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    memory::use_one_arena();
    serve::ensure_alone(socket).await?;

    let agent = Agent::start(options).await?;
    let served = tokio::select! {
        served = agent.serve(socket) => served,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    agent.stop().await;
    std::fs::remove_file(socket).ok();
    log.drain();
    served
}

struct Agent {
    node: Arc<LocalNode>,
    history: Arc<History>,
    peers: Arc<Peers>,
    health: Health,
    lines: Arc<Lines>,
    commands: Arc<CommandServer>,
    answers: Arc<Answers>,
}

impl Agent {
    async fn start(options: Options) -> Result<Self> {
        let (name, mute) = (options.node_name()?, Arc::new(options.mute()?));
        let cluster = options.cluster(&name).await?;
        let (node, failures) = LocalNode::start(name, cluster, options.hooks(), options.mask()).await?;
        let history = History::start(&options.history)?;
        changes::follow(&node, &history);
        upkeep::follow(&node).await?;
        spawn(memory::keep_trimming());

        let exporters =
            Arc::new(Exporters::new(&options.exporters, node.cluster.is_some(), mute.count.clone())?);
        let peers =
            Arc::new(Peers::new(node.clone(), options.peer_port, options.namespace.clone(), &options.peers));
        let health = health(&node, &history, &peers, &exporters);

        let probes = Arc::new(ProbeRegistry::default());
        let lookups = Arc::new(Lookups::new(node.clone(), options.dns_names));
        let (meter, alarms) = Meter::start(node.clone(), options.peer_port);
        let edges = Edges::new(node.clone(), history.clone(), lookups.clone(), probes.clone());
        let answers = Arc::<Answers>::default();
        let sources = Arc::new(Sources {
            node: node.clone(),
            prober: Arc::new(Prober::new(node.clone(), probes.clone(), options.probes)),
            capacity: Capacity::start(node.clone()),
            backends: Backends::start(node.clone(), history.clone()),
            lookups: lookups.clone(),
            meter: meter.clone(),
            edges: edges.clone(),
            history: history.clone(),
            answers: answers.clone(),
            mute: mute.clone(),
            events: exporters.events.clone(),
            peers: peers.clone(),
            health: health.clone(),
        });
        let fan_out = options.fan_out.into();
        let gatherer = Arc::new(Gatherer::new(sources.clone(), fan_out));
        let stream = Arc::new(NodeStream::new(node.name.clone(), history.clone(), lookups.clone()));

        let publisher = Arc::new(Publisher {
            mute,
            exporters: exporters.clone(),
            history: history.clone(),
            stream: stream.clone(),
        });
        let failures = failures.map(|failures| (failures, alarms));
        let (lines, inbox) = pipeline::start(&node, &gatherer, &peers, &publisher, probes, meter, failures);
        LookupReporter { node: node.clone(), gatherer: gatherer.clone(), publisher, edges: edges.clone() }
            .start(lookups);
        let asker = gatherer.clone();
        spawn(edges.run(move |address| asker.clone().holder(address)));

        MetricsServer::start(exporters.metrics.clone(), node.clone(), health.clone(), options.namespace);
        if let Some(cluster) = &node.cluster {
            let gatherer = gatherer.clone();
            exporters.events.start(cluster, move |owner, request| {
                let gatherer = gatherer.clone();
                async move { gatherer.ask(&owner, request).await }
            });
        }

        let local = LocalStream { node: node.clone(), stream, health: health.clone() };
        let tail = Arc::new(Tail { local, peers: peers.clone(), fan_out });
        let commands =
            Arc::new(CommandServer::new(node.name.clone(), gatherer.clone(), tail.clone(), health.clone()));
        spawn(PeerServer { sources, gatherer, tail, inbox }.run());
        Ok(Self { node, history, peers, health, lines, commands, answers })
    }

    /// Gives the cluster a moment first, so that the first answers are whole.
    async fn serve(&self, socket: &Path) -> Result<()> {
        if let Some(cluster) = &self.node.cluster {
            tokio::join!(cluster.synced(FIRST_SYNC), self.peers.ready(FIRST_SYNC));
        }
        for source in self.health.sources() {
            source.problem.inspect(|problem| warn!("{}: {problem}", source.name));
        }
        let mode = if self.node.cluster.is_some() { "" } else { ", without Kubernetes" };
        info!("watching {}{mode}", self.node.name);
        memory::unmap_start_up_code();
        let Some(cluster) = &self.node.cluster else { return self.commands.run(socket).await };
        tokio::select! {
            biased;
            served = self.commands.run(socket) => served,
            never = QuestionServer::run(cluster, &self.node.name, self.answers.clone(), socket) => never,
        }
    }

    async fn stop(&self) {
        if let Ok(observer) = &self.node.observer {
            observer.stop();
        }
        self.lines.flush();
        let saved = self.history.blocking(|history| {
            history.flush();
            Ok(())
        });
        timeout(LAST_SAVE, saved).await.ok();
    }
}

fn health(
    node: &Arc<LocalNode>,
    history: &Arc<History>,
    peers: &Arc<Peers>,
    exporters: &Arc<Exporters>,
) -> Health {
    let (node, history, peers, exporters) = (node.clone(), history.clone(), peers.clone(), exporters.clone());
    Health::new(move || {
        let mut sources = node.kernel_sources();
        sources.push(history.source());
        if let Some(cluster) = &node.cluster {
            sources.extend(cluster.sources());
            sources.push(peers.source());
        }
        sources.extend(exporters.sources());
        sources
    })
}
