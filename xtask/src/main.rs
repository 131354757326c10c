//! Everything that building and testing need beyond cargo. Each task installs what it lacks.

mod apt;
mod archive;
mod bench;
mod binary;
mod cargo;
mod chart;
mod dist;
mod fuzz;
mod guest;
mod image;
mod licences;
mod lint;
mod prelude;
mod recap;
mod record;
mod setup;
mod shell;
mod tar_file;
mod testing;

use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use clap::Parser;

use self::prelude::*;
use crate::binary::Arch;

/// Builds, tests and demonstrates tracer
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install everything that the other tasks need
    Setup {
        /// Install only what compiles tracer
        #[arg(long)]
        build_only: bool,
    },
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
        /// The nodes' processor
        #[arg(long, value_enum, default_value_t)]
        arch: Arch,
    },
    /// Write a release: the archive, the image, the plugin and their checksums
    Dist {
        /// Where the files will be served, for the krew manifest [default: their folder]
        #[arg(long, value_name = "URL")]
        url: Option<String>,
        /// Where to write them
        #[arg(long, value_name = "FOLDER", default_value = "target/dist")]
        out: PathBuf,
        /// The image's full name
        #[arg(long, value_name = "HOST/NAME:TAG", default_value = image::NAME)]
        tag: String,
        /// The nodes' processor
        #[arg(long, value_enum, default_value_t)]
        arch: Arch,
    },
    /// Generate deploy/tracer.yaml from the chart
    Manifest,
    /// Run the tests, or one part of them
    Test {
        part: Option<testing::Part>,
        /// Run only the tests whose names hold this text
        filter: Option<String>,
    },
    /// Store a recorded snapshot, and its report, for each finding code that lacks one
    Record(record::Record),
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
        Task::Setup { build_only: true } => setup::build_tools().map(drop),
        Task::Setup { build_only: false } => setup::everything(),
        Task::Demo => demo(),
        Task::Image { out, tag, arch } => image::write(&out, &tag, arch),
        Task::Dist { out, tag, url, arch } => dist::write(&out, &tag, url.as_deref(), arch),
        Task::Manifest => chart::write_manifest(),
        Task::Test { part, filter } => testing::run(part, filter.as_deref().unwrap_or_default()),
        Task::Record(record) => record.run(),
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
