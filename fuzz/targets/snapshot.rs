//! A snapshot's file, read and diagnosed.
#![no_main]

use tracer_evidence::snapshot::Snapshot;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(snapshot) = Snapshot::read(data) {
        tracer_diagnose::diagnose(&snapshot).ok();
    }
});
