//! Reads a node's namespaces, sockets and routes, and probes from them.

pub mod netlink;
