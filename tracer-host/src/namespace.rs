//! Finds network namespaces, and runs code inside them.
//!
//! Only paths are remembered. An open descriptor would keep a dead pod's namespace, and its veth, alive.

use std::collections::HashMap;
use std::os::unix::fs::OpenOptionsExt;
use std::panic;
use std::path::PathBuf;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::netlink::Socket;
use crate::prelude::*;
use crate::{Context, Error, Host, Result, procfs};

const OWN: &str = "/proc/thread-self/ns/net";
/// The second is the host's, as seen from a container that shares its PID namespace.
const NAME_DIRECTORIES: [&str; 2] = ["/run/netns", "/proc/1/root/run/netns"];

/// A path that led to a namespace when it was last looked at.
#[derive(Clone)]
pub struct NetnsPath {
    pub netns: NetnsId,
    pub path: PathBuf,
}

pub struct Namespaces {
    pub node: NetnsId,
    node_file: File,
    /// The device of the file system that all namespaces are on.
    nsfs: u64,
    known: Mutex<HashMap<NetnsId, NetnsPath>>,
}

impl Namespaces {
    pub fn new() -> Result<Self> {
        let action = "open the agent's network namespace under /proc";
        let node_file = File::open(OWN).context(action)?;
        let metadata = node_file.metadata().context(action)?;
        Ok(Self { node: NetnsId(metadata.ino()), nsfs: metadata.dev(), node_file, known: Mutex::default() })
    }

    /// The namespaces that `ip netns` would list. One may appear more than once.
    pub fn named(&self) -> impl Iterator<Item = (String, NetnsPath)> {
        let entries = NAME_DIRECTORIES.iter().flat_map(fs::read_dir).flatten().flatten();
        entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, self.place(entry.path())?)))
    }

    /// Every namespace, cheapest first: processes are listed only if the caller reads that far.
    pub fn search(&self) -> impl Iterator<Item = (NetnsPath, File)> {
        let known: Vec<NetnsPath> = self.known.lock().values().cloned().collect();
        let mut opened = HashSet::from([self.node]);
        known.into_iter().chain(self.discover()).filter_map(move |place| {
            if opened.contains(&place.netns) {
                return None;
            }
            let file = self.open_place(&place)?;
            opened.insert(place.netns);
            Some((place, file))
        })
    }

    /// Replaces the remembered paths, so that those of dead pods go.
    pub fn remember(&self, places: Vec<NetnsPath>) {
        *self.known.lock() = places.into_iter().map(|place| (place.netns, place)).collect();
    }

    pub fn open(&self, netns: NetnsId) -> Result<File> {
        if netns == self.node {
            return self.node_file.try_clone().context("open the node's network namespace");
        }
        let known = self.known.lock().get(&netns).cloned();
        let mut places = known.into_iter().chain(self.discover().filter(|place| place.netns == netns));
        places.find_map(|place| self.open_place(&place)).ok_or(Error::NetnsGone(netns))
    }

    fn discover(&self) -> impl Iterator<Item = NetnsPath> {
        let of_processes = procfs::pids().filter_map(|pid| self.place(format!("/proc/{pid}/ns/net").into()));
        self.named().map(|(_, place)| place).chain(of_processes)
    }

    fn place(&self, path: PathBuf) -> Option<NetnsPath> {
        Some(NetnsPath { netns: self.identify(fs::metadata(&path))?, path })
    }

    fn open_place(&self, place: &NetnsPath) -> Option<File> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&place.path).ok()?;
        (self.identify(file.metadata())? == place.netns).then_some(file)
    }

    fn identify(&self, metadata: io::Result<fs::Metadata>) -> Option<NetnsId> {
        metadata.ok().filter(|metadata| metadata.dev() == self.nsfs).map(|metadata| NetnsId(metadata.ino()))
    }
}

/// Moves the calling thread into a namespace for good. Staying where it is needs no privilege.
pub fn join(namespace: &File) -> Result<()> {
    let action = "enter a network namespace";
    if fs::metadata(OWN).context(action)?.ino() == namespace.metadata().context(action)?.ino() {
        return Ok(());
    }
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).context(action)
}

impl Host {
    /// Runs `work` inside a namespace. Sockets that it opens stay in there.
    ///
    /// `/proc/net` still shows the agent's namespace: read `/proc/thread-self/net`.
    pub fn enter<T: Send>(&self, netns: NetnsId, work: impl FnOnce() -> T + Send) -> Result<T> {
        let is_inside = self.namespaces.identify(fs::metadata(OWN)) == Some(netns);
        if is_inside { Ok(work()) } else { self.enter_alone(netns, work) }
    }

    /// The same on a thread of its own, for work that changes its thread.
    pub(crate) fn enter_alone<T: Send>(&self, netns: NetnsId, work: impl FnOnce() -> T + Send) -> Result<T> {
        let namespace = self.namespaces.open(netns)?;
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, || join(&namespace).map(|()| work()));
            thread.context("start a thread")?.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }

    /// A netlink socket in a namespace, which lives at least as long as the socket.
    pub fn netlink(&self, netns: NetnsId, protocol: i32) -> Result<Socket> {
        self.enter(netns, || Socket::open(protocol))?.context("open a netlink socket")
    }

    /// The value of a path under `/proc/sys`, such as `net/ipv4/ip_forward`.
    pub fn sysctl(&self, netns: NetnsId, name: &str) -> Option<String> {
        if name.split('/').any(|part| matches!(part, "" | "..")) {
            return None;
        }
        let value = self.enter(netns, || procfs::read(Path::new("/proc/sys").join(name))).ok()??;
        Some(value.trim().to_owned())
    }
}
