//! What the parsers' files expect of the parts of their crates that do I/O.

use crate::prelude::*;

#[derive(Debug)]
pub enum Error {
    MixedFamilies,
}

pub type Result<T> = io::Result<T>;

pub trait Context: Sized {
    fn context(self, _: &str) -> Self {
        self
    }
}

impl<T> Context for Result<T> {}

pub struct Host;

impl Host {
    pub fn root(&self) -> &Path {
        Path::new("")
    }
}

pub struct Found {
    pub listener: Listener,
    pub inode: u64,
}

pub fn waiting_state(protocol: Protocol) -> u8 {
    if protocol == Protocol::Udp { 7 } else { 10 }
}

pub mod sys {
    pub const AF_INET6: u8 = libc::AF_INET6 as u8;

    pub fn address(_: u8, bytes: &[u8]) -> Option<std::net::IpAddr> {
        tracer_evidence::net::ip_from_bytes(bytes)
    }
}

/// A `/proc` with one process, in which every file has the same text.
pub mod procfs {
    use std::cell::RefCell;

    use crate::prelude::*;

    thread_local!(pub static TEXT: RefCell<String> = RefCell::default());

    pub fn pids() -> impl Iterator<Item = u32> {
        0..1
    }

    pub fn namespace(_: u32, _: &str) -> io::Result<u64> {
        Ok(1)
    }

    pub fn netns(_: u32) -> Option<NetnsId> {
        Some(NetnsId(1))
    }

    pub fn read(_: impl AsRef<Path>) -> Option<String> {
        Some(TEXT.with_borrow(String::clone))
    }

    pub fn read_up_to(path: String, _: u64) -> Option<String> {
        read(path)
    }

    pub fn lines(_: &str, _: u64) -> io::Result<std::vec::IntoIter<String>> {
        Ok(TEXT.with_borrow(|text| Vec::from_iter(text.lines().map(str::to_owned))).into_iter())
    }
}

pub mod ends {
    pub type Ends = serde_json::Value;
}

pub mod files {
    /// A root in which every file has this text.
    pub struct Etc(pub String);

    impl Etc {
        pub fn read_regular(&self, _: &str) -> std::io::Result<String> {
            Ok(self.0.clone())
        }

        pub fn list(&self, _: &str) -> std::io::Result<Vec<String>> {
            Ok(vec!["a.server".to_owned(), "b.override".to_owned()])
        }

        pub fn root_has(&self, _: &str) -> bool {
            true
        }
    }
}

pub mod slots {
    use std::net::IpAddr;

    use tracer_evidence::net::NetnsId;
    use tracer_evidence::packet::Origin;

    /// A node with one holder in every slot.
    pub struct SlotTable(pub Origin);

    impl SlotTable {
        pub fn node(&self) -> NetnsId {
            NetnsId(1)
        }

        pub fn holder(&self, _: u32) -> Option<&Origin> {
            Some(&self.0)
        }

        pub fn origin_of_address(&self, _: IpAddr) -> Option<Origin> {
            Some(self.0.clone())
        }

        pub fn interface_name(&self, _: NetnsId, ifindex: u32) -> String {
            format!("if{ifindex}")
        }

        pub fn is_flooded(&self, _: u32, _: IpAddr) -> bool {
            false
        }
    }
}

pub mod connects {
    use std::net::SocketAddr;

    use tracer_common::packet::Flow;
    use tracer_evidence::packet::Origin;

    /// A node with no socket load balancing.
    pub struct Translations;

    impl Translations {
        pub fn refresh(&mut self) -> bool {
            false
        }

        pub fn dialled(&self, _: &Origin, _: &Flow, _: u64) -> Option<SocketAddr> {
            None
        }
    }
}
