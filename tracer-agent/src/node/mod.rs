//! This node: its namespaces, rules and kernel programs, and its view of the cluster.

mod containers;
pub mod drops;
pub mod locate;
pub mod moment;
mod sandboxes;
mod unavailable;
pub mod upkeep;

use tokio::sync::mpsc::Receiver;
use tracer_host::Host;
use tracer_observe::{DEFAULT_POD_CAPACITY, Hooks, Mask, Observer, Removed, Reported};
use tracer_rules::Rules;

use self::containers::Containers;
use self::sandboxes::SandboxLog;
pub use self::unavailable::unavailable;
use crate::prelude::*;

/// How long the start waits for the API server before the agent answers without it.
pub const FIRST_SYNC: Duration = Duration::from_secs(10);

pub struct LocalNode {
    pub name: String,
    pub host: Arc<Host>,
    pub rules: Rules,
    /// Or why the kernel programs could not start.
    pub observer: Result<Observer, String>,
    /// `None` without Kubernetes.
    pub cluster: Option<Cluster>,
    topology: Mutex<Arc<Topology>>,
    sandboxes: Mutex<SandboxLog>,
    containers: Containers,
    /// Held during a scan, so that an older one never replaces a newer.
    scanning: tokio::sync::Mutex<()>,
}

impl LocalNode {
    /// Also gives the kernel's failures, unless its programs cannot start. It sees no pod before the first scan.
    pub async fn start(
        name: String,
        cluster: Option<Cluster>,
        hooks: Hooks,
        mask: Mask,
    ) -> Result<(Arc<Self>, Option<Receiver<Reported>>)> {
        let host = Arc::new(Host::new()?);
        remove_leftovers();
        let pods =
            pod_capacity(cluster.as_ref(), &name).await.max(host.topology()?.sandboxes.len().try_into()?);
        let (observer, failures) = match Observer::start_with(hooks, mask, pods) {
            Ok((observer, failures)) => (Ok(observer), Some(failures)),
            Err(error) => (Err(error.to_string()), None),
        };
        let (rules, (topology, sandboxes, containers, scanning)) =
            (Rules::new(Arc::clone(&host), tracer_plugins::signatures()), Default::default());
        Ok((
            Arc::new(Self {
                name,
                host,
                rules,
                observer,
                cluster,
                topology,
                sandboxes,
                containers,
                scanning,
            }),
            failures,
        ))
    }

    pub fn cluster(&self) -> Result<&Cluster> {
        self.cluster.as_ref().context(
            "this agent runs without Kubernetes; name a namespace as netns/NAME, or a process as pid/N",
        )
    }

    pub fn observer(&self) -> Result<&Observer> {
        self.observer.as_ref().map_err(|problem| Unavailable::SourceDown(problem.clone()).into())
    }

    pub fn empty_snapshot(&self, subject: Subject, at: Timestamp) -> Snapshot {
        Snapshot::new(Question { node: self.name.clone(), at, standalone: self.cluster.is_none(), subject })
    }

    pub fn kernel_sources(&self) -> Vec<Source> {
        match &self.observer {
            Ok(observer) => observer.sources(),
            Err(problem) => vec![Source { name: "kernel programs".into(), problem: Some(problem.clone()) }],
        }
    }

    /// As of the last scan.
    pub fn topology(&self) -> Arc<Topology> {
        Arc::clone(&self.topology.lock())
    }

    pub async fn rescan(self: &Arc<Self>) -> Result<()> {
        let _alone = self.scanning.lock().await;
        self.blocking(|node| {
            let topology = node.host.topology()?;
            node.sandboxes.lock().update(&topology, Timestamp::now());
            if let Ok(observer) = &node.observer {
                observer.set_topology(&topology);
            }
            node.containers.sweep(&node.host);
            node.rules.retain(&Vec::from_iter(topology.sandboxes.iter().map(|sandbox| sandbox.netns)));
            *node.topology.lock() = topology;
            Ok(())
        })
        .await
    }

    /// The network namespace that had this address then.
    pub fn netns_at(&self, address: IpAddr, at: Timestamp) -> Option<NetnsId> {
        self.sandboxes.lock().holder(address, at)
    }

    /// Whether another pod has taken its client's address since.
    pub fn has_new_client(&self, event: &Event) -> bool {
        self.sandboxes.lock().is_newcomer(event.flow.client.ip(), event.time)
    }

    /// The flow's entry in conntrack, or else in IPVS. It blocks.
    pub fn conntrack(&self, flow: Flow) -> Result<Option<Conntrack>> {
        let by_ipvs = || {
            let server = self.host.ipvs_active().then(|| self.host.ipvs_choice(flow)).flatten()?;
            let translated = Flow { server, ..flow };
            Some(Conntrack { original: flow, translated, state: ConntrackState::New, mark: 0 })
        };
        Ok(self.host.conntrack(self.host.node(), flow)?.or_else(by_ipvs))
    }
}

fn remove_leftovers() {
    match tracer_observe::clean_up() {
        Ok(Removed { filters: 0, .. }) => {}
        Ok(Removed { filters, .. }) => info!("removed {filters} tc filters of an earlier agent"),
        Err(error) => warn!("cannot remove the tc filters of an earlier agent: {error}"),
    }
}

async fn pod_capacity(cluster: Option<&Cluster>, node: &str) -> u32 {
    let Some(cluster) = cluster else { return DEFAULT_POD_CAPACITY };
    let capacity = cluster.pod_capacity(node).await;
    let capacity = capacity.inspect_err(|error| warn!("cannot read this node's pod capacity: {error}"));
    capacity.ok().flatten().unwrap_or(DEFAULT_POD_CAPACITY)
}
