//! Joins the handshake table, the watched packets and the recent failures into answers.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use tracer_common::limits::STRAY_SLOT;
use tracer_common::packet as raw;
use tracer_common::tables::{Handshake, Ports, ending};
use tracer_evidence::net::{Flow, Protocol};
use tracer_evidence::packet::{Attempt, Event, Failure, Origin, Sighting, Trace};

use crate::ports::PortSet;
use crate::recent::FailureRecord;
use crate::slots::Lease;
use crate::state::State;
use crate::watches::is_another_handshake;
use crate::{clock, decode, handshakes};

/// The most that [`Observer::attempts`](crate::Observer::attempts) gives.
pub const MAX_ATTEMPTS: usize = 256;
/// How long a drop may stand in for those of like packets that were not kept.
const STAND_IN_NANOS: u64 = 3_000_000_000;
/// A probe, or a lookup with its retries, lasts no longer.
const SIBLING_NANOS: u64 = 30_000_000_000;

impl State {
    pub fn trace(&mut self, flow: Flow) -> Trace {
        // The table is read first, so that the watched packets are at least as new as it is.
        let entry = self.handshakes_of(&[flow]).pop().flatten().map(|(_, entry)| entry);
        let mut forms = vec![flow];
        forms.extend(entry.iter().flat_map(|entry| [&entry.first, &entry.last]).filter_map(decode::flow));
        let node = self.decoder.slots.node().0 as u32;
        let mut recorded = entry.map(|entry| handshakes::sightings(&entry, node)).unwrap_or_default();

        let seen = forms.iter().find_map(|&form| self.watches.seen(form));
        let mut packets = seen.map(|seen| seen.sightings.clone()).unwrap_or_default();
        let truncated = seen.is_some_and(|seen| seen.truncated);
        forms.extend(seen.into_iter().flat_map(|seen| seen.all_forms()));
        keep_newer_connection(&mut packets, &mut recorded);
        let wrapped: Vec<_> = packets.extract_if(.., |packet| passes_in_tunnel(packet)).collect();
        recorded.retain(|step| !packets.iter().any(|packet| is_same_step(packet, step)));
        packets.append(&mut recorded);

        let start = packets.iter().map(|packet| packet.at).min();
        let complete = !truncated
            && self.sees_everything()
            && self.watches.is_unbroken(&forms, start.unwrap_or(u64::MAX));
        let mut trace = Trace {
            sightings: packets.iter().filter_map(|packet| self.decoder.sighting(packet)).collect(),
            wrapped: wrapped.iter().filter_map(|packet| self.decoder.wrapped(packet)).collect(),
            sender: entry.and_then(|entry| decode::sender(&entry.sender)),
            complete,
            memory_millis: self.memory_of(flow).as_millis().try_into().unwrap_or(u64::MAX),
        };
        self.add_recent_drops(&mut trace, &forms, start.unwrap_or(0));
        let has_drop = trace.sightings.iter().any(|it| matches!(it.event, Event::Dropped(_)));
        let may_lack_drop = !has_drop && entry.as_ref().is_some_and(handshakes::may_lack_its_drop);
        if (trace.sightings.is_empty() || may_lack_drop) && !complete {
            trace.sightings.extend(self.stand_in(flow, entry.as_ref(), &mut HashMap::new()));
        }
        trace.sightings.sort_by_key(|sighting| sighting.at);
        trace
    }

    /// If a pod forges another's flow there are two entries, and the one from the address's holder is right.
    fn handshakes_of(&mut self, flows: &[Flow]) -> Vec<Option<(Origin, Handshake)>> {
        if flows.is_empty() {
            return Vec::new();
        }
        let wanted: Vec<_> = flows.iter().copied().map(decode::raw_flow).collect();
        let is_of = |entry: &Handshake, flow: &raw::Flow| entry.first.same(flow) || entry.last.same(flow);
        let ports: PortSet = flows.iter().map(|flow| flow.client.port()).collect();
        let current =
            self.entries(|it| ports.may_hold(it.clients[0]) | ports.may_hold(it.clients[1]), |_| true);
        self.drain();
        let kept = self.recent.with_client_ports(&ports).into_iter();
        let kept = kept.filter_map(|it| Some((&it.failure.attempt.origin, it.handshake.as_deref()?)));
        let current = current.iter().map(|(origin, entry)| (origin, entry));
        // Of one attempt's entries that rank alike the last is taken, which is the table's.
        let all = kept
            .chain(current)
            .flat_map(|it| Ports::of(it.1).clients.map(|port| (port, it)))
            .into_group_map();
        let rank = |(origin, entry): &&(&Origin, &Handshake)| {
            let client = decode::flow(&entry.first).map(|first| first.client.ip());
            let holder = client.and_then(|client| self.decoder.slots.origin_of_address(client));
            (holder.as_ref() == Some(*origin), entry.started, entry.drop.at != 0)
        };
        let best = |flow: &raw::Flow| {
            all.get(&flow.client_port)?.iter().filter(|(_, entry)| is_of(entry, flow)).max_by_key(rank)
        };
        wanted.iter().map(|flow| best(flow).map(|&(origin, entry)| (origin.clone(), *entry))).collect()
    }

    pub fn recorded(&mut self, flows: &[Flow]) -> Vec<Option<Failure>> {
        let found = self.handshakes_of(flows).into_iter();
        found.map(|found| found.and_then(|(origin, entry)| self.decoder.recorded(origin, &entry))).collect()
    }

    fn entries(
        &self,
        ports: impl Fn(Ports) -> bool,
        wanted: impl Fn(&Handshake) -> bool,
    ) -> Vec<(Origin, Handshake)> {
        let stray = self.decoder.stray_origin(0);
        let leases = self.decoder.slots.leases().chain([(&stray, Lease { slot: STRAY_SLOT, since: 0 })]);
        let mut found = Vec::new();
        for (origin, lease) in leases {
            found.extend(
                self.handshakes
                    .with_ports(lease, &ports)
                    .into_iter()
                    .filter(&wanted)
                    .map(|it| (origin.clone(), it)),
            );
        }
        found
    }

    /// Adds the reported drops of the flow since `start` that the trace lacks.
    fn add_recent_drops(&self, trace: &mut Trace, forms: &[Flow], start: u64) {
        let is_of_flow = |record: &&FailureRecord| record_forms(record).any(|form| forms.contains(&form));
        let records = self.recent.with_client_ports(&forms.iter().map(|form| form.client.port()).collect());
        for record in records.into_iter().filter(|record| record.at >= start).filter(is_of_flow) {
            trace.sender = trace.sender.take().or_else(|| record.failure.attempt.sender.clone());
            let is_new = |drop: &&Sighting| !trace.sightings.iter().any(|known| known == *drop);
            let drop = record.failure.drop.as_ref().filter(is_new).cloned();
            trace.sightings.extend(drop);
        }
    }

    /// For each flow its drop, if it had one; `None` if it may have come within `span` and been forgotten.
    pub fn drops(&mut self, flows: &[(Flow, u32)], span: Duration) -> Vec<Option<Option<Sighting>>> {
        let entries = self.handshakes_of(&flows.iter().map(|(flow, _)| *flow).collect_vec());
        let mut overrun = HashMap::new();
        let drop = |(found, &(flow, sequence)): (Option<(Origin, Handshake)>, &(Flow, u32))| match found
            .filter(|(_, entry)| flow.protocol == Protocol::Udp || entry.sequence == sequence)
        {
            Some((_, it)) if handshakes::may_lack_its_drop(&it) => {
                Some(self.stand_in(flow, Some(&it), &mut overrun))
            }
            Some((origin, entry)) => Some(self.decoder.recorded(origin, &entry)?.drop),
            None if self.memory_of(flow) > span && flow.protocol == Protocol::Tcp => Some(None),
            None => self.stand_in(flow, None, &mut overrun).map(Some),
        };
        entries.into_iter().zip(flows).map(drop).collect()
    }

    /// Where failures came too fast to be kept, the newest drop from another port of this client, as if it were
    /// this one's. It must have got as far as `own`. `overrun` remembers of each origin whether its table was.
    fn stand_in(
        &mut self,
        flow: Flow,
        own: Option<&Handshake>,
        overrun: &mut HashMap<Origin, bool>,
    ) -> Option<Sighting> {
        // The table's entry may have been begun anew by the socket, and then knows less than the report.
        let copies = self.recent.with_client_ports(&PortSet::from_iter([flow.client.port()]));
        let copies = copies.into_iter().filter(|it| it.failure.attempt.flow == flow);
        if copies.filter_map(|it| it.handshake.as_deref()).chain(own).any(handshakes::was_not_dropped) {
            return None;
        }
        let since = clock::monotonic().saturating_sub(STAND_IN_NANOS);
        let is_alike = |form: Flow| {
            (form.protocol, form.client.ip(), form.server) == (flow.protocol, flow.client.ip(), flow.server)
        };
        let is_udp = flow.protocol == Protocol::Udp;
        let fits =
            |it: &Failure| it.drop.is_some() && if is_udp { it.is_remainder } else { it.is_of_handshake() };
        let got_as_far = |it: &FailureRecord| {
            own.zip(it.handshake.as_deref())
                .is_none_or(|(own, theirs)| own.exit_ifindex == theirs.exit_ifindex)
        };
        let recent = self.recent.records().filter(|it| it.at > since && fits(&it.failure) && got_as_far(it));
        let failure =
            recent.filter(|it| record_forms(it).any(is_alike)).max_by_key(|it| it.at)?.failure.clone();
        let origin = &failure.attempt.origin;
        if !is_udp
            && !*overrun.entry(origin.clone()).or_insert_with(|| self.has_forgotten_a_failure(origin, since))
        {
            return None;
        }
        let mut drop = failure.drop?;
        let their_port = failure.attempt.flow.client.port();
        let tuples = drop.conntrack.iter_mut().flat_map(|it| [&mut it.original, &mut it.translated]);
        for form in tuples.chain([&mut drop.flow]).filter(|form| form.client.port() == their_port) {
            form.client.set_port(flow.client.port());
        }
        Some(drop)
    }

    pub fn siblings(&mut self, flow: Flow) -> Vec<SocketAddr> {
        let since = clock::monotonic().saturating_sub(SIBLING_NANOS);
        let entries = self.entries(|ports| ports.clients[0] == flow.client.port(), |it| it.started > since);
        let newest_first = entries.iter().map(|(_, it)| it).sorted_by_key(|it| Reverse(it.started));
        let flows = newest_first.filter_map(|it| decode::flow(&it.first));
        let is_sibling = |it: &Flow| *it != flow && Flow { server: flow.server, ..*it } == flow;
        flows.filter(is_sibling).map(|it| it.server).collect()
    }

    pub fn last_refusal(&mut self, server: SocketAddr) -> Option<Timestamp> {
        let (address, node) = (decode::raw_address(server.ip()), self.decoder.slots.node());
        let refused = self.entries(
            |ports| ports.servers[1] == server.port(),
            |entry| entry.ending == ending::REFUSED && entry.last.server == address,
        );
        let of_others = refused.iter().filter(|(origin, _)| *origin != Origin::Local(node));
        of_others.map(|(_, entry)| self.decoder.clock.time(entry.started)).max()
    }

    pub fn attempts(&mut self, protocol: Protocol, server: SocketAddr, since: Timestamp) -> Vec<Attempt> {
        self.drain();
        let address = decode::raw_address(server.ip());
        let entries =
            self.entries(|ports| ports.servers[0] == server.port(), |entry| entry.first.server == address);
        let current = entries.into_iter().filter_map(|(origin, entry)| self.decoder.attempt(origin, &entry));
        let past = self.recent.records().map(|record| &record.failure.attempt);
        // Later news of an attempt replaces the earlier, and the table has the latest.
        let all = past.filter(|attempt| attempt.flow.server == server).cloned().chain(current);
        let wanted = all.filter(|attempt| attempt.flow.protocol == protocol && attempt.at >= since);
        let latest: HashMap<_, _> = wanted.map(|attempt| ((attempt.flow, attempt.at), attempt)).collect();
        share_out(latest.into_values().sorted_by_key(|attempt| Reverse(attempt.at)))
    }

    /// All that this origin has begun since then, newest first.
    pub fn attempts_from(&mut self, origin: &Origin, since: Timestamp) -> Vec<Attempt> {
        self.drain();
        let lease = self.decoder.slots.leases().find(|(holder, _)| *holder == origin).map(|(_, lease)| lease);
        // An earlier namespace may have had this number.
        let since = lease.map_or(since, |it| since.max(self.decoder.clock.time(it.since)));
        let entries = lease.and_then(|lease| Some(self.handshakes.of(lease).ok()?.copied().collect_vec()));
        let current =
            entries.iter().flatten().filter_map(|entry| self.decoder.attempt(origin.clone(), entry));
        let past =
            self.recent.records().map(|record| &record.failure.attempt).filter(|it| it.origin == *origin);
        let latest: HashMap<_, _> = past.cloned().chain(current).map(|it| ((it.flow, it.at), it)).collect();
        latest.into_values().filter(|it| it.at >= since).sorted_by_key(|it| Reverse(it.at)).collect()
    }
}

/// Cuts the list to its cap at the cost of the busiest origins, so that none can hide another's attempts.
fn share_out(newest_first: impl Iterator<Item = Attempt>) -> Vec<Attempt> {
    let mut counts = HashMap::<Origin, usize>::new();
    let rank = |attempt: Attempt| {
        (*counts.entry(attempt.origin.clone()).and_modify(|it| *it += 1).or_default(), attempt)
    };
    let kept = newest_first.map(rank).sorted_by_key(|(rank, _)| *rank).take(MAX_ATTEMPTS);
    kept.map(|(_, attempt)| attempt).sorted_by_key(|attempt| Reverse(attempt.at)).collect()
}

fn record_forms(record: &FailureRecord) -> impl Iterator<Item = Flow> {
    record.failure.drop.iter().map(|drop| drop.flow).chain([record.failure.attempt.flow])
}

fn passes_in_tunnel(packet: &raw::Sighting) -> bool {
    packet.outer.flow.protocol != 0 && packet.place != raw::place::DROPPED
}

fn is_same_step(one: &raw::Sighting, other: &raw::Sighting) -> bool {
    (one.place, one.reply, one.segment.kind) == (other.place, other.reply, other.segment.kind)
}

/// Empties the older of two lists if they are about two connections from one port.
fn keep_newer_connection(one: &mut Vec<raw::Sighting>, other: &mut Vec<raw::Sighting>) {
    if one.iter().any(|a| other.iter().any(|b| is_another_handshake(a, b))) {
        let start = |list: &[raw::Sighting]| list.first().map(|sighting| sighting.at);
        if start(one) < start(other) { one } else { other }.clear();
    }
}
