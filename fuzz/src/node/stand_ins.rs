//! A node with one pod, on which entering a namespace changes nothing and every file has the same text.

use std::sync::atomic::AtomicBool;

use crate::netlink::Socket;
use crate::prelude::*;
use crate::{Context, Result, last_scan, listener, procfs};

pub const NODE: NetnsId = NetnsId(1);
pub const POD: NetnsId = NetnsId(2);

#[derive(Default)]
pub struct Host {
    pub namespaces: Namespaces,
    pub unresolved: Arc<AtomicBool>,
    pub last_scan: Mutex<last_scan::LastScan>,
    pub socket_owners: Mutex<listener::Owners>,
}

impl Host {
    pub fn node(&self) -> NetnsId {
        NODE
    }

    pub fn root(&self) -> &Path {
        Path::new("")
    }

    pub fn enter<T>(&self, _: NetnsId, work: impl FnOnce() -> T) -> Result<T> {
        Ok(work())
    }

    pub fn netlink(&self, _: NetnsId, protocol: i32) -> Result<Socket> {
        Socket::open(protocol).context("open a netlink socket")
    }

    pub fn sysctl(&self, _: NetnsId, name: &str) -> Option<String> {
        procfs::read(name)
    }

    pub async fn as_actor<T>(
        &self,
        _: &ProbeIdentity,
        work: impl FnOnce(Resolver) -> Result<T>,
    ) -> Result<T> {
        work(Resolver { etc: files::Etc })
    }
}

pub struct Resolver {
    pub etc: files::Etc,
}

#[derive(Default)]
pub struct Namespaces;

pub struct NetnsPath {
    pub netns: NetnsId,
}

impl Namespaces {
    pub fn named(&self) -> impl Iterator<Item = (String, NetnsPath)> {
        std::iter::empty()
    }

    pub fn search(&self) -> impl Iterator<Item = (NetnsPath, File)> {
        std::iter::once((NetnsPath { netns: POD }, any_file()))
    }

    pub fn remember(&self, _: Vec<NetnsPath>) {}
}

fn any_file() -> File {
    net::SOCKET.as_fd().try_clone_to_owned().unwrap().into()
}

pub mod files {
    use crate::prelude::*;
    use crate::{Result, procfs};

    pub struct Etc;

    impl Etc {
        pub fn open(_: &Path, _: Option<String>) -> Result<Self> {
            Ok(Self)
        }

        pub fn root_has(&self, _: &str) -> bool {
            true
        }

        pub fn list(&self, _: &str) -> io::Result<Vec<String>> {
            Ok(vec!["a.conflist".to_owned()])
        }

        pub fn read(&mut self, name: &str) -> Option<String> {
            procfs::read(name)
        }

        pub fn read_regular(&self, path: &str) -> io::Result<String> {
            Ok(procfs::read(path).unwrap_or_default())
        }

        /// That of a socket, which is what nscd has.
        pub fn metadata(&self, _: &str) -> Option<fs::Metadata> {
            super::any_file().metadata().ok()
        }
    }
}

pub mod socket {
    use crate::prelude::*;

    pub fn failed(errno: Errno) -> Outcome {
        Outcome::Failed { errno: errno.raw_os_error(), message: errno.to_string() }
    }
}
