//! Decides whose failure it is, and diagnoses those of this node.

use std::sync::Arc;

use anyhow::{Context, Result};
use tracer_diagnose::kernel::{self, Layer};
use tracer_diagnose::report::Severity;
use tracer_evidence::host::Role;
use tracer_evidence::net::{Direction, Flow};
use tracer_evidence::packet::{Attempt, Ending, Event as Seen, Failure, Origin, Segment};
use tracer_evidence::question::Subject;
use tracer_evidence::request::{Ask, WhoHolds};

use super::{Agent, Witness, stalls};
use crate::agent::answer::Session;
use crate::agent::outlets::Loss;
use crate::event::Event;
use crate::protocol::{Call, Feed};

impl Agent {
    pub(super) async fn report(self: &Arc<Self>, mut failure: Failure, witness: Witness) {
        if witness == Witness::Kernel {
            failure = self.as_dialled(failure).await;
            if let Some(event) = self.as_routine(&failure).await {
                if failure.attempt.ending == Ending::Accepted {
                    return self.report_hairpin(event, failure.attempt).await;
                }
                self.failures.live.send(Feed::Event(Box::new(event))).ok();
                return;
            }
            if let Some(node) = self.clients_node(&failure.attempt).await
                && (client_will_notice(&failure) || self.tell(&node, &failure).await.is_ok())
            {
                return;
            }
            // In a storm, a pod's newer failures push this one's evidence out while it waits its turn.
            self.observer().inspect(|observer| observer.recall(&failure)).ok();
        }
        // Loopback parts a packet from its socket, so the kernel learns the sender only from the refusal.
        if failure.attempt.sender.is_none() && failure.attempt.origin == Origin::Local(self.host.node()) {
            let flow = failure.attempt.flow;
            let sender = self.blocking(move |agent| Ok(agent.observer()?.trace(flow).sender));
            failure.attempt.sender = sender.await.ok().flatten();
        }
        let snapshot = self.gather(Subject::Failure(failure.attempt.clone())).await;
        let report = tracer_diagnose::diagnose(&snapshot).ok();
        let Some(mut event) = report.and_then(|report| Event::of(report, &failure, &self.node)) else {
            return;
        };
        // A pod that is starting fails its probes, and the kubelet reports those itself.
        if is_kubelets_probe(&failure.attempt, &event, &self.node) {
            event.severity = Severity::Note;
        }
        self.failures.publish(event, failure.attempt, &snapshot);
    }

    /// The other node that an attempt came from.
    async fn clients_node(self: &Arc<Self>, attempt: &Attempt) -> Option<String> {
        let Origin::Remote { .. } = attempt.origin else { return None };
        let (cluster, client) = (self.cluster.as_ref()?, attempt.flow.client.ip());
        let holder = match cluster.holder_cached(client, 0).ok()? {
            cached if cached.node_name().is_some() => cached,
            // Where pods' addresses ignore nodes' ranges, only the API server knows.
            _ => {
                let request = WhoHolds { address: client, port: 0 }.into();
                WhoHolds::unwrap(&self.answer_sparingly(&Session::new(self), &request).await.ok()?)?.clone()
            }
        };
        holder.node_name().filter(|node| *node != self.node).map(str::to_owned)
    }

    async fn tell(&self, node: &str, failure: &Failure) -> Result<()> {
        Ok(self.connect(node).await?.send(&Call::Notice(failure.clone().into())).await?)
    }

    /// Takes over a failure that another node saw, in the form in which it began here.
    pub(in crate::agent) async fn take_notice(self: &Arc<Self>, failure: Failure) -> Result<()> {
        let attempt = self
            .blocking(move |agent| agent.trace_back(failure.attempt.flow, failure.attempt.ending))
            .await?;
        let sent =
            self.failures.notices.try_send(Failure { attempt, count: failure.count, drop: failure.drop });
        Ok(sent.inspect_err(|_| Loss::Notice.add(failure.count))?)
    }

    pub(super) fn trace_back(&self, flow: Flow, ending: Ending) -> Result<Attempt> {
        let (trace, topology, node) = (self.observer()?.trace(flow), self.topology(), self.host.node());
        let first =
            trace.sightings.iter().find(|seen| seen.direction == Direction::Request && seen.netns == node);
        let flow = match first {
            Some(seen) => seen.conntrack.map_or(seen.flow, |entry| entry.original),
            None => self.conntrack(flow)?.map_or(flow, |entry| entry.original),
        };
        let origin = match first.map(|seen| &seen.event) {
            Some(Seen::Entered { interface }) => {
                let link = topology.links.iter().find(|link| link.netns == node && link.name == *interface);
                match link.context("its interface is gone")?.role {
                    Role::Pod(netns) => Origin::Local(netns),
                    _ => Origin::Remote { interface: interface.clone() },
                }
            }
            // Ordinary datagrams leave no sighting, so here the address has to do.
            _ => {
                match topology.sandboxes.iter().find(|sandbox| sandbox.addresses.contains(&flow.client.ip()))
                {
                    Some(sandbox) => Origin::Local(sandbox.netns),
                    None => Origin::Remote { interface: String::new() },
                }
            }
        };
        Ok(Attempt { at: tracer_evidence::Timestamp::now(), origin, flow, ending, sender: trace.sender })
    }
}

/// The client's node sees refusals and silence for itself. It cannot see a drop.
fn client_will_notice(failure: &Failure) -> bool {
    if stalls::is_of_replies(failure) {
        return false;
    }
    failure.drop.as_ref().is_none_or(|sighting| match &sighting.event {
        Seen::Dropped(drop) => sighting.segment == Segment::Syn && kernel::layer(drop) == Layer::NoSocket,
        _ => true,
    })
}

/// In k3s, the kubelet is part of one process.
fn is_kubelets_probe(attempt: &Attempt, event: &Event, node: &str) -> bool {
    let is_kubelet = |command: &str| command == "kubelet" || command.starts_with("k3s");
    attempt.sender.as_ref().is_some_and(|sender| is_kubelet(&sender.command))
        && event.parties.service.is_none()
        && (attempt.flow.server.ip().is_loopback() || event.parties.backend_node.as_deref() == Some(node))
}
