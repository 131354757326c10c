//! All that the agent keeps of what the programs saw, and the work that keeps it current.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use aya::Ebpf;
use aya::maps::{Array, MapData, RingBuf};
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::Sender;
use tokio::sync::mpsc::error::TrySendError;
use tracer_common::layout::ConntrackLayout;
use tracer_common::tables::{Event, Fold};
use tracer_evidence::packet::{Failure, Origin, Source};

use crate::clock::{self, Clock};
use crate::connects::Translations;
use crate::decode::Decoder;
use crate::dns::Tap;
use crate::edges::EdgeCounts;
use crate::handshakes::{self, Handshakes};
use crate::layout::{CONNTRACK_BTF, Kernel};
use crate::losses::Losses;
use crate::meter::Meter;
use crate::programs::take_map;
use crate::recent::{FailureRecord, Proof, RecentFailures, Reported};
use crate::repeats::{CountedEvent, RepeatCounts};
use crate::servers::Servers;
use crate::slots::SlotTable;
use crate::symbols::Symbols;
use crate::watches::Watches;
use crate::{Error, readiness};

const ACCOUNTING_INTERVAL_NANOS: u64 = 10_000_000_000;

pub struct State {
    pub decoder: Decoder,
    pub handshakes: Handshakes,
    pub recent: RecentFailures,
    pub watches: Watches,
    /// The interfaces that have no program, by the reason.
    pub left_alone: BTreeMap<String, Vec<String>>,
    /// One for each program.
    pub programs: Vec<Source>,
    pub losses: Losses,
    pub dns: Tap,
    pub servers: Servers,
    pub meter: Meter,
    pub edges: EdgeCounts,
    failure_ring: RingBuf<MapData>,
    watch_ring: RingBuf<MapData>,
    fold_table: Array<MapData, Fold>,
    pub repeats: RepeatCounts,
    failures: Sender<Reported>,
    /// The map that waits for conntrack's offsets, until it has them.
    unset_conntrack: Option<Array<MapData, ConntrackLayout>>,
    conntrack_unreadable: bool,
}

impl State {
    pub fn new(
        ebpf: &mut Ebpf,
        kernel: Kernel,
        symbols: Symbols,
        programs: Vec<Source>,
        failures: Sender<Reported>,
    ) -> Result<Self, Error> {
        let slots = SlotTable::new(ebpf)?;
        let translations = Translations::new(ebpf, kernel.layout.hash_seed)?;
        let mut state = Self {
            decoder: Decoder { clock: Clock::new(), slots, symbols, reasons: kernel.reasons, translations },
            handshakes: Handshakes::new(ebpf, kernel.layout.hash_seed)?,
            recent: RecentFailures::default(),
            watches: Watches::new(ebpf)?,
            dns: Tap::new(ebpf)?,
            servers: Servers::new(ebpf)?,
            meter: Meter::new(ebpf)?,
            edges: EdgeCounts::new(ebpf)?,
            left_alone: BTreeMap::new(),
            programs,
            failure_ring: take_map(ebpf, "FAILURES")?,
            watch_ring: take_map(ebpf, "WATCHED")?,
            fold_table: take_map(ebpf, "FOLDS")?,
            repeats: RepeatCounts::default(),
            failures,
            unset_conntrack: Some(take_map(ebpf, "CONNTRACK")?),
            conntrack_unreadable: false,
            losses: Losses::new(ebpf)?,
        };
        if kernel.conntrack.is_some() {
            state.set_conntrack(kernel.conntrack);
        }
        Ok(state)
    }

    /// Descriptors that become readable when there is something to drain.
    pub fn readiness(&self) -> Result<[AsyncFd<OwnedFd>; 2], Error> {
        Ok([readiness::of(&self.failure_ring)?, readiness::of(&self.watch_ring)?])
    }

    /// Empties both ring buffers. The programs' budgets keep that short.
    pub fn drain(&mut self) {
        while let Some(event) = next_event(&mut self.watch_ring) {
            self.watches.record(&event);
        }
        while let Some(event) = next_event(&mut self.failure_ring) {
            self.repeats.report(event).for_each(|counted| self.pass_on(&counted));
        }
    }

    /// What is due by time and not by an event.
    pub fn tick(&mut self) {
        let now = clock::monotonic();
        self.drain();
        for counted in self.repeats.sweep(now, |index| self.fold_table.get(&index, 0).ok()) {
            self.pass_on(&counted);
        }
        self.decoder.clock.adjust();
        self.decoder.translations.refresh();
        self.find_conntrack();
        if now > self.losses.read_at + ACCOUNTING_INTERVAL_NANOS {
            self.read_losses();
            self.recent.expire(now);
            self.watches.expire(now);
        }
    }

    pub fn drain_edges(&mut self) {
        self.edges.drain(&self.decoder);
    }

    pub fn read_losses(&mut self) {
        self.losses.update(&self.decoder.slots, clock::monotonic());
    }

    /// Picks up conntrack's offsets if its module has been loaded since the start.
    pub fn find_conntrack(&mut self) {
        if self.unset_conntrack.is_some() && Path::new(CONNTRACK_BTF).exists() {
            self.set_conntrack(Kernel::read().ok().and_then(|kernel| kernel.conntrack));
        }
    }

    fn set_conntrack(&mut self, layout: Option<ConntrackLayout>) {
        let map = self.unset_conntrack.take();
        self.conntrack_unreadable = map.zip(layout).is_none_or(|(mut map, it)| map.set(0, it, 0).is_err());
    }

    pub fn is_blind_to_nat(&self) -> bool {
        let loaded = || Path::new("/sys/module/nf_conntrack").exists();
        self.conntrack_unreadable || (self.unset_conntrack.is_some() && loaded())
    }

    pub fn recall(&mut self, Proof(record): &Proof) {
        // Under another key, its own repeats do not push it out.
        self.keep(Arc::clone(record), !record.fold_key);
    }

    fn keep(&mut self, record: Arc<FailureRecord>, fold_key: u64) {
        let node = self.decoder.slots.node();
        let from_pod = matches!(record.failure.attempt.origin, Origin::Local(netns) if netns != node);
        self.recent.add(record, fold_key, from_pod);
    }

    fn pass_on(&mut self, counted: &CountedEvent) {
        let Some(failure) = self.decoder.failure(&counted.event) else { return };
        let failure = Failure { count: counted.count, is_remainder: counted.is_remainder, ..failure };
        let mut proof = None;
        if counted.event.routine == 0 {
            let (at, fold_key) = (counted.event.sighting.at, counted.event.fold_key);
            let handshake = handshakes::behind(&counted.event).map(Box::new);
            let record = Arc::new(FailureRecord { failure: failure.clone(), at, fold_key, handshake });
            proof = Some(Proof(Arc::clone(&record)));
            self.keep(record, fold_key);
        } else if self.failures.capacity() < self.failures.max_capacity() / 2 {
            // The other half of the queue is for real failures.
            return;
        }
        if let Err(TrySendError::Full(Reported { failure, .. })) =
            self.failures.try_send(Reported { failure, proof })
            && failure.count > 0
        {
            self.losses.add_unqueued(&failure, clock::monotonic());
        }
    }
}

fn next_event(ring: &mut RingBuf<MapData>) -> Option<Event> {
    let item = ring.next()?;
    let bytes = item.first_chunk::<{ size_of::<Event>() }>()?;
    // SAFETY: there are enough bytes, and any bytes make an `Event`.
    Some(unsafe { bytes.as_ptr().cast::<Event>().read_unaligned() })
}
