//! Why a packet goes where it does. The kernel's own lookup says where, and the tables say by which rule.

use tracer_evidence::decision::{Choice, Decision, RoutedPacket, TunnelEnds};
use tracer_evidence::host::{Link, Role, Route, RouteQuery};
use tracer_evidence::tunnel::TunnelKind;

use crate::link::{self, Interface};
use crate::netlink::Socket;
use crate::prelude::*;
use crate::rib::{self, Candidate};
use crate::{Context, Error, Host, Result, neighbour};

impl Host {
    /// Unless `in_depth`, it reads no table that it need not.
    pub fn decide(&self, netns: NetnsId, packet: &RoutedPacket, in_depth: bool) -> Result<Decision> {
        let action = "read the routing tables";
        let socket = &mut self.rtnetlink(netns)?;
        let (scan, of_pod, described);
        let (interfaces, links) = if netns == self.node() {
            scan = self.scan()?;
            (&scan.interfaces, scan.own_links())
        } else {
            of_pod = link::interfaces(socket, None).context(action)?;
            described = link::describe(netns, &of_pod, |_| Role::Other);
            (&of_pod, &described[..])
        };
        let named = |name: &String| links.iter().find(|link| link.name == *name);
        // Routing sees the bridge or the bond, and not its port.
        let routed = |name: &Option<String>| {
            Some(named(name.as_ref()?).map(|it| it.master.as_ref().unwrap_or(&it.name))?.clone())
        };
        let packet = RoutedPacket {
            entered_by: routed(&packet.entered_by),
            left_by: routed(&packet.left_by),
            ..*packet
        };

        let query = RouteQuery {
            from: packet.from,
            in_interface: packet.entered_by.clone(),
            ..RouteQuery::to(packet.to)
        };
        let route = match self.route(netns, query) {
            Err(Error::SourceRefused { .. }) => self.route(netns, RouteQuery::to(packet.to))?,
            route => route?,
        };
        if matches!(route, Route::Local | Route::Broadcast) {
            return Ok(Decision { is_local: true, ..Decision::default() });
        }
        let rules = rib::rules(socket, &packet).context(action)?;
        let name_of = |index| Some(links.iter().find(|link| link.index == index)?.name.clone());
        let candidates = match in_depth || rules.iter().any(rib::Rule::is_custom) {
            true => rib::candidates(socket, &rules, packet.to, name_of).context(action)?,
            false => Vec::new(),
        };
        let is_conditional = candidates.first().is_some_and(|it| !it.is_plain);
        let (taken, shadowed) = choose(candidates, &route, packet.left_by.as_ref());
        let device = taken.as_ref().and_then(|it| named(it.interface.as_ref()?));
        let mut decision =
            Decision { taken, shadowed, is_conditional, device: device.cloned(), ..Decision::default() };
        if let Some(device) = device.filter(|_| in_depth) {
            let next_hop = decision.taken.as_ref().and_then(|it| it.gateway).unwrap_or(packet.to);
            decision.neighbour = neighbour::entry(socket, device.index, next_hop).context(action)?;
            decision.tunnel = self.tunnel_ends(socket, device, interfaces, &decision)?;
        }
        Ok(decision)
    }

    /// `None` where each packet brings its own, as under an eBPF program.
    fn tunnel_ends(
        &self,
        socket: &mut Socket,
        device: &Link,
        all: &[Interface],
        decision: &Decision,
    ) -> Result<Option<TunnelEnds>> {
        let remote = match device.tunnel.map(|it| (it.kind, it.network)) {
            Some((TunnelKind::Vxlan, Some(_))) => {
                let mac = decision.neighbour.as_ref().and_then(|it| it.mac.as_deref());
                neighbour::far_end(socket, device.index, mac).context("read the FDB")?
            }
            Some((TunnelKind::Ipip, _))
                if let Some(gateway) = decision.taken.as_ref().and_then(|it| it.gateway) =>
            {
                Some(gateway)
            }
            _ => return Ok(None),
        };
        let by_index = |index| all.iter().find(|it| it.index == index);
        let endpoints = by_index(device.index).map(|it| &it.endpoints);
        Ok(Some(TunnelEnds {
            local: endpoints.and_then(|it| it.local),
            underlay: endpoints.and_then(|it| Some(by_index(it.underlay?)?.name.clone())),
            remote,
            to_remote: remote.map(|it| self.route(device.netns, RouteQuery::to(it))).transpose()?,
        }))
    }
}

/// What was taken, and what it shadows.
fn choose(
    candidates: Vec<Candidate>,
    route: &Route,
    left_by: Option<&String>,
) -> (Option<Choice>, Option<Choice>) {
    let by_kernel = match route {
        Route::Out { interface, gateway, prefix, .. } => {
            Some(rib::in_main(*prefix, Some(interface.clone()), *gateway))
        }
        _ => None,
    };
    let detour =
        left_by.filter(|seen| by_kernel.as_ref().is_none_or(|it| it.interface.as_ref() != Some(seen)));
    let by_sighting = candidates
        .iter()
        .position(|it| !it.is_plain && detour.is_some() && it.choice.interface.as_ref() == detour);
    let by_lookup = || match &by_kernel {
        Some(kernel) => candidates
            .iter()
            .position(|it| it.is_plain && it.choice.discards.is_none() && it.choice.prefix == kernel.prefix),
        None => candidates
            .iter()
            .position(|it| it.is_plain)
            .filter(|first| candidates[*first].choice.discards.is_some()),
    };
    let place = by_sighting.or_else(by_lookup);
    let taken = match (place.map(|place| candidates[place].choice.clone()), by_kernel) {
        // Of several next hops, the kernel's answer has the one that it took.
        (Some(listed), Some(kernel)) if by_sighting.is_none() => {
            Some(Choice { rule: listed.rule, table: listed.table, ..kernel })
        }
        (listed, kernel) => listed.or(kernel),
    };
    let way = |it: &Choice| (it.interface.clone(), it.gateway);
    let later = candidates.into_iter().skip(place.map_or(0, |place| place + 1)).filter(|it| it.is_plain);
    let shadowed = later
        .map(|it| it.choice)
        .find(|it| it.discards.is_none() && taken.as_ref().map(way) != Some(way(it)));
    (taken, shadowed)
}
