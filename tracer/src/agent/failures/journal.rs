//! The recent failures with their evidence, in memory, for `--since`.

use std::collections::{HashMap, VecDeque};

use jiff::SignedDuration;
use tracer_diagnose::report::Verdict;
use tracer_evidence::Timestamp;
use tracer_evidence::net::Flow;
use tracer_evidence::packet::{Attempt, Origin};
use tracer_evidence::request::{ListAttempts, ListFailedLookups, ListFailures};
use tracer_evidence::snapshot::Snapshot;

use crate::event::Event;

/// The origin that holds most gives way first, so a noisy pod evicts only itself.
const MAX_BYTES: usize = 8 << 20;
/// About what a record takes besides its snapshot.
const RECORD_BYTES: usize = 1024;
/// Repeats join a record for this long, and then start a new one with fresh evidence.
const JOIN: SignedDuration = SignedDuration::from_secs(60);
/// The most failures, and bytes of them, that one `explain --since` gets from a node.
const MAX_REPLAYED: usize = 32;
const MAX_REPLAYED_BYTES: usize = 4 << 20;

struct Record {
    first: Timestamp,
    /// With the newest time, and the whole count.
    event: Event,
    newest: Attempt,
    /// As JSON, which is smaller than the value and has a known size.
    snapshot: Box<[u8]>,
}

impl Record {
    fn bytes(&self) -> usize {
        self.snapshot.len() + RECORD_BYTES
    }
}

#[derive(Default)]
pub struct Journal {
    records: HashMap<Origin, VecDeque<Record>>,
    bytes: usize,
}

impl Journal {
    pub fn add(&mut self, event: Event, attempt: Attempt, snapshot: &Snapshot) {
        let records = self.records.entry(attempt.origin.clone()).or_default();
        let mut recent =
            records.iter_mut().rev().take_while(|record| event.time.duration_since(record.first) < JOIN);
        if let Some(record) = recent.find(|record| record.event.repeats(&event)) {
            record.event = Event { count: record.event.count.saturating_add(event.count), ..event };
            record.newest = attempt;
            return;
        }
        let snapshot = serde_json::to_vec(snapshot).unwrap_or_default().into();
        let record = Record { first: event.time, event, newest: attempt, snapshot };
        self.bytes += record.bytes();
        records.push_back(record);
        while self.bytes > MAX_BYTES {
            // Among equals, such as pods long gone, the oldest goes.
            let weight = |records: &VecDeque<Record>| {
                (records.len(), std::cmp::Reverse(records.front().map(|record| record.first)))
            };
            let largest = self.records.values_mut().max_by_key(|records| weight(records));
            let Some(evicted) = largest.and_then(VecDeque::pop_front) else { break };
            self.bytes -= evicted.bytes();
            self.records.retain(|_, records| !records.is_empty());
        }
    }

    /// Oldest first.
    fn since(&self, since: Timestamp) -> Vec<&Record> {
        let mut records: Vec<_> =
            self.records.values().flatten().filter(|record| record.event.time >= since).collect();
        records.sort_by_key(|record| record.first);
        records
    }

    pub fn events(&self, since: Timestamp) -> Vec<Event> {
        self.since(since).into_iter().map(|record| record.event.clone()).collect()
    }

    pub fn attempts(&self, ask: &ListAttempts) -> Vec<Attempt> {
        let is_asked = |flow: Flow| (flow.protocol, flow.server) == (ask.protocol, ask.server);
        self.since(ask.since)
            .into_iter()
            .map(|record| &record.newest)
            .filter(|attempt| is_asked(attempt.flow))
            .cloned()
            .collect()
    }

    pub fn snapshots(&self, ask: &ListFailures) -> Vec<Snapshot> {
        self.earliest(ask.since, |event| {
            (event.flow.protocol, event.flow.server) == (ask.protocol, ask.server)
                && ask.client.as_ref().is_none_or(|client| *client == event.src)
        })
    }

    pub fn lookups(&self, ask: &ListFailedLookups) -> Vec<Snapshot> {
        self.earliest(ask.since, |event| event.src == ask.client && event.dst == ask.name)
    }

    /// The earliest evidence of each distinct failure.
    fn earliest(&self, since: Timestamp, is_asked: impl Fn(&Event) -> bool) -> Vec<Snapshot> {
        let mut chosen: Vec<&Record> = Vec::new();
        let mut bytes = 0;
        for record in self.since(since) {
            let event = &record.event;
            let fits = chosen.len() < MAX_REPLAYED && bytes + record.bytes() <= MAX_REPLAYED_BYTES;
            if event.verdict != Verdict::Ok
                && is_asked(event)
                && fits
                && !chosen.iter().any(|earlier| earlier.event.repeats(event))
            {
                bytes += record.bytes();
                chosen.push(record);
            }
        }
        chosen.iter().filter_map(|record| serde_json::from_slice(&record.snapshot).ok()).collect()
    }
}
