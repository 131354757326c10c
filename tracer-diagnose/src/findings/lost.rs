//! Nothing was seen to drop the packet, so the hop that is missing must tell.

use tracer_evidence::host::Route;
use tracer_evidence::net::Direction;
use tracer_evidence::request::GetRoute;

use super::Case;
use crate::inquiry::Step;
use crate::journey::Stop;
use crate::report::{Basis, Code, Finding, Verdict};
use crate::words;

pub fn address_unowned(case: Case) -> Step<Option<Finding>> {
    let address = case.journey.last_flow().server;
    let holder = case.inquiry.holder(address)?;
    let Some(node) =
        holder.range_of.as_ref().filter(|_| holder.pod.is_none() && case.journey.server.is_none())
    else {
        return Ok(None);
    };
    let former = holder.former.as_ref().and_then(|former| {
        Some(format!(
            "Pod {} had it until {} ago.",
            former.pod.as_ref()?,
            words::span(former.at, case.inquiry.question.at)
        ))
    });
    Ok(Some(
        Finding::error(Code::AddressUnowned, case.read(), format!("no pod has the address {}", address.ip()))
            .on(&node.name)
            .because(format!("It lies in the pod range of {}.", node.name))
            .because_all(former)
            .fix("pods' addresses change: have the client dial a Service, or look the name up again"),
    ))
}

/// Only a node that watched the whole time can say that nothing arrived.
pub fn between_nodes(case: Case) -> Step<Option<Finding>> {
    for [near, far] in case.journey.legs.array_windows().filter(|_| case.waited_out) {
        let flow = far.flow_in;
        let (from, to, interface, what, address) = match (&near.left, far.reply_left()) {
            (Some(interface), _) if far.complete && far.sightings.is_empty() => {
                (near, far, interface.as_str(), "request", flow.server.ip())
            }
            (_, Some((_, interface))) if near.complete && near.going(Direction::Reply).next().is_none() => {
                (far, near, interface, "reply", flow.client.ip())
            }
            _ => continue,
        };
        let (from, to) = (&from.node, &to.node);
        let by_default = match case.inquiry.ask(from, GetRoute { to: address })? {
            Some(Route::Out { prefix: Some(prefix), .. }) if prefix.prefix_len() == 0 => Some(format!(
                "{from} has no route of its own for {address}, so the default gateway must know the way."
            )),
            _ => None,
        };
        let check_routes = if by_default.is_some() {
            format!("check the route from {from} to {address}. Then ")
        } else {
            String::new()
        };
        return Ok(Some(
            Finding::error(Code::LostBetweenNodes, Basis::Observed, format!("the {what} left {from} and never reached {to}"))
                .on(from)
                .because(format!("{from} sent it by {interface}: {flow}. {to} was watching, and saw nothing."))
                .because_all(by_default)
                .fix(format!(
                    "{check_routes}let {} port {} pass between the nodes, in security groups and other firewalls; with an overlay network, the tunnel's port",
                    flow.protocol,
                    flow.server.port()
                )),
        ));
    }
    Ok(None)
}

pub fn outside(case: Case) -> Step<Option<Finding>> {
    let Some(leg) = case.journey.legs.last().filter(|_| case.journey.basis == Basis::Observed) else {
        return Ok(None);
    };
    let flow = leg.flow_out;
    let is_outside = case.inquiry.question.standalone
        || case
            .inquiry
            .known_holder(flow.server)?
            .is_some_and(|holder| holder.node_name().is_none() && holder.service.is_none());
    let is_request = matches!(case.journey.stops.first(), Some(Stop::Lost(Direction::Request)));
    let Some(interface) =
        leg.left.as_ref().filter(|_| is_outside && is_request && case.journey.server.is_none())
    else {
        return Ok(None);
    };
    let (outcome, fix) = match case.journey.answer {
        Some(Verdict::Refused) => ("was refused there", "check that a server listens there"),
        Some(_) => ("was turned back on the way", "check the routes and firewalls on the way"),
        None if case.waited_out && !case.silence_may_be_success() => {
            ("nothing came back", "check that the server is up")
        }
        None => return Ok(None),
    };
    let source = flow.client.ip();
    let is_unmasked = case.client.is_sandboxed() && case.client.addresses.contains(&source);
    let title = format!("the request for {} left {}, and {outcome}", flow.server, leg.node);
    Ok(Some(
        Finding::error(Code::LostOutside, Basis::Observed, title)
            .on(&leg.node)
            .because(format!("It left by {interface} with the source address {source}."))
            .because_all(is_unmasked.then_some(
                "That is the pod's own address: unless the network routes it back, the node must masquerade.",
            ))
            .fix(format!(
                "{fix}, and that firewalls and allow-lists admit {source} or the address of your NAT gateway"
            )),
    ))
}

/// The last resort, for an attempt that certainly failed.
pub fn cause_unknown(case: Case) -> Option<Finding> {
    let has_failed = case.journey.answer.is_some() || (case.waited_out && !case.silence_may_be_success());
    if !has_failed {
        return None;
    }
    let last_seen = case.journey.legs.iter().rev().find_map(|leg| match (&leg.left, &leg.entered) {
        (Some(interface), _) => {
            Some(format!("The request was last seen leaving {} by {interface}.", leg.node))
        }
        (None, Some(interface)) => {
            Some(format!("The request was last seen entering {} by {interface}.", leg.node))
        }
        (None, None) => None,
    });
    let watched = words::list(case.journey.legs.iter().filter(|leg| leg.complete).map(|leg| &leg.node));
    let observed = case.journey.basis == Basis::Observed;
    Some(
        Finding::error(Code::CauseUnknown, case.journey.basis, "the connection fails, and the evidence does not say why")
            .on(case.node())
            .because_all(last_seen.filter(|_| observed))
            .because_all((!watched.is_empty()).then(|| format!("Ruled out: a rule or kernel drop on {watched}.")))
            .fix("mend the report's blind spots and ask again; `tracer explain` with a probe sees more than `tracer tail`"),
    )
}
