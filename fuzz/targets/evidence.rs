//! Real snapshots with odd values in them.
//!
//! The first byte picks a sample. Each four after it pick an entry, a value in that entry, and what it becomes.
#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use tracer_evidence::snapshot::Snapshot;
use tracer_fuzz::edits::{MAX_EDITS, edit};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tracer/tests/fixtures");

static SAMPLES: LazyLock<Vec<Snapshot>> = LazyLock::new(|| {
    let entries = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = entries(FIXTURES.into()).flat_map(entries).collect();
    paths.sort();
    paths.iter().map(|path| Snapshot::read(&fs::read(path).unwrap()[..]).unwrap()).collect()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((sample, edits)) = data.split_first() else { return };
    let mut snapshot = SAMPLES[usize::from(*sample) % SAMPLES.len()].clone();
    for &[entry, high, low, choice] in edits.as_chunks().0.iter().take(MAX_EDITS) {
        let (entry, position) =
            (usize::from(entry) % (snapshot.evidence.len() + 1), u16::from_be_bytes([high, low]));
        match snapshot.evidence.get_mut(entry) {
            Some(entry) => edit(&mut entry.answer, position.into(), choice.into()),
            None => edit(&mut snapshot.question, position.into(), choice.into()),
        }
    }
    tracer_diagnose::diagnose(&snapshot).ok();
});
