//! A history file. A line of JSON is sealed as a frame, since no fuzzer guesses a checksum.
#![no_main]

use std::io::Write;

use tracer_evidence::Timestamp;
use tracer_evidence::history::Window;
use tracer_fuzz::history::store::Store;
use tracer_fuzz::history::{frame, load};

/// Little enough for records to be evicted.
const ROOM: usize = 6000;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let seal = |line: &[u8]| serde_json::from_slice(line).map_or(line.to_vec(), |entry| frame::of(&entry));
    let frames: Vec<_> = data.split_inclusive(|byte| *byte == b'\n').flat_map(seal).collect();
    let (mut file, mut store) = (tempfile::tempfile().unwrap(), Store::new(ROOM));
    file.write_all(&[frame::HEADER.as_bytes(), &frames].concat()).unwrap();
    load::load(file, &mut store).expect("damage loses only records");
    for (_, record) in store.all() {
        let frame = record.read().expect("what was loaded can be read again");
        drop((frame.detail(), frame.snapshot(), record.change()));
        for since in [Timestamp::MIN, record.last] {
            record.failures_within(Window::since(since));
        }
    }
    store.expire(Timestamp::MAX);
});
