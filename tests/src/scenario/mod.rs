//! One scenario: a Kubernetes namespace in a shared cluster, and changes to hosts that are undone at its end.

mod background;
mod call;
mod expect;
mod names;
mod objects;
mod outlets;
pub mod printed;
mod report;
mod rollout;
mod tail;
mod web;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};
use serde_json::json;

pub use self::call::Call;
pub use self::expect::{Expect, fault, strings, success};
pub use self::outlets::{METRICS_PORT, total};
pub use self::report::{Report, explain, replay};
pub use self::rollout::Kubelet;
pub use self::tail::Tail;
use crate::addresses::{Machine, NODE1, NODE2};
use crate::cluster::Cluster;
use crate::cluster::api;
use crate::cluster::kubelet::RunningPod;
use crate::cluster::pod::Pod;
use crate::settings::{Hooks, Settings, tracer_binary};

/// Each cluster starts once, even if it fails to. The lock makes scenarios take turns.
type Clusters = Vec<(Settings, Result<Cluster, String>)>;
static CLUSTERS: Mutex<Clusters> = Mutex::new(Vec::new());
static SCENARIOS_STARTED: AtomicUsize = AtomicUsize::new(0);

type Undo = Box<dyn FnOnce(&Cluster) -> Result<()>>;

pub struct Scenario {
    pub namespace: String,
    clusters: MutexGuard<'static, Clusters>,
    settings: Settings,
    pods: RefCell<Vec<RunningPod>>,
    undo: RefCell<Vec<Undo>>,
    questions_asked: Cell<usize>,
    /// When it last had the API server serve another kind.
    served_a_kind: Cell<Option<Instant>>,
}

impl Scenario {
    /// Pod `shopper` on node1 reaches pod `catalog-0` on node2 through Service `catalog`, port 7100 to 7180.
    pub fn healthy() -> Result<Self> {
        Self::healthy_in(Settings::from_env()?)
    }

    pub fn healthy_in(settings: Settings) -> Result<Self> {
        let scenario = Self::empty_in(settings)?;
        scenario.start(Pod::server("catalog-0", NODE2, 7180))?;
        scenario.service("catalog", json!({}))?;
        scenario.start(Pod::client("shopper", NODE1))?;
        scenario.cluster().settle(&scenario.namespace)?;
        Ok(scenario)
    }

    pub fn empty() -> Result<Self> {
        Self::empty_in(Settings::from_env()?)
    }

    pub fn empty_in(settings: Settings) -> Result<Self> {
        let mut clusters = CLUSTERS.lock().unwrap_or_else(PoisonError::into_inner);
        if clusters.iter().all(|(known, _)| *known != settings) {
            clusters.push((settings, Cluster::start(settings).map_err(|error| format!("{error:?}"))));
        }
        find(&clusters, settings)?.nodes.iter().for_each(|node| node.await_trusted_silence());
        let namespace = format!("team-{}", SCENARIOS_STARTED.fetch_add(1, Ordering::Relaxed) + 1);
        find(&clusters, settings)?
            .api
            .create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}}))?;
        let (pods, undo, questions_asked, served_a_kind) = Default::default();
        Ok(Self { namespace, clusters, settings, pods, undo, questions_asked, served_a_kind })
    }

    pub fn cluster(&self) -> &Cluster {
        find(&self.clusters, self.settings).expect("a scenario exists only in a cluster that started")
    }

    /// Adds a node, such as `NODE3`, until the end of the scenario.
    pub fn add_node(&mut self, machine: Machine) -> Result<()> {
        self.cluster_mut()
            .add_node(machine)
            .inspect(|()| self.cluster().node(machine).await_trusted_silence())
    }

    fn cluster_mut(&mut self) -> &mut Cluster {
        let own = self.clusters.iter_mut().find(|(known, _)| *known == self.settings);
        own.and_then(|(_, cluster)| cluster.as_mut().ok())
            .expect("a scenario exists only in a cluster that started")
    }

    /// Runs a script on a host. One that changes the host belongs in [`Self::change`].
    pub fn on(&self, machine: Machine, script: &str) -> Result<String> {
        self.cluster().host(machine).run(script)
    }

    /// Runs `script` on a host now, and `undo` at the mend or at the end of the scenario.
    pub fn change(&self, machine: Machine, script: &str, undo: &str) -> Result<()> {
        let undo = undo.to_owned();
        self.defer(move |cluster| cluster.host(machine).run(&undo).map(drop));
        self.on(machine, script).map(drop)
    }

    /// Puts a rule first in its chain until the mend. `tool` is `iptables`, `ip6tables -t raw` or the like.
    pub fn insert_rule(&self, machine: Machine, tool: &str, rule: &str) -> Result<()> {
        self.change(machine, &format!("{tool} -I {rule}"), &format!("{tool} -D {rule}"))
    }

    /// Adds an nftables table, such as `inet edge`, until the mend.
    pub fn add_table(&self, machine: Machine, table: &str, body: &str) -> Result<()> {
        self.cluster()
            .host(machine)
            .write("/run/lab/table.nft", &format!("table {table} {{\n{body}\n}}\n"))?;
        self.change(machine, "nft -f /run/lab/table.nft", &format!("nft delete table {table}"))
    }

    /// Runs a program in the background until the mend.
    pub fn spawn(&self, machine: Machine, name: &str, command: &str) -> Result<()> {
        let daemon = self.cluster().host(machine).spawn(name, command)?;
        self.defer(move |cluster| cluster.host(machine).stop(&daemon));
        Ok(())
    }

    /// Holds a node's kube-proxy with SIGSTOP until the mend.
    pub fn pause_proxy(&self, node: Machine) -> Result<()> {
        self.pause(node, self.cluster().node(node).proxy.pid)
    }

    pub fn pause_plugin(&self, node: Machine) -> Result<()> {
        self.pause(
            node,
            self.cluster().node(node).plugin.as_ref().ok_or(anyhow!("the plugin has no daemon"))?.pid,
        )
    }

    pub fn pause_agent(&self, node: Machine) -> Result<()> {
        self.pause(node, self.cluster().node(node).running_agent()?.pid)
    }

    fn pause(&self, node: Machine, pid: u32) -> Result<()> {
        self.change(node, &format!("kill -STOP {pid}"), &format!("kill -CONT {pid}"))
    }

    /// Restarts the agents with other hooks, until the mend.
    pub fn use_hooks(&self, hooks: Hooks) -> Result<()> {
        if hooks == self.settings.hooks {
            return Ok(());
        }
        self.defer(|cluster| cluster.restart_agents(cluster.settings.hooks));
        self.cluster().restart_agents(hooks)
    }

    /// Runs a node's agent from this binary and with these further flags, until the mend.
    pub fn use_agent(&self, node: Machine, binary: &Path, flags: &str) -> Result<()> {
        let usual = tracer_binary()?;
        self.defer(move |cluster| cluster.replace_agent(cluster.node(node), &usual, ""));
        self.cluster().replace_agent(self.cluster().node(node), binary, flags)
    }

    /// Has a node's agent date every packet a second too early, until the mend.
    pub fn set_back_packet_times(&self, node: Machine) -> Result<()> {
        self.defer(move |cluster| cluster.restart_agent_through(cluster.node(node), ""));
        // A time namespace moves the agent's monotonic clock, and not that of its kernel programs.
        self.cluster().restart_agent_through(self.cluster().node(node), "unshare --time --monotonic 1")
    }

    /// Undoes the newest change to a host.
    pub fn mend_last(&self) -> Result<()> {
        let undo = self.undo.borrow_mut().pop();
        undo.map_or(Ok(()), |undo| undo(self.cluster()))
    }

    /// Undoes every change to a host, the newest first, even if one of them fails.
    pub fn repair(&self) -> Result<()> {
        let results: Vec<_> = self.undo.take().into_iter().rev().map(|undo| undo(self.cluster())).collect();
        results.into_iter().collect()
    }

    fn defer(&self, undo: impl FnOnce(&Cluster) -> Result<()> + 'static) {
        self.undo.borrow_mut().push(Box::new(undo));
    }

    fn clear_namespace(&self) -> Result<()> {
        let cluster = self.cluster();
        let delete = |kind| cluster.api.delete(&api::path(&self.namespace, kind));
        [
            "deployments",
            "replicasets",
            "cronjobs",
            "services",
            "endpointslices",
            "ingresses",
            "networkpolicies",
        ]
        .into_iter()
        .try_for_each(delete)?;
        self.pods.take().iter().try_for_each(|pod| cluster.delete_pod(pod))?;
        delete("pods")
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        let results = [self.repair(), self.clear_namespace(), self.cluster_mut().remove_added_nodes()];
        for error in results.into_iter().filter_map(Result::err) {
            eprintln!("cleaning up after {}: {error:?}", test_name());
        }
    }
}

fn find(clusters: &Clusters, settings: Settings) -> Result<&Cluster> {
    match clusters.iter().find(|(known, _)| *known == settings) {
        Some((_, Ok(cluster))) => Ok(cluster),
        Some((_, Err(error))) => Err(anyhow!("the lab did not start: {error}")),
        None => Err(anyhow!("no lab has the settings {settings:?}")),
    }
}

/// The running test's function name.
fn test_name() -> String {
    thread::current().name().and_then(|path| path.rsplit("::").next()).unwrap_or("scenario").to_owned()
}
