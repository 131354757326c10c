//! Measures what the agent costs, and prints a Markdown table. docs/dev/benchmarks.md has the method.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tracer_tests::bench::{self, Row};
use tracer_tests::{app, settings};

/// Needs root, the agent in TRACER_BIN and the folder of Kubernetes programs in K8S_BIN
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// Exit with status 1 if a goal is missed
    #[arg(long)]
    check: bool,
    /// How often each load runs with the agent and without
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u8).range(1..=99))]
    pairs: u8,
    /// The same for each of the other tools, and for an old kernel's hooks; 0 leaves them out
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(0..=99))]
    rival_pairs: u8,
    /// How many agents the row `agents` starts
    #[arg(long, default_value_t = 48, value_parser = clap::value_parser!(u8).range(4..=100))]
    agents: u8,
    /// Only check the arguments
    #[arg(long, hide = true)]
    dry_run: bool,
    /// The rows to measure [default: all]
    #[arg(value_name = "NAME", ignore_case = true)]
    rows: Vec<Row>,
}

fn main() -> Result<ExitCode> {
    app::run_if_named();
    let Args { check, pairs, rival_pairs, agents, dry_run, rows } = Args::parse();
    if dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    let tracer = settings::tracer_binary()?;
    let table = bench::run(&bench::Plan { tracer, pairs, rival_pairs, agents }, &rows);
    println!("{table}");
    Ok(ExitCode::from(u8::from(table.is_broken() || (check && table.misses_a_goal()))))
}
