//! tracer-host's readers of a node, compiled from their own files on top of a kernel that the input plays.
//!
//! Those files name each other from the crate's root, so a target takes this in as a module, with all its names.
#![allow(dead_code, unused_imports, reason = "only part of the crate is here")]

pub mod aya;
pub mod kernel;
mod stand_ins;

#[path = "../../../tracer-host/src"]
mod host {
    pub mod dns {
        pub use crate::node::stand_ins::files;

        pub mod nscd;
    }

    pub mod http {
        pub mod certificate;
        pub mod trust;
    }

    pub mod probe {
        use crate::node::stand_ins::socket;

        pub mod error_queue;
        pub mod padded_syn;
    }

    pub mod capacity;
    pub mod changes;
    pub mod conntrack;
    pub mod counter;
    pub mod decision;
    pub mod drop_counters;
    pub mod error;
    pub mod ethtool;
    pub mod ipvs;
    pub mod last_scan;
    pub mod link;
    pub mod listener;
    pub mod neighbour;
    pub mod netlink;
    pub mod own_stack;
    pub mod pod;
    pub mod process;
    #[path = "prelude.rs"]
    pub mod real_prelude;
    #[path = "sys.rs"]
    pub mod real_sys;
    pub mod rib;
    pub mod route;
    pub mod survey;
    pub mod tc;
    pub mod topology;
    pub mod tunnel;
}

pub mod prelude {
    pub(crate) use super::kernel as net;
    pub(crate) use super::real_prelude::*;

    // For tracer-rules' file.
    pub(crate) use super::netlink::{Attr, Socket};
    pub(crate) use std::collections::HashMap;
    pub(crate) use tracer_evidence::host::{Link, Route, RouteQuery};
    pub(crate) use tracer_evidence::net::Protocol;
}

pub mod sys {
    pub use super::kernel::enable;
    pub use super::real_sys::*;
}

pub use aya::programs;
pub(crate) use error::{Context, Error, Result};
pub use host::*;
pub use last_scan::Scan;
pub use stand_ins::{Host, NODE, POD};
pub use tracer_fuzz::procfs;
