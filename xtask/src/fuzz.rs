//! Runs the targets of `fuzz/` under libFuzzer.

use clap::Args;

use crate::prelude::*;
use crate::shell::{self, Run, Steps};
use crate::{cargo, setup};

/// An input that takes longer, or more memory, is a find. A limit on one allocation would need a sanitizer.
const LIMITS: [&str; 2] = ["-timeout=10", "-rss_limit_mb=2048"];
/// Or else the few inputs with a very long text take most of the time.
const PREFER_QUICK_INPUTS: &str = "-entropic_scale_per_exec_time=1";
/// It takes its seeds from the recorded snapshots.
const SNAPSHOT_TARGET: &str = "snapshot";

#[derive(Args)]
pub struct Fuzz {
    /// A file of fuzz/targets, without its ending [default: all]
    target: Option<String>,
    /// How long each target runs
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

impl Fuzz {
    pub fn run(&self) -> Result<()> {
        setup::fuzzer()?;
        let listing = cargo::command().args(["fuzz", "list"]).read()?;
        let known: Vec<_> = listing.lines().collect();
        let is_chosen =
            |name: &&str| self.target.as_ref().is_none_or(|target| target.eq_ignore_ascii_case(name));
        let chosen: Vec<_> = known.iter().copied().filter(is_chosen).collect();
        ensure!(!chosen.is_empty(), "there is no such target; choose one of {}", known.join(", "));
        cargo_fuzz("build").run()?;
        let mut steps = Steps::default();
        for target in chosen {
            steps.run(target, || self.run_one(target));
        }
        steps.finish()
    }

    fn run_one(&self, target: &str) -> Result<()> {
        // libFuzzer adds what it learns to the first folder, and only reads the second.
        let corpus = format!("fuzz/corpus/{target}");
        fs::create_dir_all(shell::root().join(&corpus))?;
        let seeds = match target {
            SNAPSHOT_TARGET => "tracer/tests/fixtures".to_owned(),
            _ => format!("fuzz/seeds/{target}"),
        };
        let time = format!("-max_total_time={}", self.seconds);
        cargo_fuzz("run")
            .args([target, &corpus, &seeds, "--", &time, "-verbosity=0", "-print_final_stats=1"])
            .args(LIMITS)
            .arg(PREFER_QUICK_INPUTS)
            .run()
    }
}

/// Without a sanitizer it needs no nightly compiler, and the parsers are safe Rust.
fn cargo_fuzz(subcommand: &str) -> Command {
    let mut cargo = cargo::command();
    cargo.env("RUSTC_BOOTSTRAP", "1").args(["fuzz", subcommand, "--dev", "--sanitizer=none"]);
    cargo
}
