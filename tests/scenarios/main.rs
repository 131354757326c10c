//! Each scenario breaks a connection, checks what a real client sees and what tracer says, and mends it.

/// What every scenario uses.
mod prelude {
    pub use anyhow::{Context, Result, ensure};
    pub use serde_json::json;
    pub use tracer_tests::addresses::*;
    pub use tracer_tests::cluster::pod::{Health, Pod};
    pub use tracer_tests::scenario::*;
    pub use tracer_tests::settings::*;
}

mod api_faults;
mod beyond_nodes;
mod capacity;
mod captures;
mod causes;
mod check;
mod checksums;
mod churn;
mod dns_names;
mod dns_paths;
mod dns_resolvers;
mod dns_traffic;
mod dual_stack;
mod firewall_managers;
mod firewalls;
mod forms;
mod full_tables;
mod gateways;
mod guards;
mod guest;
mod hairpin_events;
mod hairpins;
mod harmless;
mod history_file;
mod ingresses;
mod kube_proxy;
mod leftovers;
mod lives;
mod monitoring;
mod mtu;
mod muting;
mod old_kernels;
mod other_mode;
mod outlets;
mod overlays;
mod past;
mod policies;
mod policy_routing;
mod relays;
mod releases;
mod requests;
mod resilience;
mod routes;
mod services;
mod sidecars;
mod sockets;
mod stale_udp;
mod stalls;
mod standalone;
mod stories;
mod storms;
mod tail;
mod timeline;
mod top;
mod tunnel_kinds;
mod web;
