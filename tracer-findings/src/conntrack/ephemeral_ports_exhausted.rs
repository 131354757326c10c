use tracer_evidence::capacity::PortUse;

use crate::prelude::*;

finding! {
    code: "ephemeral-ports-exhausted",
    cause: "The client has no free source port, and sends nothing.",
    seen_as: &[Verdict::Unreachable],
    names: "The range, and what holds its ports.",
    fix: "Have the client reuse or close its connections, or widen `net.ipv4.ip_local_port_range`.",
    checks: &[Check::Capacity(10, check)],
    lies: Lies::WithClient,
    fixtures: &[Fires("ephemeral-ports-exhausted"), Silent("snat-ports-exhausted")],
}

const EAGAIN: i32 = 11;
const EADDRNOTAVAIL: i32 = 99;
/// The widest range that leaves the well-known ports alone. A pod's namespace has no node ports.
const WIDEST_IN_A_POD: (u16, u16) = (1024, 65535);
/// All that lies above the default node ports, 30000 to 32767.
const ABOVE_NODE_PORTS: (u16, u16) = (32768, 65535);

fn check(case: Case) -> Found {
    let flow = case.path.flow;
    let wanted = if flow.protocol == Protocol::Tcp { EADDRNOTAVAIL } else { EAGAIN };
    let Some(&Stop::NoPacket { errno, message }) = case.path.stops.first() else { return Ok(None) };
    if errno != wanted {
        return Ok(None);
    }
    let node = case.node();
    let request = case.client.place.map(|it| CountPorts { netns: it.sandbox.netns, protocol: flow.protocol });
    let ports = request.map_or(Ok(None), |request| case.inquiry.ask(node, request))?;
    // IPv6 gives the same error while the client has no usable address.
    let has_address = flow.server.is_ipv4() || !flow.client.ip().is_unspecified();
    if !has_address && ports.is_none_or(|ports| ports.taken.saturating_mul(2) < ports.range.len() as u64) {
        return Ok(None);
    }
    let title = format!("{} has no source port left for a connection to {}", case.client.label, flow.server);
    let finding = Finding::error(key![CODE, case.client, flow.server], Basis::Observed, title)
        .on(node)
        .because(case.client, format!("connect() failed before any packet was sent: {message}."))
        .because_all(case.client, ports.into_iter().flat_map(|ports| usage(ports, flow.protocol)));
    let mostly_closed = ports.is_some_and(|ports| ports.closed.saturating_mul(2) > ports.taken);
    let cure =
        if mostly_closed { "reuse its connections" } else { "close the connections that it no longer needs" };
    let in_a_pod = case.client.pod.is_some() && case.client.is_sandboxed();
    let (first, last) = if in_a_pod { WIDEST_IN_A_POD } else { ABOVE_NODE_PORTS };
    if ports.is_some_and(|ports| ports.range.len() >= (first..=last).len()) {
        return Ok(Some(finding.fix(format!("have the client {cure}; the range cannot safely be wider"))));
    }
    let advice = format!("have the client {cure}, or widen the range");
    Ok(Some(if in_a_pod {
        finding
            .fix(format!("{advice} in the pod's spec. That restarts it, and a connection may then take a port that it would listen on later:"))
            .run(format!("securityContext: {{sysctls: [{{name: net.ipv4.ip_local_port_range, value: \"{first} {last}\"}}]}}"))
    } else {
        finding
            .fix(format!("{advice} on {node}, unless your cluster has node ports above the default 32767:"))
            .run(format!("sysctl -w net.ipv4.ip_local_port_range='{first} {last}'"))
    }))
}

fn usage(ports: &PortUse, protocol: Protocol) -> Vec<String> {
    let PortUse { range, taken, closed, .. } = ports;
    let (first, last, size) = (range.start(), range.end(), range.len());
    let at_least = if ports.complete { "" } else { "at least " };
    let mut lines = vec![format!(
        "Its ip_local_port_range is {first}-{last}, and {protocol} sockets hold {at_least}{taken} of those {size} ports."
    )];
    if !ports.reserved.is_empty() {
        lines.push(format!("ip_local_reserved_ports sets aside {}.", ports.reserved));
    }
    if !ports.servers.is_empty() {
        let servers = list(ports.servers.iter().map(|(server, count)| format!("{count} to {server}")));
        lines.push(format!("The most connections: {servers}."));
    }
    if *closed > 0 {
        lines.push(format!(
            "{closed} of its sockets are closed, and keep their port for a minute (TIME_WAIT)."
        ));
    }
    if !ports.processes.is_empty() {
        let processes = ports.processes.iter().map(|it| format!("{} (process {})", it.command, it.pid));
        lines.push(format!("The open ones belong to {}.", list(processes)));
    }
    lines
}
