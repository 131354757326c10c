//! Lookups by the state of a moment ago. Each gives `None` once the changes since then are forgotten.

use std::iter;

use parking_lot::RwLockReadGuard;
use tracer_evidence::cluster::Service;
use tracer_evidence::history::shift;
use tracer_evidence::moment::PROXY_LAG;
use tracer_evidence::tiered::{Identity, TieredPolicies};

use crate::cluster::Cluster;
use crate::index::Index;
use crate::prelude::*;

const MAX_VERSIONS: usize = 8;

impl Cluster {
    /// `present` is what [`Cluster::holder`] says of that address.
    pub fn holder_at(&self, present: IpOwner, address: IpAddr, port: u16, at: Timestamp) -> Option<IpOwner> {
        Some(self.index_since(at)?.holder_at(present, address.to_canonical(), port, at))
    }

    /// The same for two times only if each address had the same holder at both.
    pub fn holders_generation(&self, at: Timestamp) -> Option<Timestamp> {
        Some(self.index_since(at)?.holders_generation(at))
    }

    pub fn service_at(&self, name: &Name, at: Timestamp) -> Option<Option<Service>> {
        Some(self.index_since(at)?.service_at(name, at))
    }

    pub fn policies_at(&self, namespace: &str, at: Timestamp) -> Option<NamespacePolicies> {
        Some(self.index_since(at)?.policies_at(namespace, at))
    }

    /// `present` is what [`Cluster::tiered_policies`] says of that pod.
    pub fn tiered_policies_at(
        &self,
        present: TieredPolicies,
        pod: &Identity,
        at: Timestamp,
    ) -> Option<TieredPolicies> {
        let then = self.index_since(at)?.tiered.of(pod, at);
        let gaps = present.gaps.into_iter().chain(then.gaps).unique_by(|gap| gap.why.clone()).collect();
        Some(TieredPolicies { gaps, ..then })
    }

    /// From the oldest that a working kube-proxy may have been following at that time.
    pub fn service_versions(&self, name: &Name, at: Timestamp) -> Option<Vec<Service>> {
        let since = shift(at, -PROXY_LAG);
        let index = self.index_since(since)?;
        let changes = index.service_changes(name, since).into_iter();
        let times = changes.sorted_by_key(|time| time.duration_since(at).abs()).take(MAX_VERSIONS).sorted();
        Some(iter::once(since).chain(times).filter_map(|time| index.service_at(name, time)).collect())
    }

    /// The same for two times only if the Service at that address, and its endpoints, were the same.
    pub fn service_generation(&self, address: IpAddr, port: u16, at: Timestamp) -> Option<Timestamp> {
        self.state.index.read().service_generation(address.to_canonical(), port, at)
    }

    /// Whether the address is a node's, or may be a pod's. It asks nothing of the API server.
    pub fn may_be_member(&self, address: IpAddr) -> bool {
        let index = self.state.index.read();
        index.nodes.at(address).is_some() || index.may_be_pod(address)
    }

    fn index_since(&self, at: Timestamp) -> Option<RwLockReadGuard<'_, Index>> {
        Some(self.state.index.read()).filter(|index| index.remembers(at))
    }
}
