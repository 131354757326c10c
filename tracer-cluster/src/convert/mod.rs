//! Cuts the API's objects down to the evidence types. What cannot be parsed is left out.

mod parsed;
mod pod;
mod policy;
mod route;
mod service;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tracer_evidence::cluster::EXCLUDED_FROM_LOAD_BALANCERS;
use tracer_evidence::net::Protocol;

use crate::prelude::*;

pub use parsed::Parsed;
pub use pod::pod;
pub use policy::policy;
pub use route::{gateway, route};
pub use service::{service, slice};

/// On the API's mirror of a static pod: the UID that the kubelet uses.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// An object of the whole cluster has an empty namespace.
pub fn name_of(metadata: &ObjectMeta) -> Name {
    Name::new(metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default())
}

/// A static pod goes by the kubelet's UID, under which `kubectl describe` also looks for its Events.
pub fn uid_of(metadata: &ObjectMeta) -> Option<String> {
    let mirrored = metadata.annotations.as_ref().and_then(|all| all.get(MIRROR_ANNOTATION));
    let is_nodes = metadata.owner_references.iter().flatten().any(|owner| owner.kind == "Node");
    // Any pod may claim to be a mirror. The kubelet's UIDs are bare hashes, so none can be that of an ordinary pod.
    let is_hash = |uid: &&String| !uid.is_empty() && uid.bytes().all(|byte| byte.is_ascii_hexdigit());
    mirrored.filter(|uid| is_nodes && is_hash(uid)).or(metadata.uid.as_ref()).cloned()
}

pub fn node(node: core::Node) -> Node {
    let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
    let mut listed = status.addresses.unwrap_or_default();
    listed.sort_by_key(|entry| entry.type_ != "InternalIP");
    let is_excluded =
        node.metadata.labels.as_ref().is_some_and(|it| it.contains_key(EXCLUDED_FROM_LOAD_BALANCERS));
    let labels = node.metadata.labels.into_iter().flatten();
    let ranges = spec.pod_cidrs.unwrap_or_else(|| spec.pod_cidr.into_iter().collect());
    Node {
        name: node.metadata.name.unwrap_or_default(),
        addresses: listed.iter().filter_map(|entry| address(&entry.address)).unique().collect(),
        pod_ranges: ranges.iter().filter_map(|text| cidr(text)).collect(),
        groups: labels.filter(|(key, value)| names_group(key) || Node::marks_virtual(key, value)).collect(),
        ready: status.conditions.iter().flatten().any(|is| is.type_ == "Ready" && is.status == "True"),
        is_excluded,
        has_cloud_route: status
            .conditions
            .iter()
            .flatten()
            .any(|is| is.reason.as_deref() == Some("RouteCreated")),
    }
}

/// Each provider has its own label for a pool. The other labels would fill every agent's memory.
fn names_group(label: &str) -> bool {
    let name = label.rsplit('/').next().unwrap_or(label);
    let is_standard = matches!(name, "arch" | "instance-type" | "os" | "zone") && !label.contains("beta.");
    let pools = ["pool", "pool-name", "nodegroup", "node-group", "instancegroup"];
    is_standard || pools.iter().any(|end| name.ends_with(end))
}

fn address(text: &str) -> Option<IpAddr> {
    text.parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// The API allows spaces around a source range, and host bits in any.
fn cidr(text: &str) -> Option<IpNet> {
    text.trim().parse().ok().map(|cidr: IpNet| cidr.trunc())
}

fn port(number: i32) -> Option<u16> {
    u16::try_from(number).ok().filter(|port| *port != 0)
}

pub fn port_ref(value: IntOrString) -> Option<PortRef> {
    match value {
        IntOrString::Int(number) => port(number).map(PortRef::Number),
        IntOrString::String(name) => (!name.is_empty()).then_some(PortRef::Name(name)),
    }
}

fn protocol(text: Option<&str>) -> Protocol {
    match text {
        Some("UDP") => Protocol::Udp,
        Some("SCTP") => Protocol::Sctp,
        _ => Protocol::Tcp,
    }
}
