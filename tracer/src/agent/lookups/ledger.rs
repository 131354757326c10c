//! Pairs one namespace's queries with their replies, and keeps its recent lookups.

use std::cmp::Reverse;
use std::collections::VecDeque;

use jiff::SignedDuration;
use tracer_evidence::Timestamp;
use tracer_evidence::dns::{Query, Reply, SeenLookup};
use tracer_evidence::net::{Direction, NetnsId};
use tracer_evidence::probe::Outcome;
use tracer_host::DnsMessage;
use tracer_observe::DnsPacket;

use super::chain::{self, Chain, Sent};

/// Lookups under way. A query that would begin another counts as a gap.
const MAX_OPEN: usize = 256;
/// Finished lookups that are kept, one for each name.
const MAX_RECENT: usize = 64;
const RETENTION: SignedDuration = SignedDuration::from_mins(10);

pub struct Ledger {
    netns: NetnsId,
    /// Oldest first, as are the others.
    open: Vec<Chain>,
    recent: VecDeque<SeenLookup>,
    /// Those that have not been handed on yet.
    finished: Vec<SeenLookup>,
}

impl Ledger {
    pub fn new(netns: NetnsId) -> Self {
        Self { netns, open: Vec::new(), recent: VecDeque::new(), finished: Vec::new() }
    }

    pub fn record(&mut self, packet: &DnsPacket, message: DnsMessage) {
        match (packet.direction, message.question, message.reply) {
            (Direction::Request, Some((name, record)), None) => {
                let reply = Reply::Unanswered(Outcome::Pending);
                let query = Query { name, record, flow: packet.dialled, reply, micros: 0, stray_from: None };
                self.asked(packet, Sent { id: message.id, flow: packet.flow, at: packet.at, query });
            }
            (Direction::Reply, question, Some(reply)) => self.answered(packet, message.id, question, reply),
            _ => {}
        }
    }

    fn asked(&mut self, packet: &DnsPacket, new: Sent) {
        let may_be_its = |chain: &&mut Chain| {
            chain.sender.is_none() || packet.sender.is_none() || chain.sender == packet.sender
        };
        let fitting =
            self.open.iter_mut().filter(may_be_its).filter_map(|chain| Some((chain.fit(&new)?, chain)));
        // Among equals, the oldest has waited longest for it.
        if let Some((_, chain)) = fitting.min_by(|a, b| b.0.cmp(&a.0)) {
            chain.sender = chain.sender.take().or_else(|| packet.sender.clone());
            return chain.add(new);
        }
        if self.open.len() >= MAX_OPEN {
            self.close(packet.at);
        }
        if self.open.len() >= MAX_OPEN {
            self.gap(packet.at);
        }
        self.open.push(Chain { sender: packet.sender.clone(), active: new.at, sent: vec![new] });
    }

    fn answered(&mut self, packet: &DnsPacket, id: u16, question: Option<(String, String)>, reply: Reply) {
        let is_answered = |sent: &Sent| {
            let repeats =
                |(name, record): &(String, String)| (name, record) == (&sent.query.name, &sent.query.record);
            (sent.id, sent.flow.client, sent.flow.protocol) == (id, packet.flow.client, packet.flow.protocol)
                && sent.is_open()
                && question.as_ref().map_or(matches!(reply, Reply::Error(_)), repeats)
        };
        let Some(chain) = self.open.iter_mut().rfind(|chain| chain.sent.iter().any(is_answered)) else {
            return;
        };
        let asked = chain.sent.iter_mut().filter(|sent| is_answered(sent));
        match asked.max_by_key(|sent| sent.flow == packet.flow) {
            Some(sent) if sent.flow == packet.flow => {
                (sent.query.reply, sent.query.micros) = (reply, chain::micros(sent.at, packet.at));
                chain.active = packet.at;
            }
            Some(sent) => sent.query.stray_from = Some(packet.flow.server),
            None => {}
        }
    }

    /// Packets are missing, so the lookups under way prove nothing.
    pub fn gap(&mut self, now: Timestamp) {
        let certain: Vec<_> = self.open.drain(..).filter(Chain::is_certain).collect();
        self.finish(certain, now);
    }

    fn close(&mut self, now: Timestamp) {
        let over = self.open.extract_if(.., |chain| chain.is_over(now)).collect();
        self.finish(over, now);
    }

    fn finish(&mut self, chains: Vec<Chain>, now: Timestamp) {
        for lookup in chains.iter().filter_map(|chain| chain.lookup(self.netns, now)) {
            if self.is_miss_before_a_cached_hit(&lookup) {
                continue;
            }
            let kind = |it: &SeenLookup| (it.wants_ipv4(), it.sender.as_ref().map(|sender| sender.mount_ns));
            let is_alike = |known: &SeenLookup| known.name == lookup.name && kind(known) == kind(&lookup);
            self.recent.retain(|known| !is_alike(known) || known.at > lookup.at);
            if self.recent.len() >= MAX_RECENT {
                self.recent.pop_front();
            }
            self.recent.push_back(lookup.clone());
            self.finished.push(lookup);
        }
    }

    /// Netty keeps each name of the search list that it found, so it sends only the misses again.
    fn is_miss_before_a_cached_hit(&self, lookup: &SeenLookup) -> bool {
        let is_missed_by = |known: &SeenLookup, query: &Query| {
            known.queries.iter().any(|then| then.name == query.name && then.reply == Reply::NoSuchName)
        };
        let is_lone_miss = |query: &Query| query.name == lookup.name && query.reply == Reply::NoSuchName;
        lookup.queries.iter().all(is_lone_miss)
            && self
                .recent
                .iter()
                .any(|known| known.found_name().is_some() && is_missed_by(known, &lookup.queries[0]))
    }

    /// The lookups that have ended since the last call. Every packet before `now` must be on record.
    pub fn take_finished(&mut self, now: Timestamp) -> Vec<SeenLookup> {
        self.close(now);
        self.recent.retain(|lookup| now.duration_since(lookup.at) < RETENTION);
        std::mem::take(&mut self.finished)
    }

    pub fn is_busy(&self) -> bool {
        !self.open.is_empty() || !self.finished.is_empty()
    }

    pub fn recent(&self) -> impl Iterator<Item = &SeenLookup> {
        self.recent.iter()
    }

    /// Newest first, with those that are under way.
    pub fn all(&self, now: Timestamp) -> Vec<SeenLookup> {
        let open = self.open.iter().filter_map(|chain| chain.lookup(self.netns, now));
        let mut all: Vec<_> = open.chain(self.recent.iter().cloned()).collect();
        all.sort_by_key(|lookup| Reverse(lookup.at));
        all
    }
}
