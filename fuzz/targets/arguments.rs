//! SRC, DST, URLs, times, a kind to delete, a size, a pasted error and the mute list.
#![no_main]
#![allow(dead_code, reason = "only part of each crate is here")]

#[path = "../../tracer-cli/src/commands/lead.rs"]
mod lead;

#[path = "../../tracer-agent/src/mute"]
mod mute {
    pub mod parse;
    mod rule;
}

#[path = "../../tracer-history/src/settings.rs"]
mod settings;

mod prelude {
    pub use anyhow::{Context, Result, bail, ensure};
    pub use tracer_evidence::cluster::Name;
    pub use tracer_evidence::net::Flow;
    pub use tracer_evidence::question::Src;
    pub use tracer_model::words::printable;
    pub use tracer_protocol::ends::short_kind;
    pub use tracer_protocol::event::Event;
}

use clap::Args;
use tracer_diagnose::parse;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    let errors = [
        parse::src(&text, "default").map(|src| src.to_string()).err(),
        parse::dst(&text, "default").map(|dst| dst.to_string()).err(),
        parse::target(&text, "default").err(),
        parse::url(&text, true).err(),
        parse::since(&text, &Default::default()).err(),
    ];
    for error in errors.into_iter().flatten() {
        assert!(!error.0.contains(char::is_control), "{error:?}");
    }
    parse::workload_dst(&text, "default");
    parse::service_in(&text);
    parse::without_secrets(&text);
    tracer_manifest::id_of(&text, Default::default());
    let agent = settings::Settings::augment_args(clap::Command::new("agent"));
    agent.try_get_matches_from(["agent", "--history-size", &text]).ok();
    lead::Lead::read(&text, "default").ok();
    mute::parse::rules(&text).ok();
});
