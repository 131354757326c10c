//! The parsers that are private to their crates, compiled here from their own files.
//!
//! That keeps them private, and spares the build aya. `stand_ins` supplies the little that those files expect around them.

#![allow(dead_code, unused_imports, clippy::new_without_default, reason = "only part of each crate is here")]

extern crate self as tracer_host;

pub mod edits;
mod prelude;
pub mod rule_world;
mod stand_ins;

pub use stand_ins::{Context, Error, Host, Result, connects, procfs, slots, sys};

#[path = "../../tracer-host/src"]
mod host {
    pub mod dns {
        pub use crate::stand_ins::files;

        pub mod captured;
        pub mod corefile;
        pub mod hosts;
        pub mod library;
        pub mod nsswitch;
        pub mod resolv_conf;
        pub mod wire;

        const MAX_ADDRESSES: usize = 64;
        const MAX_NAME_LEN: usize = 253;
    }

    pub mod netlink {
        mod attr;
        mod message;

        pub use attr::{Attr, Attrs, field};
    }

    pub mod listener {
        use crate::prelude::*;
        use crate::stand_ins::{Found, waiting_state};

        mod table;

        pub fn read(protocol: Protocol, family: u8) {
            table::read(protocol, family).ok();
        }
    }

    pub mod cgroup;
    pub mod environment;
    #[path = "http/message.rs"]
    pub mod http;
    pub mod pod;
    pub mod process;
}
pub use host::{cgroup, dns, environment, http, listener, netlink, pod, process};

#[path = "../../tracer-observe/src"]
pub mod observe {
    pub mod addresses;
    pub mod btf;
    pub mod clock;
    pub mod closings;
    pub mod decode;
    #[path = "dns/frame.rs"]
    pub mod frame;
    pub mod stalls;
    pub mod symbols;
}
pub use observe::{addresses, btf, clock, closings, stalls, symbols};

#[path = "../../tracer-rules/src"]
mod rules {
    pub mod ages;
    #[path = "decode/all_local.rs"]
    pub mod all_local;
    pub mod decode;
    pub mod eval;
    pub mod model;
    pub mod owner;
    pub mod print;
}
pub use rules::{ages, all_local, decode, eval, model, owner, print};

#[path = "../../tracer-history/src"]
pub mod history {
    use crate::stand_ins::ends;

    pub mod compat;
    pub mod edges;
    pub mod frame;
    mod gaps;
    pub mod load;
    mod record;
    pub mod store;
    mod ticks;
}
pub use history::compat;
