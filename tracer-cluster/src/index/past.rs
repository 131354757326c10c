//! The index as it was a moment ago.

use tracer_evidence::cluster::{Pod, Service};
use tracer_evidence::policy::NetworkPolicy;

use super::journal::Journal;
use super::services::{addresses, node_ports};
use super::{Index, Slice, held_addresses};
use crate::prelude::*;

#[derive(Default)]
pub struct Past {
    /// A change of one of its slices is a change of the Service too.
    pub services: Journal<Service>,
    pub slices: Journal<Slice>,
    pub pods: Journal<Pod>,
    pub policies: Journal<NetworkPolicy>,
    pub namespaces: Journal<Labels>,
}

impl Index {
    /// Whether every change since then is still known.
    pub fn remembers(&self, at: Timestamp) -> bool {
        let Past { services, slices, pods, policies, namespaces } = &self.past;
        let horizons = [services.horizon, slices.horizon, pods.horizon, policies.horizon, namespaces.horizon];
        horizons.iter().all(|horizon| *horizon <= at) && self.tiered.remembers(at)
    }

    /// When any address had last changed hands by then.
    pub fn holders_generation(&self, at: Timestamp) -> Timestamp {
        let Past { services, slices, pods, .. } = &self.past;
        services.last_by(at).max(slices.last_by(at)).max(pods.last_by(at))
    }

    pub fn service_at(&self, name: &Name, at: Timestamp) -> Option<Service> {
        let mut then = Self::default();
        self.restore_service(&mut then, name, at);
        then.service(name, at)
    }

    /// The times after `since` at which the Service or its endpoints changed.
    pub fn service_changes(&self, name: &Name, since: Timestamp) -> Vec<Timestamp> {
        let changes = self.past.services.since(since);
        changes.filter(|(_, changed, _)| *changed == name).map(|(at, ..)| at).collect()
    }

    /// When the Service at that address had last changed by then.
    pub fn service_generation(&self, address: IpAddr, port: u16, at: Timestamp) -> Option<Timestamp> {
        let present = self.services.at(address).next().or_else(|| self.services.with_node_port(port))?;
        self.past.services.at(at, &present.name, Some(present))?.changed
    }

    pub fn policies_at(&self, namespace: &str, at: Timestamp) -> NamespacePolicies {
        let (mut then, present) = (Self::default(), self.policies(namespace));
        let changed = self.past.policies.changed_since(at, |policy| policy.name.namespace == namespace);
        for name in present.policies.iter().map(|policy| &policy.name).chain(changed) {
            let policy = self.past.policies.at(at, name, self.policies.by_name.get(name));
            then.policies.by_name.extend(policy.map(|policy| (name.clone(), policy.clone())));
        }
        let labels = self.past.namespaces.at(at, &Name::new("", namespace), Some(&present.labels));
        then.policies.namespaces.extend(labels.map(|labels| (namespace.to_owned(), labels.clone())));
        let NamespacePolicies { labels, policies, .. } = then.policies.of(namespace);
        NamespacePolicies { labels, policies, ..present }
    }

    /// `present` is who holds the address now. It may know more of another node's pod than the index does.
    pub fn holder_at(&self, present: IpOwner, address: IpAddr, port: u16, at: Timestamp) -> IpOwner {
        let mut then = Self::default();
        present.node.iter().for_each(|node| then.nodes.insert(node.clone()));
        let has_address = |slice: &Slice| slice.member(address).is_some();
        let was_dialled =
            |service: &Service| addresses(service).contains(&address) || node_ports(service).contains(&port);
        let served = self.past.slices.since(at).filter_map(|(.., slice)| slice.filter(|it| has_address(it)));
        let services: BTreeSet<_> = (self.services.at(address).chain(self.services.with_node_port(port)))
            .map(|service| &service.name)
            .chain(self.past.services.changed_since(at, was_dialled))
            .chain(self.endpoints.at(address).map(|(slice, _)| slice).chain(served).map(|it| &it.service))
            .collect();
        services.into_iter().for_each(|name| self.restore_service(&mut then, name, at));

        let held = self.past.pods.changed_since(at, |pod| held_addresses(pod).contains(&address));
        let pods: BTreeSet<_> = self.pods.at(address).map(|pod| &pod.name).into_iter().chain(held).collect();
        let pod_then = |name| self.past.pods.at(at, name, self.pods.get(name));
        pods.into_iter().filter_map(pod_then).for_each(|pod| then.pods.insert(pod.clone()));

        let IpOwner { service, sharing, headless, pod: listed, .. } = then.holder(address, port, at);
        let listed_now = self.holder(address, port, at).pod.map(|pod| pod.name);
        let is_local = |pod: &Pod| self.pods.get(&pod.name).is_some();
        let pod = match (listed, present.pod.clone()) {
            // The kubelet's news of a pod comes late, so only what others write is taken from then.
            (Some(old), Some(new)) if old.name == new.name && old.uid == new.uid => {
                Some(Pod { labels: old.labels, ..new })
            }
            (Some(old), Some(new)) if old.name == new.name && old.uid.is_empty() => Some(new),
            // A slice that still names a pod which is gone only lags.
            (Some(old), new) if old.uid.is_empty() && listed_now.as_ref() == Some(&old.name) => new,
            (Some(old), _) => Some(old),
            // A pod has its address before its status says so.
            (None, new) => new.filter(|new| {
                !is_local(new)
                    || self.past.pods.at(at, &new.name, Some(new)).is_some_and(|it| it.uid == new.uid)
            }),
        };
        let former = present.former.clone().filter(|former| former.at <= at);
        IpOwner { service, sharing, headless, pod, former, ..present }
    }

    /// Puts a Service and its slices into `then`, as they were.
    fn restore_service(&self, then: &mut Self, name: &Name, at: Timestamp) {
        if let Some(service) = self.past.services.at(at, name, self.services.get(name)) {
            then.services.insert(service.clone(), None);
        }
        let changed = self.past.slices.changed_since(at, |slice| slice.service == *name);
        for slice in self.endpoints.slices_of(name).chain(changed).collect::<BTreeSet<_>>() {
            let old = self.past.slices.at(at, slice, self.endpoints.get(slice));
            if let Some(old) = old.filter(|old| old.service == *name) {
                then.endpoints.insert(slice.clone(), old.clone());
            }
        }
    }
}
