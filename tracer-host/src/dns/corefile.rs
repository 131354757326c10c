//! Reads from a CoreDNS's configuration where it forwards a name.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use tracer_evidence::dns::is_within;

use super::files::Etc;
use super::library::Library;
use super::resolv_conf::{PORT, ResolvConf};
use crate::procfs;

const MAX_FORWARDERS: usize = 4;

/// The process's Corefile, as a path in its own root. NodeLocal DNSCache takes the same flag.
pub fn path(pid: u32) -> Option<String> {
    let command_line = procfs::read(format!("/proc/{pid}/cmdline"))?;
    let words: Vec<_> = command_line.split(['\0', '=']).collect();
    let given = words.iter().skip_while(|word| !matches!(**word, "-conf" | "--conf")).nth(1).copied();
    let file = given.or(Path::new(words.first()?).ends_with("coredns").then_some("Corefile"))?;
    fs::read_link(format!("/proc/{pid}/cwd")).ok()?.join(file).into_os_string().into_string().ok()
}

/// Servers that it reaches by TLS are left out.
pub fn forwarders(etc: &Etc, path: &str, name: &str) -> Vec<SocketAddr> {
    let servers = |target: &str| {
        let target = target.trim_start_matches("dns://");
        let plain = target.parse().ok().or(target.parse::<IpAddr>().ok().map(|ip| SocketAddr::new(ip, PORT)));
        let of_file = || Some(ResolvConf::parse(&etc.read_regular(target).ok()?, Library::Go));
        let listed = || of_file().filter(|conf| !conf.has_no_server).map(|conf| conf.servers);
        plain.map(|server| vec![server]).or_else(listed).unwrap_or_default()
    };
    let text = etc.read_regular(path).unwrap_or_default();
    targets(&text, name).into_iter().take(MAX_FORWARDERS).flat_map(servers).take(MAX_FORWARDERS).collect()
}

#[derive(Default)]
struct Block<'t> {
    zones: Vec<&'t str>,
    directives: Vec<Vec<&'t str>>,
}

/// What the `forward` line for that name lists. Nothing if the name is the cluster's.
fn targets<'t>(text: &'t str, name: &str) -> Vec<&'t str> {
    let depth = |word: &&str| Some(zone(word)).filter(|zone| is_within(name, zone)).map(str::len);
    let fitting = blocks(text)
        .into_iter()
        .filter_map(|block| Some((block.zones.iter().filter_map(depth).max()?, block)));
    let Some((_, block)) = fitting.max_by_key(|(depth, _)| *depth) else { return Vec::new() };
    let is_clusters = block.directives.iter().any(|line| match &line[..] {
        ["kubernetes", zones @ ..] => zones.is_empty() || zones.iter().any(|zone| depth(zone).is_some()),
        _ => false,
    });
    let forward = block.directives.iter().find_map(|line| match &line[..] {
        ["forward", from, to @ ..] if !is_clusters && depth(from).is_some() => Some(to.to_vec()),
        _ => None,
    });
    forward.unwrap_or_default()
}

/// `dns://example.org.:53` is `example.org`.
fn zone(word: &str) -> &str {
    word.trim_start_matches("dns://").split(':').next().unwrap_or_default().trim_end_matches(['.', ','])
}

fn blocks(text: &str) -> Vec<Block<'_>> {
    let (mut blocks, mut block, mut depth) = (Vec::new(), Block::default(), 0_usize);
    for line in text.lines() {
        let mut directive = Vec::new();
        for word in line.split('#').next().unwrap_or_default().split_ascii_whitespace() {
            match (word, depth) {
                ("{", _) => depth += 1,
                ("}", 1) => {
                    block.directives.push(std::mem::take(&mut directive));
                    blocks.push(std::mem::take(&mut block));
                    depth = 0;
                }
                ("}", _) => depth = depth.saturating_sub(1),
                (_, 0) => block.zones.push(word),
                (_, 1) => directive.push(word),
                _ => {}
            }
        }
        block.directives.extend((!directive.is_empty()).then_some(directive));
    }
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    const COREFILE: &str = "# forward . 10.0.0.9\r\n.:53 {\r\n health {\n lameduck 5s\n }\n \
        kubernetes cluster.local in-addr.arpa {\n pods insecure\n }\n forward . /etc/resolv.conf {\n max_concurrent 9\n }\n}\n\
        corp.test:53 lab.test. { forward . 10.0.0.1 10.0.0.2:5353 }\n";

    #[test]
    fn the_longest_zone_decides_and_the_clusters_names_stay() {
        assert_eq!(targets(COREFILE, "api.example"), ["/etc/resolv.conf"]);
        assert_eq!(targets(COREFILE, "notcorp.test"), ["/etc/resolv.conf"]);
        assert_eq!(targets(COREFILE, "db.Lab.test"), ["10.0.0.1", "10.0.0.2:5353"]);
        assert_eq!(targets(COREFILE, "web.shop.svc.cluster.local"), [""; 0]);
        assert_eq!(targets("} } . { forward", "a"), [""; 0]);
    }
}
