//! The handle, and the lookups that need no API call.

mod declared;
mod freshness;
mod search;
mod tiered;

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::broadcast;
use tokio::task::JoinSet;
use tracer_evidence::change::Change;
use tracer_evidence::cluster::{Pod, Service};
use tracer_evidence::life::DeclaredPort;
use tracer_evidence::names::nearest;
use tracer_evidence::packet::Source;
use tracer_evidence::signature::Signatures;

use crate::config::{self, Server};
use crate::fetch::Fetcher;
use crate::health::{Health, WatchGap};
use crate::index::{Index, store};
use crate::prelude::*;
use crate::resource::{ENDPOINT_SLICES, NAMESPACES, NETWORK_POLICIES, NODES, PODS, Resource, SERVICES};
use crate::watch::nodes::Rows;
use crate::watch::{Objects, Watch};
use crate::{Error, Result, discovery, listed, workload};

/// The longest name that Kubernetes gives an object.
pub(crate) const MAX_NAME_LENGTH: usize = 253;
/// The longest `NAMESPACE/NAME`.
const MAX_FULL_NAME_LENGTH: usize = 63 + 1 + MAX_NAME_LENGTH;

#[derive(Clone, Debug)]
pub struct Options {
    /// The node whose pods are watched.
    pub node: String,
    /// Replaces the configured address of the API server.
    pub api_server: Option<String>,
    pub signatures: Signatures,
}

/// Clones share one index. The watches end when the last clone is dropped.
///
/// A lookup fails, rather than call something missing, while its watch has a problem. Outages leave the index
/// answering with the objects that it last saw, and show in [`Cluster::sources`] and [`Cluster::confirm`].
#[derive(Clone)]
pub struct Cluster {
    pub(crate) state: Arc<State>,
    pub(crate) fetcher: Arc<Fetcher>,
    _watches: Arc<JoinSet<()>>,
}

/// What the watches and the lookups share.
pub(crate) struct State {
    pub server: Server,
    pub health: tokio::sync::watch::Sender<Health>,
    pub workload_specs: workload::specs::Cache,
    pub listed: listed::Cache,
    pub index: RwLock<Index>,
}

impl State {
    pub fn report(&self, resource: Resource, problem: Option<Error>) {
        self.health.send_modify(|health| health.set_problem(resource, problem));
    }
}

impl Cluster {
    /// Starts the watches, with KUBECONFIG if it is set and else with the pod's service account.
    /// It does not wait for the API server, and fails only for want of a usable configuration.
    pub async fn connect(options: Options) -> Result<Self> {
        let config = config::load(options.api_server.as_deref()).await?;
        Self::with_config(config, &options.node, options.signatures)
    }

    /// As [`Cluster::connect`], with a configuration of the caller's. Needs a tokio runtime.
    pub fn with_config(config: kube::Config, node: &str, signatures: Signatures) -> Result<Self> {
        let fetcher = Fetcher::new(Server::new(config)?);
        let (health, workload_specs, listed, index) = Default::default();
        let state = Arc::new(State { server: fetcher.server.clone(), health, workload_specs, listed, index });
        let on_this_node = format!("spec.nodeName={}", node.to_ascii_lowercase());
        let mut watches = JoinSet::new();
        watches.spawn(Watch::new(&state, store::PODS).fields(on_this_node).run(Objects));
        watches.spawn(Watch::new(&state, store::SERVICES).run(Objects));
        watches.spawn(Watch::new(&state, store::ENDPOINT_SLICES).run(Objects));
        watches.spawn(Watch::new(&state, store::NODES).run(Rows::default()));
        watches.spawn(Watch::new(&state, store::NETWORK_POLICIES).run(Objects));
        watches.spawn(Watch::new(&state, store::NAMESPACES).run(Objects));
        for store in [store::INGRESSES, store::HTTP_ROUTES, store::GATEWAYS] {
            watches.spawn(Watch::new(&state, store).run(Objects));
        }
        state.health.send_modify(|health| health.register(crate::resource::DISCOVERY));
        watches.spawn(discovery::run(state.clone(), signatures));
        Ok(Self { state, fetcher, _watches: Arc::new(watches) })
    }

    /// Waits until everything has been read once, and says whether that happened in time.
    pub async fn synced(&self, timeout: Duration) -> bool {
        let mut health = self.state.health.subscribe();
        tokio::time::timeout(timeout, health.wait_for(Health::is_synced)).await.is_ok()
    }

    pub fn sources(&self) -> Vec<Source> {
        self.state.health.borrow().sources()
    }

    /// The last gap of each watch that has had one.
    pub fn watch_gaps(&self) -> Vec<WatchGap> {
        self.state.health.borrow().gaps()
    }

    /// The changes from now on, to this node's pods and to the cluster's other objects.
    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.state.index.read().changes.subscribe()
    }

    pub fn service(&self, name: &Name) -> Result<Lookup<Service>> {
        self.state.health.borrow()[SERVICES].require_readable(name)?;
        let index = self.index(&[SERVICES, ENDPOINT_SLICES])?;
        if let Some(service) = index.service(name, Timestamp::now()) {
            return Ok(Lookup::Found(service));
        }
        let known = index.services.names().map(Name::to_string).collect();
        drop(index);
        self.state.health.borrow()[SERVICES].require_current()?;
        Ok(missing(&name.to_string(), known))
    }

    /// Those that select pods and have no ready endpoint, or whose slices fit none of their ports.
    pub fn unserved(&self, namespace: Option<&str>, limit: usize) -> Result<Vec<Service>> {
        let (index, now) = (self.index(&[SERVICES, ENDPOINT_SLICES])?, Timestamp::now());
        let names = index.services.names().filter(|name| namespace.is_none_or(|it| it == name.namespace));
        let is_unserved = |it: &Service| {
            let is_served = it.endpoints.iter().any(|it| it.ready && !it.ports.is_empty());
            let wants_pods = !it.selector.is_empty() || !it.unmatched_ports.is_empty();
            !is_served && wants_pods && !it.ports.is_empty() && it.external_name.is_none()
        };
        Ok(names.filter_map(|name| index.service(name, now)).filter(is_unserved).take(limit).collect())
    }

    pub fn node(&self, name: &str) -> Result<Lookup<Node>> {
        let index = self.index(&[NODES])?;
        if let Some(node) = index.nodes.get(&name.to_ascii_lowercase()) {
            return Ok(Lookup::Found(node.clone()));
        }
        let known = index.nodes.iter().map(|node| node.name.clone()).collect();
        drop(index);
        let health = self.state.health.borrow();
        health[NODES].require_readable(&Name::new("", name))?;
        health[NODES].require_current()?;
        Ok(missing(name, known))
    }

    /// In order of name.
    pub fn nodes(&self) -> Result<Vec<Node>> {
        self.first_nodes(usize::MAX)
    }

    pub fn first_nodes(&self, count: usize) -> Result<Vec<Node>> {
        Ok(self.index(&[NODES])?.nodes.iter().take(count).cloned().collect())
    }

    pub fn node_count(&self) -> usize {
        self.state.index.read().nodes.count()
    }

    /// Of the nodes that can run an agent.
    pub fn node_names(&self) -> Result<Vec<String>> {
        let index = self.index(&[NODES])?;
        Ok(index.nodes.iter().filter(|node| node.can_run_agent()).map(|node| node.name.clone()).collect())
    }

    pub fn why_no_agent(&self, node: &str) -> Option<&'static str> {
        self.state.index.read().nodes.get(node)?.why_no_agent()
    }

    /// This node's pods, finished ones too, in order of name.
    pub fn local_pods(&self) -> Result<Vec<Pod>> {
        Ok(self.index(&[PODS])?.pods.iter().cloned().collect())
    }

    /// The first of them that fits.
    pub fn local_pod(&self, is_it: impl Fn(&Pod) -> bool) -> Result<Option<Pod>> {
        Ok(self.index(&[PODS])?.pods.iter().find(|pod| is_it(pod)).cloned())
    }

    /// Empty until the pods have been read.
    pub fn local_pods_where(&self, is_wanted: impl Fn(&Pod) -> bool) -> Vec<Pod> {
        self.state.index.read().pods.iter().filter(|pod| is_wanted(pod)).cloned().collect()
    }

    /// This node's pods, each with what it and its Services say of its ports.
    pub fn local_backends(&self) -> Result<Vec<(Pod, Vec<DeclaredPort>)>> {
        let index = self.index(&[PODS])?;
        Ok(index.pods.iter().map(|pod| (pod.clone(), index.declared_ports(pod))).collect())
    }

    pub fn policies(&self, namespace: &str) -> Result<NamespacePolicies> {
        Ok(self.index(&[NETWORK_POLICIES, NAMESPACES])?.policies(namespace))
    }

    /// What the index alone knows of an address.
    ///
    /// Another node's pod is known only if it is an endpoint, and then only by name, node, address and readiness.
    /// Such a pod has an empty `uid` and no labels, so it serves to name things and not to judge policy.
    pub fn holder_cached(&self, address: IpAddr, port: u16) -> Result<IpOwner> {
        let index = self.index(&[PODS, SERVICES, ENDPOINT_SLICES, NODES])?;
        Ok(index.holder(address.to_canonical(), port, Timestamp::now()))
    }

    pub(crate) fn index(&self, needed: &[Resource]) -> Result<RwLockReadGuard<'_, Index>> {
        needed.iter().try_for_each(|&resource| self.state.health.borrow()[resource].require_listed())?;
        Ok(self.state.index.read())
    }
}

pub(crate) fn missing<T>(wanted: &str, known: Vec<String>) -> Lookup<T> {
    // Comparing names takes time by their length, and this one may come from a packet.
    let wanted: String = wanted.chars().take(MAX_FULL_NAME_LENGTH).collect();
    Lookup::Missing { nearest: nearest(&wanted.to_ascii_lowercase(), known) }
}
