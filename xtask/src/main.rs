//! Everything that building and testing need beyond cargo. Each task installs what it lacks.

mod apt;
mod archive;
mod bench;
mod cargo;
mod fuzz;
mod guest;
mod image;
mod lint;
mod setup;
mod shell;
mod testing;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;

/// Builds, tests and demonstrates tracer
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install everything that the other tasks need
    Setup,
    /// Break three connections between namespaces and let the agent explain them
    Demo,
    /// Write the container image as an archive, without Docker
    Image {
        /// Where to write it
        #[arg(long, value_name = "FILE.tar")]
        out: PathBuf,
        /// The image's full name
        #[arg(long, value_name = "HOST/NAME:TAG", default_value = image::NAME)]
        tag: String,
    },
    /// Run the tests, or one part of them
    Test {
        part: Option<testing::Part>,
        /// Run only the tests whose names hold this text
        filter: Option<String>,
    },
    /// Run cases on a real two-node cluster in a QEMU guest
    Cluster(guest::Cluster),
    /// Measure what the agent costs; `bench --help` lists the rows
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Feed made-up input to the parsers
    Fuzz(fuzz::Fuzz),
    /// Check the format and the lints of all code
    Lint,
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Setup => setup::everything(),
        Task::Demo => demo(),
        Task::Image { out, tag } => image::write(&out, &tag),
        Task::Test { part, filter } => testing::run(part, filter.as_deref().unwrap_or_default()),
        Task::Cluster(cluster) => cluster.run(),
        Task::Bench { arguments } => bench::run(&arguments),
        Task::Fuzz(fuzz) => fuzz.run(),
        Task::Lint => lint::run(),
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn demo() -> Result<()> {
    shell::require_root("the demo")?;
    setup::demo()?;
    let built = cargo::build(&["build", "--workspace", "--bin", "tracer", "--bin", "demo"])?;
    // The demo takes this process's place, so that Ctrl-C returns to the prompt only once it has cleaned up.
    let error = Command::new(built.binary("demo")?).env("TRACER_BIN", built.binary("tracer")?).exec();
    Err(error).context("cannot start the demo")
}
