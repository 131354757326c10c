//! The history on a real file, with no agent.

use std::fs;
use std::path::Path;

use tempfile::{TempDir, tempdir};
use tracer_diagnose::parse;
use tracer_evidence::change::{Object, What};
use tracer_evidence::cluster::Name;
use tracer_evidence::history::{FailureHistory, Scope, Window};
use tracer_evidence::packet::Failure;
use tracer_evidence::question::Subject;
use tracer_evidence::request::{Answer, ListChanges};

use super::*;

const SIZE: usize = 1 << 20;
const DAY: i64 = 86_400;
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_900_000_000 + second).unwrap()
}

fn open(dir: &Path, second: i64) -> History {
    History::open(&Settings { history_dir: dir.to_owned(), history_size: SIZE }, at(second)).0
}

/// A real failure, of team-112/shopper on Service catalog.
fn failure() -> (Event, Attempt, Snapshot) {
    let outer = Snapshot::read(&include_bytes!("../../tracer/tests/fixtures/v1/since.json")[..]).unwrap();
    let Some(Ok(Answer::ListFailures(past))) = outer.evidence.last().map(|it| &it.answer) else { panic!() };
    let Subject::Failure(attempt) = past[0].question.subject.clone() else { panic!() };
    let failure = Failure::of(attempt.clone(), 1);
    let event = Event::of(tracer_diagnose::diagnose(&past[0]).unwrap(), &failure, "node1").unwrap();
    (event, attempt, past[0].clone())
}

/// Records that failure for a pod, at each time with its count.
fn fail(history: &History, pod: &str, ticks: impl IntoIterator<Item = (i64, u64)>) {
    let (mut event, attempt, snapshot) = failure();
    let pod = Name::new("team-112", pod);
    (event.src, event.parties.src_pod) = (pod.to_string(), Some(pod));
    for (second, count) in ticks {
        history.record(&Event { time: at(second), count, ..event.clone() }, attempt.clone(), &snapshot);
        history.save(None);
    }
}

fn recall(history: &History, pod: &str, since: i64) -> FailureHistory {
    let (from, to) = (parse::src(pod, "team-112").unwrap(), parse::dst("catalog:7100", "").unwrap());
    history.recall(&Scope::Between { from: vec![from], to: vec![to] }, Window::since(at(since)))
}

fn count(history: &History, pod: &str) -> u64 {
    recall(history, pod, 0).episodes.iter().map(|episode| episode.span.count).sum()
}

fn expired_until(history: &History) -> Option<Timestamp> {
    recall(history, "shopper", 0).gaps.iter().find(|gap| gap.why == Why::Expired).map(|gap| gap.to)
}

fn service(name: &str) -> Object {
    Object::Service(Name::new("team-112", name))
}

fn changes(history: &History, name: &str) -> usize {
    history.changes(&ListChanges { objects: vec![service(name)], since: at(0) }).len()
}

/// Three pods fail in turn, after a change.
fn filled() -> TempDir {
    let dir = tempdir().unwrap();
    let history = open(dir.path(), 0);
    history.note(Change { at: at(5), object: service("catalog"), what: What::Created });
    fail(&history, "shopper", [(10, 1), (12, 20)]);
    fail(&history, "second", [(20, 1)]);
    fail(&history, "third", [(30, 1)]);
    dir
}

fn counts(history: &History) -> [u64; 3] {
    ["shopper", "second", "third"].map(|pod| count(history, pod))
}

#[test]
fn format_1_stays_readable() {
    let (written, dir) = (filled(), tempdir().unwrap());
    fs::copy(SAMPLE, dir.path().join(disk::FILE)).unwrap();
    for dir in [dir, written] {
        let history = open(dir.path(), 100);
        assert_eq!((counts(&history), changes(&history, "catalog")), ([21, 1, 1], 1));
        let found = recall(&history, "shopper", 1);
        assert_eq!(found.gaps, [Gap { from: at(30), to: at(100), why: Why::Down }]);
        assert_eq!(history.evidence(found.episodes[0].record).unwrap(), failure().2);
    }
}

#[test]
fn a_torn_tail_or_a_damaged_byte_loses_only_its_own_record() {
    let dir = filled();
    let (path, whole) = (dir.path().join(disk::FILE), fs::read(dir.path().join(disk::FILE)).unwrap());
    let find = |text: &[u8]| whole.windows(text.len()).position(|bytes| bytes == text).unwrap();
    let (second, third) = (find(br#"{"failure":{"id":2"#) - 12, find(br#"{"failure":{"id":3"#) - 12);
    for end in [third + 1, third + 12, third + 500, whole.len() - 1] {
        fs::write(&path, &whole[..end]).unwrap();
        assert_eq!(counts(&open(dir.path(), 100)), [21, 1, 0], "cut at {end}");
    }
    for place in (second..second + 13).chain([second + 900, third - 1]) {
        let mut damaged = whole.clone();
        damaged[place] ^= 0x10;
        fs::write(&path, damaged).unwrap();
        drop(open(dir.path(), 100));
        // The gap outlives the compaction that drops the damage.
        let history = open(dir.path(), 200);
        assert_eq!(counts(&history), [21, 0, 1], "damaged at {place}");
        assert!(recall(&history, "second", 20).gaps.iter().any(|gap| gap.why == Why::Damaged));
    }
}

#[test]
fn a_crash_during_compaction_loses_nothing() {
    let dir = filled();
    fs::write(dir.path().join("history.new"), "tracer-history 1\nhalf of a fra").unwrap();
    assert_eq!(counts(&open(dir.path(), 100)), [21, 1, 1]);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}

#[test]
fn a_newer_or_foreign_file_is_left_alone_and_the_history_goes_on_in_memory() {
    for (content, words) in [
        ("tracer-history 2\nnew", "format 2"),
        ("ls -l\n", "no history of tracer's"),
        ("tracer-history 1\r\n", "no history of tracer's"),
    ] {
        let dir = tempdir().unwrap();
        fs::write(dir.path().join(disk::FILE), content).unwrap();
        let history = open(dir.path(), 0);
        fail(&history, "shopper", [(10, 3)]);
        assert!(history.source().problem.unwrap().contains(words), "{content}");
        assert_eq!(count(&history, "shopper"), 3);
        assert_eq!(fs::read_to_string(dir.path().join(disk::FILE)).unwrap(), content);
    }
}

#[test]
fn a_second_agent_keeps_out_of_the_file() {
    let dir = filled();
    let (first, second) = (open(dir.path(), 100), open(dir.path(), 100));
    assert_eq!(first.source().problem, None);
    assert!(second.source().problem.unwrap().contains("another agent"));
}

#[test]
fn a_noisy_pod_or_service_evicts_only_itself_and_the_file_stays_within_its_share() {
    let dir = filled();
    let history = open(dir.path(), 100);
    fail(&history, "noisy", (2..150).map(|minute| (minute * 61, 1)));
    for second in 100..2100 {
        history.note(Change { at: at(second), object: service("flapping"), what: What::Created });
    }
    history.save(None);
    assert!(fs::metadata(dir.path().join(disk::FILE)).unwrap().len() <= SIZE as u64 / 5 * 3);
    assert!(history.store.lock().all().all(|(_, record)| !record.is_resident()));
    drop(history);

    let history = open(dir.path(), 10_000);
    let is_evicted = |pod| recall(&history, pod, 0).gaps.iter().any(|gap| matches!(gap.why, Why::Evicted(_)));
    assert_eq!((counts(&history), changes(&history, "catalog")), ([21, 1, 1], 1));
    assert_eq!((is_evicted("noisy"), is_evicted("shopper")), (true, false));
    assert_eq!(
        (count(&history, "noisy") < 148, recall(&history, "noisy", 149 * 61).episodes.len()),
        (true, 1)
    );
    assert!((100..2000).contains(&changes(&history, "flapping")));
}

#[test]
fn records_last_a_week_and_the_time_before_is_a_gap() {
    let dir = filled();
    assert_eq!(counts(&open(dir.path(), 6 * DAY)), [21, 1, 1]);
    let history = open(dir.path(), 7 * DAY + 15);
    assert_eq!(counts(&history), [0, 1, 1]);
    assert_eq!(expired_until(&history), Some(at(15)));
}

#[test]
fn a_file_that_does_not_say_when_it_begins_vouches_for_one_day() {
    let dir = tempdir().unwrap();
    let file = [frame::HEADER.into(), frame::of(&FrameEntry::Heartbeat(at(3 * DAY)))].concat();
    fs::write(dir.path().join(disk::FILE), file).unwrap();
    for second in [3 * DAY + 1, 4 * DAY] {
        assert_eq!(expired_until(&open(dir.path(), second)), Some(at(2 * DAY)));
    }
}

#[test]
fn a_failure_is_whole_before_it_is_compressed_and_few_wait_for_that() {
    let (dir, (event, attempt, snapshot)) = (tempdir().unwrap(), failure());
    let history = open(dir.path(), 0);
    let record = |minute| {
        history.record(&Event { time: at(minute * 61), ..event.clone() }, attempt.clone(), &snapshot)
    };
    record(1);
    assert_eq!(history.store.lock().uncompressed().count(), 1);
    assert_eq!(count(&history, "shopper"), 1);
    assert_eq!(history.evidence(0).unwrap(), snapshot);
    assert!(history.store.lock().take_unsaved(true).is_empty());
    (2..=MAX_UNCOMPRESSED as i64 + 2).for_each(record);
    assert_eq!(history.store.lock().uncompressed().count(), MAX_UNCOMPRESSED);
    history.save(None);
    drop(history);
    let history = open(dir.path(), DAY);
    assert_eq!(count(&history, "shopper"), MAX_UNCOMPRESSED as u64 + 2);
    assert_eq!(history.evidence(MAX_UNCOMPRESSED as u64).unwrap(), snapshot);
}

#[test]
fn another_cause_key_gets_a_record_of_its_own_and_other_words_do_not() {
    let (dir, (event, attempt, snapshot)) = (tempdir().unwrap(), failure());
    let history = open(dir.path(), 0);
    for (second, key, line) in
        [(10, "web-0", "It restarts."), (12, "web-0", "It is down."), (40, "web-1", "It is down.")]
    {
        let (key, evidence) = (vec![key.to_owned()], vec![line.to_owned()]);
        let event = Event { time: at(second), key, evidence, ..event.clone() };
        history.record(&event, attempt.clone(), &snapshot);
    }
    let first =
        |since| recall(&history, "shopper", since).episodes.first().map(|it| (it.record, it.span.count));
    assert_eq!([first(0), first(11), first(13), first(41)], [Some((0, 2)), Some((0, 1)), Some((1, 1)), None]);
}

#[test]
fn erasing_removes_only_its_own_file_and_writes_no_other() {
    let dir = tempdir().unwrap();
    let settings = Settings { history_dir: dir.path().to_owned(), history_size: 1 << 20 };
    let open = || History::open(&settings, Timestamp::now()).0;
    fs::write(dir.path().join("neighbour"), "").unwrap();
    let history = open();
    assert!(open().erase().unwrap_err().to_string().contains("another agent"));
    assert!(dir.path().join(disk::FILE).exists());
    history.erase().unwrap();
    history.save(Some(Timestamp::now()));
    history.erase().unwrap();
    let left: Vec<_> = fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().file_name()).collect();
    assert_eq!(left, ["neighbour"]);
}

#[test]
fn a_failure_with_no_evidence_joins_its_record_or_else_leaves_a_gap() {
    let dir = tempdir().unwrap();
    let (history, (event, attempt, snapshot)) = (open(dir.path(), 0), failure());
    let repeat = |second| {
        let event = Event { time: at(second), count: 5, ..event.clone() };
        history.repeat(&event, attempt.clone(), Duration::from_secs(100));
        let gaps = history.store.lock().gaps.iter().filter(|gap| gap.why == Why::Undiagnosed).count();
        (count(&history, "shopper"), gaps)
    };
    history.record(&Event { time: at(10), ..event.clone() }, attempt.clone(), &snapshot);
    assert_eq!([repeat(150), repeat(200)], [(6, 0), (6, 1)]);
}
