use tracer_evidence::capacity::Fill;

use crate::prelude::*;

finding! {
    code: "neighbour-table-full",
    cause: "The ARP or IPv6 neighbour table, which a node shares with its pods, is full.",
    seen_as: &[Verdict::Timeout],
    names: "The count and the limit.",
    fix: "Raise the `gc_thresh` sysctls on that node.",
    checks: &[Check::Capacity(40, check)],
    fixtures: &[Fires("neighbour-table-full"), Silent("packet-dropped")],
}

/// The fix suggests a limit this many times the present one.
const GROWTH: u64 = 4;

fn check(case: Case) -> Found {
    let Some(Stop::Dropped { node, sighting, drop }) = case.path.stops.first() else { return Ok(None) };
    if !lacked_a_neighbour(drop) {
        return Ok(None);
    }
    // The kernel gives the same reason when it is short of memory, or the interface is going away.
    let rise =
        case.inquiry.ask(node, GetDropCounters { since: sighting.at })?.and_then(|pressure| pressure.rise);
    let Some(overflows) = rise.map(|rise| rise.neighbour_overflows).filter(|overflows| *overflows > 0) else {
        return Ok(None);
    };
    let ipv6 = sighting.flow.server.is_ipv6();
    let Some(Some(table)) = case.inquiry.ask(node, CountNeighbours { ipv6 })? else { return Ok(None) };
    let holders = join_all(table.holders.iter().map(|&(netns, count)| {
        let place = case.inquiry.locate(node, Who::Netns { netns, sender: None })?;
        Ok(place.map(|place| format!("{count} in {}", client::label(place, node))))
    }))?;
    let holders = list(holders.into_iter().flatten());
    let (name, family) = if ipv6 { ("IPv6 neighbour", "ipv6") } else { ("neighbour (ARP)", "ipv4") };
    let (Fill { entries, limit }, setting) = (table.fill, format!("net.{family}.neigh.default.gc_thresh"));
    let raised = limit.max(entries).saturating_mul(GROWTH);
    let title = format!("the {name} table of {node} is full, so packets for a new next hop are dropped");
    Finding::error(key![CODE, node, family], Basis::Observed, title)
        .on(node)
        .because(Node, format!("It holds {entries} entries, and gc_thresh3 is {limit}. The node and all its pods share it."))
        .because(Node, format!("The kernel's count of overflows rose by {overflows}."))
        .because_all(Cluster, (!holders.is_empty()).then(|| format!("The most entries: {holders}.")))
        .because(Node, kernel::cite(drop))
        .fix(format!("on {node}, raise the limits, and keep them in /etc/sysctl.d. Each entry takes less than 1 KiB of its memory:"))
        .run(format!("sysctl -w {setting}2={} {setting}3={raised}", raised / 2))
        .found()
}

/// Old kernels give no reason, nor does any for a bridged packet after DNAT.
fn lacked_a_neighbour(drop: &Drop) -> bool {
    let makers = ["ip_finish_output2", "ip6_finish_output2", "br_nf_pre_routing_finish_bridge"];
    match drop.reason.as_deref() {
        None | Some("NOT_SPECIFIED") => drop.function.as_deref().is_some_and(|name| makers.contains(&name)),
        Some(reason) => reason == "NEIGH_CREATEFAIL",
    }
}
