//! Tells what differs between two versions of an object, for the agent's history.

#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use tokio::sync::broadcast;
use tracer_evidence::change::{Change, EndpointState, Object, Setting};
use tracer_evidence::cluster::{Container, Pod, Service};

use super::{Index, Member, Slice};
use crate::prelude::*;

/// How many changes may wait for their reader, which learns how many it missed.
const QUEUE: usize = 2048;

/// It has no queue until it has a reader, since each look at the past makes an index of its own.
#[derive(Default)]
pub struct Changes(OnceLock<broadcast::Sender<Change>>);

impl Changes {
    pub fn subscribe(&self) -> broadcast::Receiver<Change> {
        self.0.get_or_init(|| broadcast::Sender::new(QUEUE)).subscribe()
    }

    /// `now` is `None` during the first list, whose objects are not changes.
    pub(super) fn note(&self, now: Option<Timestamp>, object: Object, all: impl IntoIterator<Item = What>) {
        let Some((at, queue)) = now.zip(self.0.get()) else { return };
        for what in all {
            queue.send(Change { at, object: object.clone(), what }).ok();
        }
    }
}

/// The changes between two versions, either of which may be absent.
pub(super) fn between<T>(old: Option<&T>, new: Option<&T>, edits: impl Fn(&T, &T) -> Vec<What>) -> Vec<What> {
    match (old, new) {
        (None, None) => Vec::new(),
        (None, Some(_)) => vec![What::Created],
        (Some(_), None) => vec![What::Deleted],
        (Some(old), Some(new)) => edits(old, new),
    }
}

pub(super) fn of_pod(old: &Pod, new: &Pod) -> Vec<What> {
    if old.uid != new.uid {
        return vec![What::Deleted, What::Created];
    }
    let mut all = Vec::new();
    if new.terminating && !old.terminating {
        all.push(What::Terminating);
    }
    for (before, after) in old.containers.iter().zip(&new.containers) {
        all.extend(of_container(before, after));
    }
    if old.labels != new.labels {
        let labels = new.labels.iter().map(|(key, value)| format!("{key}={value}")).join(",");
        all.push(What::Edited(format!("changed its labels to {labels}")));
    }
    if (old.ready, &old.unready_message) != (new.ready, &new.unready_message) {
        all.push(if new.ready { What::Ready } else { What::NotReady(new.unready_message.clone()) });
    }
    all
}

fn of_container(old: &Container, new: &Container) -> impl Iterator<Item = What> {
    let exit = new.last_exit.clone().filter(|_| old.last_exit != new.last_exit);
    let has_started = new.running && (!old.running || old.restarts != new.restarts);
    let exited = exit.map(|exit| What::Exited { container: new.name.clone(), exit });
    exited.into_iter().chain(has_started.then(|| What::Started { container: new.name.clone() }))
}

pub(super) fn of_service(old: &Service, new: &Service) -> Vec<What> {
    let mut all = Vec::new();
    if old.selector != new.selector {
        all.push(What::Selector { from: old.selector.clone(), to: new.selector.clone() });
    }
    let ports = |service: &Service| {
        let mut each = service.ports.iter().map(|port| {
            let app = port.app_protocol.as_ref().map(|app| format!(" ({app})")).unwrap_or_default();
            format!("{}/{} → {}{app}", port.port, port.protocol, port.target)
        });
        each.join(", ")
    };
    let policy = |is_local| if is_local { "Local" } else { "Cluster" }.to_owned();
    let ranges = |service: &Service| format!("[{}]", service.source_ranges.iter().join(", "));
    let local = |is_local: bool| is_local.then_some(Setting::LocalTraffic);
    let (external, internal) = (new.external_traffic_local, new.internal_traffic_local);
    let fields = [
        ("ports", Some(Setting::Ports), ports(old), ports(new)),
        ("externalTrafficPolicy", local(external), policy(old.external_traffic_local), policy(external)),
        ("internalTrafficPolicy", local(internal), policy(old.internal_traffic_local), policy(internal)),
        ("loadBalancerSourceRanges", Some(Setting::SourceRanges), ranges(old), ranges(new)),
    ];
    for (field, setting, from, to) in fields.into_iter().filter(|(.., from, to)| from != to) {
        let words = format!("changed its {field} from {from} to {to}");
        all.push(setting.map_or(What::Edited(words.clone()), |setting| What::Changed(setting, words)));
    }
    all
}

fn state(member: &Member) -> EndpointState {
    match member {
        Member { terminating: true, .. } => EndpointState::Terminating,
        Member { ready: true, .. } => EndpointState::Ready,
        _ => EndpointState::NotReady,
    }
}

impl Index {
    /// Call it once `new` is in the index, since an endpoint that another slice holds has only moved.
    pub(super) fn note_endpoints(&self, old: Option<&Slice>, new: Option<&Slice>, now: Timestamp) {
        let note = |slice: &Slice, member: &Member, state| {
            let (pod, node) = (slice.pod_of(member), member.node.as_deref().map(str::to_owned));
            let what = What::Endpoint { address: member.address, pod, node, state };
            self.changes.note(Some(now), Object::Service(slice.service.clone()), [what]);
        };
        if let Some(old) = old {
            let gone =
                old.members.iter().filter(|member| !self.endpoints.serves(&old.service, member.address));
            gone.for_each(|member| note(old, member, EndpointState::Gone));
        }
        let Some(new) = new else { return };
        for member in &new.members {
            let before = old.and_then(|old| old.member(member.address));
            if before.is_none_or(|before| (state(before), &before.pod) != (state(member), &member.pod)) {
                note(new, member, state(member));
            }
        }
    }
}
