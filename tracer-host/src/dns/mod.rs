//! Resolves a name as a pod's application would: by its files, from its namespace, as its user.

mod files;
mod hosts;
mod library;
mod nsswitch;
mod order;
mod resolv_conf;
mod search;
mod tcp;
mod udp;
mod wire;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::oneshot;
use tokio::time::timeout;
use tracer_evidence::dns::{Resolution, ResolverConfig};
use tracer_evidence::probe::Actor;

use self::files::Etc;
use self::library::Library;
use self::nsswitch::Failure;
use self::resolv_conf::ResolvConf;
use self::search::Search;
use crate::error::Context;
use crate::{Error, Host, Result, actor, namespace, procfs};

/// Lookups under way at once. Each has a thread, which a pod's file system can hold up.
pub const MAX_LOOKUPS: usize = 64;
const LOOKUP_LIMIT: Duration = Duration::from_secs(6);
/// A thread that overruns by this much is stuck in a file system, and is left behind.
const GRACE: Duration = Duration::from_secs(2);
/// For each reply, and for the hosts file.
const MAX_ADDRESSES: usize = 64;
const MAX_NAME_LEN: usize = 253;
const MAX_LABEL_LEN: usize = 63;

impl Host {
    /// A lookup that fails is a `Resolution` with no addresses. An error means that none could be made.
    pub async fn resolve(&self, actor: &Actor, name: &str) -> Result<Resolution> {
        if let Ok(address) = name.parse::<IpAddr>() {
            return Ok(Resolution { addresses: vec![address.to_canonical()], ..Resolution::default() });
        }
        check_name(name)
            .map_err(|reason| Error::BadName { name: name.chars().take(MAX_NAME_LEN).collect(), reason })?;
        let permit = Arc::clone(&self.lookups).try_acquire_owned().map_err(|_| Error::Busy)?;
        let namespace = self.namespaces.open(actor.netns)?;
        let (root, netns_name) = self.files_of(actor)?;

        let (actor, name) = (*actor, name.to_owned());
        let work = move || {
            namespace::join(&namespace)?;
            let etc = Etc::open(&root, netns_name)?;
            let library = actor.pid.and_then(Library::of_process).unwrap_or_else(|| Library::of_root(&etc));
            actor::assume_user(&actor)?;
            lookup(etc, library, &name)
        };
        let (report, result) = oneshot::channel();
        let thread = thread::Builder::new().spawn(move || {
            let _ = report.send(work());
            drop(permit);
        });
        thread.context("start a thread")?;
        match timeout(LOOKUP_LIMIT + GRACE, result).await {
            Ok(Ok(resolution)) => resolution,
            _ => Err(io::Error::other("the pod's file system does not answer")).context("resolve the name"),
        }
    }

    /// The root whose `/etc` the actor reads, and the name of its folder under `/etc/netns`.
    fn files_of(&self, actor: &Actor) -> Result<(PathBuf, Option<String>)> {
        if let Some(pid) = actor.pid {
            // The number may have gone to another process since it was looked up.
            if procfs::netns(pid) != Some(actor.netns) {
                return Err(Error::NoSuchProcess(pid));
            }
            return Ok((format!("/proc/{pid}/root").into(), None));
        }
        // In a container the agent's own root is not the host's.
        let root = if procfs::netns(1) == Some(self.node()) { "/proc/1/root" } else { "/" };
        let named = self.namespaces.named().find(|(_, place)| place.netns == actor.netns);
        Ok((root.into(), named.map(|(name, _)| name)))
    }
}

fn check_name(name: &str) -> Result<(), &'static str> {
    let name = name.strip_suffix('.').unwrap_or(name);
    if name.len() > MAX_NAME_LEN {
        Err("it is longer than 253 characters")
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        Err("only ASCII letters, digits, hyphens, underscores and dots are allowed")
    } else if name.split('.').any(|label| label.is_empty() || label.len() > MAX_LABEL_LEN) {
        Err("each part between dots must have 1 to 63 characters")
    } else {
        Ok(())
    }
}

/// Runs on a thread that has taken the actor's place.
fn lookup(mut etc: Etc, library: Library, name: &str) -> Result<Resolution> {
    let started = Instant::now();
    let conf = ResolvConf::parse(&etc.read("resolv.conf").unwrap_or_default(), library);
    let sources = (library == Library::Glibc).then(|| nsswitch::parse(&etc.read("nsswitch.conf")?)).flatten();
    let nsswitch = sources.as_ref().map(|sources| sources.iter().map(|source| source.name.clone()).collect());

    let mut resolution = Resolution::default();
    for source in sources.unwrap_or_else(nsswitch::default_sources) {
        let result = match source.name.as_str() {
            "files" => from_hosts(&mut etc, library, name, &mut resolution.hosts_line),
            "dns" => {
                let deadline = started + LOOKUP_LIMIT;
                Search { conf: &conf, library, deadline, queries: &mut resolution.queries }.run(name)?
            }
            // Other sources are programs of the pod's, which the agent must not run.
            _ => Err(Failure::Unavailable),
        };
        match result {
            Ok((full_name, addresses)) => {
                (resolution.name, resolution.addresses) = (Some(full_name), addresses);
                break;
            }
            Err(failure) if source.stops_at(failure) => break,
            Err(_) => {}
        }
    }
    order::sort(&mut resolution.addresses, library);
    etc.unusable.extend(conf.flaw.map(String::from));
    let servers = conf
        .servers
        .iter()
        .map(|server| SocketAddr::new(server.ip().to_canonical(), server.port()))
        .collect();
    let config =
        ResolverConfig { servers, search: conf.search, ndots: conf.ndots, nsswitch, unusable: etc.unusable };
    Ok(Resolution { config, micros: started.elapsed().as_micros() as u64, ..resolution })
}

fn from_hosts(
    etc: &mut Etc,
    library: Library,
    name: &str,
    answering_line: &mut Option<String>,
) -> Result<(String, Vec<IpAddr>), Failure> {
    let hosts = etc.read("hosts").ok_or(Failure::Unavailable)?;
    let host_conf = (library == Library::Glibc).then(|| etc.read("host.conf")).flatten().unwrap_or_default();
    let (addresses, line) = hosts::lookup(&hosts, &host_conf, name, library).ok_or(Failure::NotFound)?;
    *answering_line = Some(line);
    Ok((name.trim_end_matches('.').to_owned(), addresses))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_host_names_only() {
        for good in ["web", "Web.Shop.svc.", "_x.a-b", &"a".repeat(63)] {
            assert_eq!(check_name(good), Ok(()), "{good}");
        }
        for bad in ["", ".", "a..b", "web..", "a b", "wéb", "a\n", &"a".repeat(64), &"a.".repeat(200)] {
            assert!(check_name(bad).is_err(), "{bad}");
        }
    }
}
