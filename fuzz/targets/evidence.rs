//! Real snapshots with odd values in them. Changes to a file's bytes seldom get past its syntax; these always do.
//!
//! The first byte picks a sample. Each four after it pick an entry, a value in that entry, and what it becomes.
#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tracer_evidence::snapshot::Snapshot;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tracer/tests/fixtures");
const MAX_EDITS: usize = 12;
const NUMBERS: [u64; 8] = [0, 1, 19, 255, 65_535, i32::MAX as u64, u32::MAX as u64, u64::MAX];
const TIMES: [&str; 3] = ["-009999-01-02T01:59:59Z", "1970-01-01T00:00:00Z", "9999-12-30T22:00:00Z"];
const TEXTS: [&str; 10] =
    ["", "é", "/", "::", "0.0.0.0", "[::]:0", "0.0.0.0:65535", "::/0", "255.255.255.255/32", "node1"];

static SAMPLES: LazyLock<Vec<Snapshot>> = LazyLock::new(|| {
    let entries = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = entries(FIXTURES.into()).flat_map(entries).collect();
    paths.sort();
    paths.iter().map(|path| Snapshot::read(&fs::read(path).unwrap()[..]).unwrap()).collect()
});

fn children(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(values) => values.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    }
}

fn count(value: &mut Value) -> usize {
    1 + children(value).into_iter().map(count).sum::<usize>()
}

fn nth<'a>(value: &'a mut Value, position: &mut usize) -> Option<&'a mut Value> {
    let Some(further) = position.checked_sub(1) else { return Some(value) };
    *position = further;
    children(value).into_iter().find_map(|child| nth(child, position))
}

fn spoil(value: &mut Value, choice: usize) {
    match value {
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(_) => *value = json!(NUMBERS[choice % NUMBERS.len()]),
        Value::String(text) if text.ends_with('Z') => *text = TIMES[choice % TIMES.len()].to_owned(),
        Value::String(text) => *text = TEXTS[choice % TEXTS.len()].to_owned(),
        Value::Array(values) => match choice % 3 {
            0 => values.clear(),
            1 => values.reverse(),
            _ => values.extend_from_within(..),
        },
        _ => *value = Value::Null,
    }
}

/// An edit that its type does not allow is left out.
fn edit<T: serde::Serialize + serde::de::DeserializeOwned>(part: &mut T, position: usize, choice: usize) {
    let mut value = serde_json::to_value(&*part).unwrap();
    let position = &mut (position % count(&mut value));
    spoil(nth(&mut value, position).unwrap(), choice);
    if let Ok(edited) = serde_json::from_value(value) {
        *part = edited;
    }
}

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
