//! Measures an agent in a large cluster, and many agents together. Needs root, `K8S_BIN` and `TRACER_BIN`.

mod agents;
mod objects;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use tracer_tests::app;
use tracer_tests::settings::tracer_binary;

#[derive(Parser)]
struct Options {
    /// Exit with status 1 if a goal is missed
    #[arg(long, global = true)]
    check: bool,
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Subcommand)]
enum Part {
    /// One agent beside kube-proxy, with 5,000 Services and nodes (the default)
    Objects,
    /// One `tail` of many agents, with a Service that is broken for them all
    Agents {
        #[arg(long, default_value_t = 48, value_parser = clap::value_parser!(u8).range(4..=100))]
        count: u8,
        #[arg(long, default_value_t = 4)]
        fan_out: usize,
        /// An earlier release, for every fourth node
        #[arg(long, value_name = "BINARY")]
        older: Option<PathBuf>,
    },
}

/// Prints each figure as it comes.
#[derive(Default)]
struct Goals {
    missed: usize,
}

impl Goals {
    fn note(&self, what: &str, figure: f64) {
        println!("{what:64} {figure:9.2}");
    }

    fn at_most(&mut self, what: &str, figure: f64, goal: f64) {
        let is_met = figure <= goal;
        self.missed += usize::from(!is_met);
        println!("{what:64} {figure:9.2}  at most {goal}: {}", if is_met { "met" } else { "MISSED" });
    }
}

fn main() -> Result<ExitCode> {
    app::run_if_named();
    let options = Options::parse();
    let binary = tracer_binary().context("set TRACER_BIN to the agent, built for release")?;
    let mut goals = Goals::default();
    match options.part.unwrap_or(Part::Objects) {
        Part::Objects => objects::run(&binary, &mut goals)?,
        Part::Agents { count, fan_out, older } => {
            agents::run(&binary, older.as_deref(), count.into(), fan_out, &mut goals)?;
        }
    }
    Ok(ExitCode::from(u8::from(options.check && goals.missed > 0)))
}
