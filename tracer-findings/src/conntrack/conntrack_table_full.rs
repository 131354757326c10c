use tracer_evidence::capacity::{ConntrackUsage, Fill};

use super::suspect::{self, Suspect};
use crate::prelude::*;

finding! {
    code: "conntrack-table-full",
    cause: "The node's conntrack table is full.",
    seen_as: &[Verdict::Timeout],
    names: "The count, the limit, and the pods that fill the table.",
    fix: "Have those pods reuse connections, or raise kube-proxy's `conntrack.maxPerCore`.",
    checks: &[Check::Capacity(30, check)],
    outlives_probe: Outlives::Always,
    dropped_by_conntrack: Some("its table is full"),
    fixtures: &[Fires("conntrack-table-full"), Silent("firewall-rule")],
}

/// Entries expire all the time, so a table that overflows is seldom found exactly full.
const FULL_PERCENT: u64 = 90;
/// The fix suggests a limit this many times the present one.
const GROWTH: u64 = 4;

fn check(case: Case) -> Found {
    let Some(Suspect { filtered, sighting, drop, .. }) = Suspect::of(case)? else { return Ok(None) };
    let needs_entry = matches!(sighting.segment, Segment::Syn | Segment::Datagram);
    if !needs_entry || sighting.conntrack.is_some() {
        return Ok(None);
    }
    let node = filtered.node.as_str();
    let Some(pressure) = case.inquiry.ask(node, GetDropCounters { since: sighting.at })? else {
        return Ok(None);
    };
    let refused = pressure.rise.map_or(0, |rise| rise.conntrack_drops.saturating_sub(rise.failed_inserts));
    let is_full = |fill: &Fill| {
        fill.limit > 0 && fill.entries.saturating_mul(100) >= fill.limit.saturating_mul(FULL_PERCENT)
    };
    let Some(Fill { entries, limit }) = pressure.conntrack.filter(|fill| is_full(fill) && refused > 0) else {
        return Ok(None);
    };
    let users = match case.inquiry.ask(node, CountConntrack { pool: None })? {
        Some(census) if census.entries > 0 => conntrack_users(case, node, census)?,
        _ => Vec::new(),
    };
    let title = format!("the conntrack table of {node} is full, so new connections are dropped");
    Finding::error(key![CODE, node], Basis::Observed, title)
        .on(node)
        .because(Node, format!("It holds {entries} entries, and nf_conntrack_max is {limit}."))
        .because(Node, format!("The packet got no entry, and conntrack's drop counter rose by {refused}."))
        .because_all(Cluster, users)
        .because(Node, kernel::cite(drop))
        .fix(format!("have the busiest clients reuse their connections, or raise the limit on {node}. Each entry takes about 300 bytes of its memory:"))
        .run(format!("sysctl -w net.netfilter.nf_conntrack_max={}", limit.saturating_mul(GROWTH)))
        .fix_by(DEFAULT_PROXY.advice(Topic::ConntrackMax).map(|advice| Line::Advice(advice.to_owned())))
        .found()
}

fn conntrack_users(case: Case, node: &str, census: &ConntrackUsage) -> Step<Vec<String>> {
    let servers = join_all(census.servers.iter().map(|(server, count)| {
        Ok(format!("{count} to port {} of {}", server.port(), suspect::name_of(case, node, server.ip())?))
    }));
    let clients = suspect::clients(case, node, census)?;
    let scope = if census.complete { String::new() } else { format!(", in a sample of {}", census.entries) };
    Ok(vec![
        format!("The busiest clients{scope}: {clients}."),
        format!("The busiest servers{scope}: {}.", list(servers?)),
    ])
}
