//! The state of this node and its agent, for reports and for `tracer doctor`.

use std::io::ErrorKind;

use tracer_evidence::checkup::{Checkup, Contact};
use tracer_evidence::rules::Inventory;
use tracer_peer::Error;
use tracer_plugins::{DEFAULT_PROXY, signatures};

use super::profile::{cni, without_service_addresses};
use crate::node::LocalNode;
use crate::peers::Peers;
use crate::prelude::*;

/// A process that has turned into a daemon within `lag` may be missing.
pub fn describe(node: &LocalNode, sources: Vec<Source>, probes: bool, lag: Duration) -> NodeState {
    let netns = node.host.node();
    let unreadable = |error: tracer_rules::Error| Inventory {
        unreadable: vec![error.to_string()],
        ..Inventory::default()
    };
    let topology = node.topology();
    let own = topology.links.iter().filter(|link| link.netns == netns && !matches!(link.role, Role::Pod(_)));
    NodeState {
        netns,
        sources,
        inventory: node.rules.inventory(netns).unwrap_or_else(unreadable),
        daemons: node.host.daemons(signatures(), lag),
        ipvs: node.host.ipvs_active(),
        probes,
        translates_in_sockets: node.observer().is_ok_and(|observer| observer.sees_translations()),
        links: without_service_addresses(own.cloned()),
    }
}

pub fn examine(node: &LocalNode, state: NodeState) -> Checkup {
    let netns = node.host.node();
    let settings = cni(node).unwrap_or_default().settings.into_iter();
    let is_plugin = |path: &str| path.split_once('.').is_some_and(|(_, key)| key == "type");
    let device = DEFAULT_PROXY.signature().ipvs_device;
    Checkup {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        kernel: node.host.sysctl(netns, "kernel/osrelease"),
        cni_plugins: settings.filter(|(path, _)| is_plugin(path)).map(|(_, name)| name).collect(),
        ipvs_device: node.host.links(netns).is_ok_and(|all| all.iter().any(|it| Some(&*it.name) == device)),
        standalone: node.cluster.is_none(),
        state,
    }
}

pub async fn call_peer(peers: &Peers, node: &str) -> Result<Contact> {
    let Err(error) = peers.connect(node).await else { return Ok(Contact::Made) };
    match error.downcast_ref() {
        Some(Error::Connect { address, cause }) if cause.kind() == ErrorKind::ConnectionRefused => {
            Ok(Contact::Refused(*address))
        }
        Some(Error::Connect { address, .. } | Error::Timeout { address, .. }) => {
            Ok(Contact::Unanswered(*address))
        }
        _ => Err(error),
    }
}
