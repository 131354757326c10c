//! Faults beyond the point where the packet was last seen.

use super::causes;
use crate::prelude::*;

/// How many backends are checked when the packet does not show which one it was meant for.
const MAX_BACKENDS: usize = 8;

/// What would stop the request next, once `found` is fixed. Only what fails on every way counts.
pub fn causes(case: Case, found: &[Finding]) -> Step<Vec<Finding>> {
    let is_on_the_way = |finding: &Finding| definition(finding).lies == Lies::OnTheWay;
    let direction = match case.path.stops.first() {
        Some(Stop::Filtered(filtered)) => filtered.direction,
        Some(Stop::Dropped { sighting, .. }) => sighting.direction,
        Some(Stop::Lost(direction)) => *direction,
        Some(Stop::NoPacket { .. }) => Direction::Request,
        Some(Stop::AtServer { .. }) | None => return Ok(Vec::new()),
    };
    if direction == Direction::Reply || !found.iter().all(is_on_the_way) {
        return Ok(Vec::new());
    }
    let paths = rest_of(case)?;
    // A closed port refuses, so it is not what a handshake waited for in vain.
    let is_unexplained_timeout = found.is_empty()
        && case.waited_out
        && (case.path.basis, case.path.flow.protocol, case.path.answer)
            == (Basis::Observed, Protocol::Tcp, None);
    if is_unexplained_timeout && paths.iter().any(|path| matches!(path.stops[..], [Stop::AtServer { .. }])) {
        return Ok(Vec::new());
    }
    let mut each = join_all(paths.iter().map(|path| causes::of(Case { path, waited_out: false, ..case })))?;
    each.iter_mut().for_each(|findings| findings.retain(|finding| finding.severity == Severity::Error));
    if each.iter().any(Vec::is_empty) {
        return Ok(Vec::new());
    }
    let remark = if found.is_empty() {
        "The packet could not be followed this far; this is what awaits it."
    } else {
        "The packet did not get this far. This would stop it next."
    };
    let is_new = |finding: &Finding| found.iter().all(|known| known.key != finding.key);
    Ok(each.concat().into_iter().filter(is_new).map(|finding| finding.note(remark)).collect())
}

fn rest_of<'a>(case: Case<'_, 'a>) -> Step<Vec<PacketPath<'a>>> {
    let call = case.call();
    let rest = PacketPath { basis: Basis::Predicted, stops: Vec::new(), answer: None, ..case.path.clone() };
    let (node, flow) = (case.node(), case.path.last_flow());
    if case.stopped_in_client() && !flow.server.ip().is_loopback() {
        return call.through_node(call.blank(), node, call.flow());
    }
    if case.awaits_translation() {
        let backends = case.target.backends();
        if backends.len() > MAX_BACKENDS {
            return Ok(Vec::new());
        }
        return join_all(backends.into_iter().map(|(_, address)| {
            let mut path = rest.clone();
            if let Some(last) = path.legs.last_mut() {
                last.flow_out = Flow { server: address, ..flow };
            }
            path.server = Server::at(case.inquiry, case.client, case.target.service, node, address)?;
            call.at_server(path)
        }));
    }
    let Some(server) = rest.server.as_ref() else { return Ok(Vec::new()) };
    let in_server = case.filtered().is_some_and(|filtered| {
        filtered.node == server.node
            && server.place.is_some_and(|place| place.sandbox.netns == filtered.netns)
    });
    if in_server {
        Ok(vec![call.at_socket(rest)?])
    } else if case.client.is_sandboxed() && !will_be_masqueraded(case) {
        call.beyond(rest)
    } else {
        Ok(vec![call.at_server(rest)?])
    }
}

/// Traffic to a node port is masqueraded after the point of the drop, so its next source address is unknown.
fn will_be_masqueraded(case: Case) -> bool {
    case.target.service.is_some_and(|service| !service.cluster_ips.contains(&case.target.address.ip()))
}
