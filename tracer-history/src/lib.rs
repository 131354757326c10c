//! What this node remembers: failures with the evidence of their moment, the changes around them, and edges.
//!
//! Only an index stays in memory. A thread of its own compresses the records and writes them to the file.

mod changes;
mod compat;
mod disk;
mod edges;
mod ends;
mod failures;
pub mod fingerprint;
mod frame;
mod gaps;
mod load;
mod prelude;
mod record;
mod scope;
mod settings;
mod store;
#[cfg(test)]
mod tests;
mod ticks;

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use anyhow::bail;
use jiff::SignedDuration;
use tracer_evidence::history::shift;

use self::disk::Disk;
pub use self::edges::EdgeLog;
use self::ends::Ends;
pub use self::failures::Selection;
use self::frame::{Detail, FrameEntry};
use self::prelude::*;
use self::record::{Body, Record};
pub use self::settings::Settings;
use self::store::Store;
use self::ticks::Tick;

/// Repeats join a record for this long, and then start a new one with fresh evidence.
const JOIN: SignedDuration = SignedDuration::from_secs(60);
/// Writes are gathered for this long.
const BATCH: Duration = Duration::from_millis(100);
/// How often the file gets a heartbeat, which dates a crash.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// After a longer time between two of those, the agent had been stopped or its machine paused.
const STOPPED: SignedDuration = SignedDuration::from_secs(20);
/// Failures that are not diagnosed are counted up this often.
const UNDIAGNOSED: SignedDuration = SignedDuration::from_secs(2);
/// Beyond so many, as while the disk hangs, whoever adds a snapshot compresses one, which bounds their memory.
const MAX_UNCOMPRESSED: usize = 32;
/// The edges are saved this often while there are new ones, and otherwise only for their times and counts.
const NEW_EDGES: Duration = Duration::from_mins(1);
const KNOWN_EDGES: Duration = Duration::from_mins(10);
const ERASED: &str = "the history was erased, and is kept in memory only until the agent starts again";

pub struct History {
    store: Mutex<Store>,
    pub edges: Mutex<EdgeLog>,
    disk: Mutex<Option<Disk>>,
    waker: SyncSender<()>,
}

impl History {
    /// Reads the file, and starts its writer. It waits for the disk.
    pub fn start(settings: &Settings) -> Result<Arc<Self>> {
        disk::await_release(&settings.history_dir);
        let (history, woken) = Self::open(settings, Timestamp::now());
        let history = Arc::new(history);
        let writer = Arc::clone(&history);
        thread::Builder::new().name("history".to_owned()).spawn(move || writer.keep_saving(&woken))?;
        Ok(history)
    }

    fn open(settings: &Settings, now: Timestamp) -> (Self, Receiver<()>) {
        let mut store = Store::new(disk::quota(settings.history_size));
        let opened = Disk::open(&settings.history_dir, settings.history_size, &mut store);
        store.problem = opened.as_ref().err().map(disk::in_memory_only);
        let (disk, alive) = opened.ok().unzip();
        store.add_gap(match alive.flatten() {
            Some(alive) => Gap { from: alive.min(now), to: now, why: Why::Down },
            None => Gap { from: Timestamp::UNIX_EPOCH, to: now, why: Why::NotBegun },
        });
        store.expire(now);
        let (waker, woken) = sync_channel(1);
        let edges = disk.as_ref().map_or(EdgeLog::new(now), |disk| edges::file::load(&disk.dir, now));
        edges.problem.iter().for_each(|problem| tracing::warn!("{problem}"));
        let history =
            Self { store: Mutex::new(store), edges: Mutex::new(edges), disk: Mutex::new(disk), waker };
        history.save(Some(now));
        (history, woken)
    }

    fn keep_saving(&self, woken: &Receiver<()>) {
        let (mut beat, mut alive) = (Instant::now(), Timestamp::now());
        let mut edges_saved = Instant::now();
        loop {
            woken.recv_timeout(HEARTBEAT.saturating_sub(beat.elapsed())).ok();
            let (now, is_due) = (Timestamp::now(), beat.elapsed() >= HEARTBEAT);
            if is_due {
                if now.duration_since(alive) > STOPPED {
                    self.add_gap(Gap { from: alive, to: now, why: Why::Down });
                }
                self.store.lock().expire(now);
                (beat, alive) = (Instant::now(), now);
            }
            self.save(is_due.then_some(now));
            if edges_saved.elapsed() >= if self.edges.lock().has_news { NEW_EDGES } else { KNOWN_EDGES } {
                self.save_edges(now);
                edges_saved = Instant::now();
            }
            thread::sleep(BATCH);
        }
    }

    /// It waits for the disk.
    fn save_edges(&self, now: Timestamp) {
        let (disk, mut edges) = (self.disk.lock(), self.edges.lock());
        edges.expire(now);
        edges.has_news = false;
        if let Some(disk) = disk.as_ref().filter(|_| edges.problem.is_none()) {
            let record = edges.record();
            drop(edges);
            edges::file::save(&disk.dir, record, now).unwrap_or_else(|error| tracing::debug!("{error:#}"));
        }
    }

    /// Writes what is new, and with `alive` a heartbeat. It waits for the disk.
    fn save(&self, alive: Option<Timestamp>) {
        self.compress(MAX_UNCOMPRESSED);
        if let Some(disk) = self.disk.lock().as_mut() {
            disk.save(&self.store, alive);
        }
    }

    /// The store is not locked meanwhile.
    fn compress(&self, most: usize) {
        let max_bytes = frame::MAX_DEFLATED.min(self.store.lock().failure_quota() / 4);
        let waiting: Vec<_> =
            self.store.lock().uncompressed().take(most).map(|(id, it)| (id, it.clone())).collect();
        for (id, record) in waiting {
            if let Some((frame, snapshot)) = record.read().zip(record.uncompressed()) {
                let frame = frame.with_snapshot(snapshot, max_bytes);
                self.store.lock().edit(id, |record| record.complete(frame));
            }
        }
    }

    fn edit(&self, edit: impl FnOnce(&mut Store)) {
        edit(&mut self.store.lock());
        self.waker.try_send(()).ok();
    }

    pub fn source(&self) -> Source {
        let problem = self.store.lock().problem.clone();
        Source { name: SourceName::History, problem: problem.or_else(|| self.edges.lock().problem.clone()) }
    }

    pub fn note(&self, change: Change) {
        if let (Object::Node(node), What::Deleted) = (&change.object, &change.what) {
            let why = Why::NodeGone(node.clone());
            self.add_gap(Gap { from: Timestamp::UNIX_EPOCH, to: change.at, why });
        }
        self.edit(|store| {
            let entry = FrameEntry::Change { id: store.next_id(), change };
            insert(store, frame::of(&entry), entry, None);
        });
    }

    pub fn record(&self, event: &Event, attempt: Attempt, snapshot: &Snapshot) {
        let (owner, kind) = (Owner::Client(ends::client(event)), fingerprint::kind(event));
        let (tick, mut is_new) = (Tick(event.time, event.count), false);
        self.edit(|store| {
            if let Some(id) = newest(store, &owner, kind, tick.0, JOIN) {
                return store.edit(id, |record| record.repeat(&[tick], attempt));
            }
            is_new = true;
            let entry = FrameEntry::Failure { id: store.next_id(), owner, tick, attempt };
            let detail = Detail { event: event.clone(), ends: Ends::of(event, snapshot) };
            insert(store, frame::of_failure(&entry, &detail), entry, Some((kind, snapshot)));
        });
        if is_new && self.store.lock().uncompressed().count() > MAX_UNCOMPRESSED {
            self.compress(1);
        }
    }

    /// For a failure with no evidence of its own, since a diagnosis at most that old stands for it.
    pub fn repeat(&self, event: &Event, attempt: Attempt, age: Duration) {
        let (owner, kind) = (Owner::Client(ends::client(event)), fingerprint::kind(event));
        let within = JOIN.saturating_add(age.try_into().unwrap_or(SignedDuration::MAX));
        let same = newest(&self.store.lock(), &owner, kind, event.time, within);
        match same {
            Some(id) => {
                self.edit(|store| store.edit(id, |it| it.repeat(&[Tick(event.time, event.count)], attempt)))
            }
            None => self.note_undiagnosed(),
        }
    }

    /// Some of the failures of the last moments were only counted.
    pub fn note_undiagnosed(&self) {
        let now = Timestamp::now();
        self.add_gap(Gap { from: shift(now, -UNDIAGNOSED), to: now, why: Why::Undiagnosed });
    }

    /// Changes came faster than they were read, from about that time until now.
    pub fn note_missed_changes(&self, since: Timestamp) {
        let from = shift(since, -SignedDuration::from_secs(1));
        self.add_gap(Gap { from, to: Timestamp::now(), why: Why::MissedChanges });
    }

    /// Saves the last records, for an agent that stops. It waits for the disk.
    pub fn flush(&self) {
        self.save(Some(Timestamp::now()));
        self.save_edges(Timestamp::now());
    }

    /// Removes the file, and writes no other. It waits for the disk.
    pub fn erase(&self) -> Result<()> {
        let mut disk = self.disk.lock();
        if let Some(disk) = &*disk {
            disk.erase()?;
        } else if let Store { problem: Some(problem), is_erased: false, .. } = &*self.store.lock() {
            bail!("it has no file of its own: {problem}");
        }
        *disk = None;
        *self.edges.lock() = EdgeLog::new(Timestamp::now());
        let mut store = self.store.lock();
        store.clear(Timestamp::now());
        (store.is_erased, store.problem) = (true, Some(ERASED.to_owned()));
        Ok(())
    }

    fn add_gap(&self, gap: Gap) {
        self.edit(|store| store.add_gap(gap));
    }
}

/// The newest record of that kind which began within that time before `at`.
fn newest(store: &Store, owner: &Owner, kind: u64, at: Timestamp, within: SignedDuration) -> Option<u64> {
    let mut recent =
        store.of(owner).rev().take_while(|(_, record)| at.duration_since(record.first()) < within);
    recent.find(|(_, it)| it.repeats.as_ref().is_some_and(|it| it.kind == Some(kind))).map(|(id, _)| id)
}

fn insert(store: &mut Store, frame: Vec<u8>, entry: FrameEntry, failure: Option<(u64, &Snapshot)>) {
    let length = frame.len();
    if let Some((id, mut record)) = Record::of(entry, Body::Memory(frame.into()), length) {
        if let Some((repeats, (kind, snapshot))) = record.repeats.as_mut().zip(failure) {
            (repeats.kind, repeats.snapshot) = (Some(kind), Some(Arc::new(snapshot.clone())));
        }
        store.insert(id, record);
    }
}
