//! The kinds of object that route requests: where the API serves each, and where the index keeps it.

use std::collections::HashSet;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use tracer_evidence::Timestamp;
use tracer_evidence::cluster::Name;
use tracer_evidence::ingress::RouteKind;

use super::convert;
use crate::index::Index;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ingress,
    HttpRoute,
    Gateway,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Ingress, Self::HttpRoute, Self::Gateway];

    pub fn plural(self) -> &'static str {
        ["ingresses", "httproutes", "gateways"][self as usize]
    }

    /// Gateway API before 1.0 serves only the second version.
    pub fn resources(self) -> impl Iterator<Item = ApiResource> {
        let (group, kind, versions): (_, _, &[&str]) = match self {
            Self::Ingress => ("networking.k8s.io", "Ingress", &["v1"]),
            Self::HttpRoute => (convert::GATEWAY_GROUP, "HTTPRoute", &["v1", "v1beta1"]),
            Self::Gateway => (convert::GATEWAY_GROUP, "Gateway", &["v1", "v1beta1"]),
        };
        versions.iter().map(move |version| {
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), self.plural())
        })
    }

    fn of_route(self) -> Option<RouteKind> {
        [Some(RouteKind::Ingress), Some(RouteKind::HttpRoute), None][self as usize]
    }

    /// `None` deletes it.
    pub fn put(self, index: &mut Index, name: Name, object: Option<&DynamicObject>, now: Option<Timestamp>) {
        match self.of_route() {
            Some(kind) => index.put_route(kind, name, object.map(|it| convert::route(kind, it)), now),
            None => index.routes.put_gateway(name, object.map(convert::gateway)),
        }
    }

    pub fn retain(self, index: &mut Index, listed: &HashSet<Name>, now: Option<Timestamp>) {
        let known: Vec<Name> = match self.of_route() {
            Some(kind) => index.routes.names(kind).cloned().collect(),
            None => index.routes.gateway_names().cloned().collect(),
        };
        for name in known.into_iter().filter(|name| !listed.contains(name)) {
            self.put(index, name, None, now);
        }
    }
}
