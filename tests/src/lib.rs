//! A two-node Kubernetes made of namespaces, and the helpers that break connections in it.

pub mod addresses;
pub mod app;
pub mod bench;
pub mod cluster;
pub mod host;
pub mod plain_host;
pub mod process;
pub mod scenario;
pub mod settings;
pub mod wait;
