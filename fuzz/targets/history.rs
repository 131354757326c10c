//! A history file, and a file of edges. A line of JSON is sealed as a frame, since no fuzzer guesses a checksum.
#![no_main]

use std::fs::File;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use tracer_evidence::Timestamp;
use tracer_evidence::history::Window;
use tracer_fuzz::history::store::Store;
use tracer_fuzz::history::{edges, frame, load};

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

    let folder = tempfile::tempdir().unwrap();
    let file = File::create(folder.path().join(edges::file::FILE)).unwrap();
    GzEncoder::new(file, Compression::none()).write_all(data).unwrap();
    let mut log = edges::file::load(folder.path(), Timestamp::UNIX_EPOCH);
    let record = log.record();
    log.add(record.edges, record.replicas, Timestamp::MAX);
});
