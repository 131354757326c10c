//! The client did not get an address for the name.

use tracer_evidence::cluster::{Lookup, Service};
use tracer_evidence::dns::{Query, Reply, Resolution};

use super::{Case, service_pods};
use crate::attempts::{Judged, probe};
use crate::client::Client;
use crate::inquiry::{Inquiry, Step};
use crate::journey::follow::{self, Start};
use crate::journey::hops::hops;
use crate::journey::predict::Predictor;
use crate::report::{Attempt, Basis, Code, Finding, Hop, Status, Verdict};
use crate::target::{self, Target};
use crate::words::list;

#[derive(Clone, Copy)]
struct Failed<'c, 'a> {
    inquiry: &'c Inquiry<'a>,
    client: &'c Client<'a>,
    node: &'c str,
    host: &'c str,
    resolution: &'a Resolution,
}

pub fn failed<'a>(
    inquiry: &Inquiry<'a>,
    client: &Client<'a>,
    host: &str,
    resolution: &'a Resolution,
) -> Step<Judged> {
    let node = client.node.as_deref().unwrap_or(&inquiry.question.node);
    let lookup = Failed { inquiry, client, node, host, resolution };
    let mut attempt = Attempt::of(client, Verdict::DnsFailure, Basis::Observed);
    let queries = || resolution.queries.iter().rev();
    let unanswered = queries().find(|query| matches!(query.reply, Reply::Unanswered(_)));
    let refused = queries()
        .find_map(|query| if let Reply::Error(code) = &query.reply { Some((query, code)) } else { None });
    let findings = match (unanswered, refused) {
        (Some(query), _) => lookup.unanswered(query, &mut attempt.path)?,
        (None, Some((query, code))) => vec![lookup.server_error(query, code)],
        (None, None) if resolution.queries.is_empty() => vec![lookup.never_asked()],
        (None, None) => lookup.no_such_name()?,
    };
    attempt.path.push(Hop::new(
        node,
        "DNS",
        Status::Failed,
        Basis::Observed,
        &format!("no address for {host}"),
    ));
    Ok(Judged { attempt, findings })
}

impl<'a> Failed<'_, 'a> {
    fn finding(self, code: Code, title: String) -> Finding {
        Finding::error(code, Basis::Observed, title)
            .on(self.node)
            .because_all(&self.resolution.config.unusable)
    }

    /// A lost query is a failed connection like any other.
    fn unanswered(self, query: &Query, path: &mut Vec<Hop>) -> Step<Vec<Finding>> {
        let Self { inquiry, client, node, .. } = self;
        let flow = query.flow;
        let target = Target::new(inquiry, client, flow.server, flow.protocol)?;
        let answer = if let Reply::Unanswered(outcome) = &query.reply {
            probe::symptom(flow.protocol, outcome)
        } else {
            None
        };
        let journey = follow::follow(inquiry, client, &target, Start { node, flow, round: 0, answer })?;
        let case = Case::new(Predictor { inquiry, client, target: &target }, &journey);
        let mut findings = super::of(Case { waited_out: true, ..case })?;
        findings.retain(|finding| finding.code != Code::CauseUnknown);
        *path = hops(client, &target, &journey);
        let fix = if findings.is_empty() {
            "check that the resolver runs, and read its log"
        } else {
            "mend the cause above"
        };
        let title = format!("the resolver {} does not answer {}", flow.server, client.label);
        findings.push(
            self.finding(Code::DnsUnanswered, title)
                .because(format!("It was asked for {}.", query.name))
                .fix(fix),
        );
        Ok(findings)
    }

    fn server_error(self, query: &Query, code: &str) -> Finding {
        self.finding(
            Code::DnsUpstreamFailure,
            format!("the resolver {} answers {code} for {}", query.flow.server, query.name),
        )
        .because(
            "A resolver says so when it cannot reach the server that it forwards to, or will not ask it.",
        )
        .fix("read the resolver's log, and explain the path from its pod to its upstream server on 53/udp")
    }

    fn never_asked(self) -> Finding {
        let finding = self.finding(
            Code::DnsNeverAsked,
            format!("{} fails to find {} without asking DNS", self.client.label, self.host),
        );
        match &self.resolution.config.nsswitch {
            Some(sources) if !sources.iter().any(|source| source == "dns") => finding
                .because(format!(
                    "Its /etc/nsswitch.conf says `hosts: {}`. nslookup ignores that file.",
                    sources.join(" ")
                ))
                .fix("add `dns` to that line of nsswitch.conf in the image"),
            _ => finding.fix("check /etc/nsswitch.conf and /etc/resolv.conf in the container"),
        }
    }

    fn no_such_name(self) -> Step<Vec<Finding>> {
        let Self { inquiry, client, host, resolution, .. } = self;
        let missing = self
            .finding(Code::DnsNoSuchName, format!("the name {host} does not exist"))
            .because(format!("Tried: {}.", list(resolution.queries.iter().map(|query| &query.name))));
        Ok(match target::service_named(inquiry, client, host)? {
            Some(Lookup::Found(service)) => match self.wrong_resolver(service)? {
                Some(finding) => vec![finding],
                None if service.cluster_ips.is_empty() && service.external_name.is_none() => {
                    let missing =
                        missing.because("A headless Service has a name only while it has a ready pod.");
                    let cause = service_pods::cause(inquiry, service, None)?.map(|cause| cause.on(self.node));
                    cause.into_iter().chain([missing.fix("give the Service a ready pod")]).collect()
                }
                None => {
                    let name = &service.name;
                    let fix = format!(
                        "dial {}.{}; if that fails too, read the log of cluster DNS",
                        name.name, name.namespace
                    );
                    vec![missing.because(format!("Service {name} exists.")).fix(fix)]
                }
            },
            Some(Lookup::Missing { nearest }) if !nearest.is_empty() => {
                let names: Vec<_> =
                    nearest.iter().map(|name| name.split('/').rev().collect::<Vec<_>>().join(".")).collect();
                let fix = format!(
                    "if you meant that Service, dial {}; a short name finds only Services of the pod's own namespace",
                    names[0]
                );
                vec![missing.because(format!("Services with a like name: {}.", list(&names))).fix(fix)]
            }
            _ => vec![missing.fix("check the spelling, or create the name")],
        })
    }

    /// The Service exists, and the pod asks a resolver that cannot know it.
    fn wrong_resolver(self, service: &Service) -> Step<Option<Finding>> {
        let servers = &self.resolution.config.servers;
        for server in servers {
            if self.inquiry.holder(*server)?.service.is_some() {
                return Ok(None);
            }
        }
        let (why, fix) = match self.client.pod.map(|pod| (pod.dns_policy.as_str(), pod.host_network)) {
            Some(("ClusterFirst" | "", true)) => (
                "With hostNetwork, dnsPolicy ClusterFirst means the node's resolver.",
                "set `dnsPolicy: ClusterFirstWithHostNet`",
            ),
            Some(("Default", false)) => (
                "Its dnsPolicy is Default, which means the node's resolver.",
                "set `dnsPolicy: ClusterFirst`",
            ),
            Some(("Default", true)) => (
                "Its dnsPolicy is Default, which means the node's resolver.",
                "set `dnsPolicy: ClusterFirstWithHostNet`",
            ),
            Some(("None", _)) => (
                "Its dnsPolicy is None, so dnsConfig chose it.",
                "list cluster DNS first in dnsConfig.nameservers",
            ),
            // The pod's resolver may be a cache in front of cluster DNS.
            Some(_) => return Ok(None),
            None => ("Only pods are set up to ask cluster DNS.", "dial the Service's cluster IP"),
        };
        let resolver = list(servers.iter().map(|server| server.ip()));
        let title =
            format!("{} asks {resolver} for Service {}, not cluster DNS", self.client.label, service.name);
        Ok(Some(self.finding(Code::DnsWrongResolver, title).because(why).fix(fix)))
    }
}
