//! Holds the peer protocol to what the first release wrote. `tests/scenarios/releases.rs` runs that release itself.

use std::fs;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracer_evidence::request::Request;

use crate::protocol::{Call, Feed, Reply};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1");

/// Whether `new` says all that `old` does. A reader of that release skips the fields that it does not know.
fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| covers(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

/// This release reads the frame, and writes the same message in a form that the other reads.
fn passes_both_ways<T: Serialize + DeserializeOwned>(frame: &Value) {
    let message: T = serde_json::from_value(frame.clone()).unwrap_or_else(|error| panic!("{error}: {frame}"));
    let written = serde_json::to_value(message).unwrap();
    assert!(covers(&written, frame), "{frame}\nbecame\n{written}");
}

fn frames(lines: &str) -> impl Iterator<Item = Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap())
}

#[test]
fn tails_and_notices() {
    frames(include_str!("../tests/frames/calls.jsonl")).for_each(|frame| passes_both_ways::<Call>(&frame));
    frames(include_str!("../tests/frames/feeds.jsonl")).for_each(|frame| passes_both_ways::<Feed>(&frame));
}

/// A snapshot's entries are the requests and replies as they crossed the network.
#[test]
fn requests_and_replies() {
    for file in fs::read_dir(FIXTURES).unwrap() {
        let snapshot: Value = serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        for entry in snapshot["evidence"].as_array().unwrap() {
            passes_both_ways::<Call>(&json!({"gather": [entry["request"]]}));
            passes_both_ways::<Request>(&entry["request"]);
            passes_both_ways::<Reply>(&entry["answer"]);
        }
    }
}
