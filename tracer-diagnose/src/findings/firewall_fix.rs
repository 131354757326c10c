//! How to get a packet past a rule, in the terms of the tool that owns the rule.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use tracer_evidence::net::{Direction, Flow, Protocol};
use tracer_evidence::rules::{Backend, Owner, Rule};

use super::{Case, rule_text};
use crate::inquiry::Step;
use crate::journey::Filtered;
use crate::report::Finding;
use crate::words::quote;

/// The traffic to let through: the client, and the server as the filter sees it.
struct Traffic {
    from: IpNet,
    to: IpAddr,
    /// IPIP has none, and goes by its number.
    port: Option<u16>,
    protocol: String,
    is_forwarded: bool,
    direction: Direction,
}

impl Traffic {
    fn new(case: Case, filtered: &Filtered, rule: &Rule) -> Step<Self> {
        let Flow { protocol, client, server } =
            filtered.fates.first().map_or(case.journey.last_flow(), |fate| fate.flow);
        // Pods change their address, so a fix names their node's range.
        let holder = case.inquiry.holder(SocketAddr::new(client.ip(), 0))?;
        let range = holder
            .range_of
            .iter()
            .flat_map(|node| &node.pod_ranges)
            .find(|range| range.contains(&client.ip()));
        // Every node needs the tunnel, so for its packets a fix names the subnet that the nodes share.
        let links = case.journey.legs.iter().flat_map(|leg| leg.links).filter(|_| filtered.outer().is_some());
        let subnet = links.flat_map(|link| &link.addresses).find(|network| network.addr() == client.ip());
        let has_ports = protocol != Protocol::Ipip;
        Ok(Self {
            from: subnet.map(IpNet::trunc).or(range.copied()).unwrap_or(client.ip().into()),
            to: server.ip(),
            port: has_ports.then_some(server.port()),
            protocol: if has_ports {
                protocol.to_string().to_lowercase()
            } else {
                protocol.number().to_string()
            },
            is_forwarded: rule.via.first().unwrap_or(rule).chain.to_lowercase().contains("forward"),
            direction: if filtered.outer().is_some() { Direction::Request } else { filtered.direction },
        })
    }
}

pub fn add(finding: Finding, case: Case, filtered: &Filtered, rule: &Rule, site: &str) -> Step<Finding> {
    let traffic = Traffic::new(case, filtered, rule)?;
    let Traffic { from, port, protocol, .. } = &traffic;
    Ok(match (rule.owner, rule.position) {
        (Owner::Firewalld, _) if traffic.is_forwarded || traffic.direction == Direction::Reply || port.is_none() => finding
            .fix(format!("{site}, have firewalld trust the client's network:"))
            .run(format!("firewall-cmd --permanent --zone=trusted --add-source={from} && firewall-cmd --reload")),
        (Owner::Firewalld, _) => finding
            .fix(format!("{site}, open the port in firewalld:"))
            .run(format!("firewall-cmd --permanent --add-port={}/{protocol} && firewall-cmd --reload", port.unwrap_or_default())),
        (Owner::Ufw, position) => {
            let is_outgoing = rule.via.first().unwrap_or(rule).chain == "OUTPUT";
            let (route, out) = (if traffic.is_forwarded { "route " } else { "" }, if is_outgoing { " out" } else { "" });
            // A user's own deny rule would come before a rule that is appended.
            let first = if position.is_some() && rule.chain.contains("-user-") { "prepend " } else { "" };
            finding
                .fix(format!("{site}, allow it in ufw:"))
                .run(match port {
                    Some(port) => format!("ufw {route}{first}allow{out} proto {protocol} from {from} to any port {port}"),
                    None => format!("ufw {route}{first}allow{out} from {from}"),
                })
        }
        (Owner::Docker, None) => finding
            .fix(format!("{site}, set \"ip-forward-no-drop\": true in Docker's daemon.json, and for now accept the traffic:"))
            .run(accept_command(rule, &traffic)),
        (_, None) => finding.fix(format!("{site}, accept the traffic before the policy applies:")).run(accept_command(rule, &traffic)),
        (Owner::Unknown, Some(_)) if is_catch_all(rule) => finding
            .fix(format!("{site}, accept the traffic before that rule, which guards other ports too:"))
            .run(accept_command(rule, &traffic)),
        (Owner::Unknown, Some(_)) => finding
            .fix(format!("{site}, delete that rule, or accept {from} before it. To delete it:"))
            .run(delete_command(rule)),
        (owner, Some(_)) => {
            let owner = rule_text::owner_name(owner).unwrap_or("its owner");
            finding.fix(format!("change the settings of {owner} that produce this rule; an edit by hand would be undone"))
        }
    })
}

/// Whether it names no address, port or set, so that deleting it would open the host.
fn is_catch_all(rule: &Rule) -> bool {
    const NARROWING: [&str; 8] =
        [" -s ", " -d ", "addr ", "port ", "ports ", "-range ", "--match-set ", " @"];
    !NARROWING.iter().any(|sign| rule.text.contains(sign))
}

fn iptables(rule: &Rule) -> String {
    let tool = if rule.family == "ip6" { "ip6tables" } else { "iptables" };
    let backend = if rule.backend == Backend::IptablesLegacy { "legacy" } else { "nft" };
    format!("{tool}-{backend} -t {}", quote(&rule.table))
}

/// nft joins its arguments and parses them again, so only plain names may go in. Others get a placeholder.
fn nft_chain(rule: &Rule) -> String {
    let plain = |name: &str, placeholder: &str| {
        if quote(name) == name { name.to_owned() } else { placeholder.to_owned() }
    };
    format!("{} {} {}", quote(&rule.family), plain(&rule.table, "TABLE"), plain(&rule.chain, "CHAIN"))
}

pub fn delete_command(rule: &Rule) -> String {
    if rule.backend == Backend::Nftables {
        return format!("nft delete rule {} handle {}", nft_chain(rule), rule.handle.unwrap_or_default());
    }
    // By its words, since its position may have moved by the time someone runs this.
    let words =
        shlex::split(&rule.text.replace("\\'", "'")).filter(|words| words.len() > 2 && words[0] == "-A");
    let which = match words {
        Some(words) => words[1..].iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "),
        None => format!("{} {}", quote(&rule.chain), rule.position.unwrap_or_default()),
    };
    format!("{} -D {which}", iptables(rule))
}

fn accept_command(rule: &Rule, traffic: &Traffic) -> String {
    let Traffic { from, port, protocol, direction, .. } = traffic;
    let ip = if traffic.to.is_ipv4() { "ip" } else { "ip6" };
    let chain = quote(&rule.chain);
    let add = match (rule.backend, rule.position, rule.handle) {
        (Backend::Nftables, Some(_), Some(handle)) => {
            format!("nft insert rule {} handle {handle}", nft_chain(rule))
        }
        (Backend::Nftables, ..) => format!("nft add rule {}", nft_chain(rule)),
        (_, Some(position), _) => format!("{} -I {chain} {position}", iptables(rule)),
        (_, None, _) => format!("{} -A {chain}", iptables(rule)),
    };
    match (rule.backend, direction) {
        (Backend::Nftables, Direction::Request) => {
            let what =
                port.map_or(format!("meta l4proto {protocol}"), |port| format!("{protocol} dport {port}"));
            format!("{add} {ip} saddr {from} {what} accept")
        }
        (Backend::Nftables, Direction::Reply) => format!("{add} ct state established,related accept"),
        (_, Direction::Request) => {
            let port = port.map(|port| format!(" --dport {port}")).unwrap_or_default();
            format!("{add} -s {from} -p {protocol}{port} -j ACCEPT")
        }
        (_, Direction::Reply) => format!("{add} -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT"),
    }
}
