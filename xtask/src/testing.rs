//! Runs each test where it belongs: anywhere, as root, or in a guest.

use clap::ValueEnum;

use crate::cargo::{self, Built, Executable};
use crate::guest::{self, Cluster, Kernel};
use crate::prelude::*;
use crate::shell::{self, Run, Steps};
use crate::{binary, setup};

/// An ignored test whose function's name starts so may harm the kernel that it runs under.
pub const GUEST_PREFIX: &str = "guest_";
/// Tests whose names start so, after that prefix, take long. They run only when their part is asked for.
const LONG_PREFIX: &str = "long_";
/// These run another project's program, from the folder that this variable names.
const REAL_MODULE: &str = "real::";
const PLUGIN_BIN: &str = "PLUGIN_BIN";
const SCENARIO_PACKAGE: &str = "tests";
/// Scenarios mostly wait, so on the host this many labs share them.
const LABS: u8 = 2;
/// The package whose tests depend on the kernel's version.
const KERNEL_PACKAGE: &str = "tracer-observe";
/// In the names of its tests of the hooks that old kernels get. The others run there only when `guest` is asked for.
const OLD_HOOKS: &str = "tracepoints_";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// The tests that need no root
    Unit,
    /// The tests that need root, in namespaces of their own
    Scenarios,
    /// The tests that need another kernel; without a filter, also the cases on a real cluster
    Guest,
}

pub fn run(part: Option<Part>, filter: &str) -> Result<()> {
    let wants = |wanted| part.is_none_or(|part| part == wanted);
    if part != Some(Part::Unit) {
        shell::require_root("every test but `cargo xtask test unit`")?;
    }
    setup::build_tools()?;
    // The same packages and features as `cargo test --workspace`, so that no dependency is compiled twice.
    let build = || cargo::build(&["build", "--workspace", "--bins", "--tests"]);
    let built = std::thread::scope(|scope| {
        // If a download fails, the step that needs it says so.
        part.is_none().then(|| scope.spawn(download));
        build()
    })?;
    let mut steps = Steps::default();
    if wants(Part::Unit) {
        let args = ["test", "--workspace", "--no-fail-fast", "--", filter];
        steps.run_tests("unit tests", |recap| recap.watch(cargo::command().args(args)));
    }
    if wants(Part::Scenarios) {
        // What the scenarios leave of the processor builds the cluster's image.
        let ahead = part.is_none().then(binary::build_when_idle).transpose()?;
        let ran = scenarios(&mut steps, &built, filter, part.is_some());
        ahead.map(|mut build| build.wait()).transpose()?;
        ran?;
    }
    if wants(Part::Guest) {
        guests(&mut steps, &built, filter, part.is_some())?;
    }
    steps.finish()
}

fn download() -> Result<()> {
    setup::scenarios()?;
    [Kernel::Old, Kernel::New].into_iter().try_for_each(|kernel| setup::guest(kernel).map(drop))
}

fn scenarios(steps: &mut Steps, built: &Built, filter: &str, with_long: bool) -> Result<()> {
    let script = script(built.tests(), |name| {
        name.contains(filter) && !is_for_guest(name) && (with_long || !is_long(name)) && can_run(name)
    })?;
    ensure!(script.is_some(), "no test that needs root has {filter:?} in its name");
    let mut sh = shell::command("sh");
    sh.env("HELM", setup::helm()?).env("MCP_CLIENT", setup::mcp_client()?);
    sh.env("K8S_BIN", setup::scenarios()?).env("TRACER_BIN", built.binary("tracer")?).arg("-c").args(script);
    steps.run_tests("tests that need root", |recap| recap.watch(&mut sh));
    Ok(())
}

fn guests(steps: &mut Steps, built: &Built, filter: &str, with_long: bool) -> Result<()> {
    let agent = built.binary("tracer")?;
    let kernel_tests = built.tests().filter(|tests| tests.package.ends_with(KERNEL_PACKAGE));
    let old = script(kernel_tests, |name| name.contains(filter) && (with_long || name.contains(OLD_HOOKS)))?;
    let new = script(built.tests(), |name| {
        name.contains(filter) && is_for_guest(name) && (with_long || !is_long(name)) && can_run(name)
    })?;
    ensure!(
        filter.is_empty() || old.is_some() || new.is_some(),
        "no test for a guest has {filter:?} in its name"
    );
    let oldest = old.clone().filter(|_| with_long);
    for (kernel, script) in [(Kernel::Oldest, oldest), (Kernel::Old, old), (Kernel::New, new)] {
        if let Some(script) = script {
            steps.run_tests(&format!("tests under Linux {kernel}"), |recap| {
                recap.watch(guest::command(kernel)?.env("TRACER_BIN", agent).args(["sh", "-c", &script]))
            });
        }
    }
    if filter.is_empty() {
        steps.run("a real cluster", || Cluster::all().run());
    }
    Ok(())
}

fn is_for_guest(test: &str) -> bool {
    test.rsplit("::").next().is_some_and(|function| function.starts_with(GUEST_PREFIX))
}

fn is_long(test: &str) -> bool {
    test.rsplit("::").next().is_some_and(|it| it.trim_start_matches(GUEST_PREFIX).starts_with(LONG_PREFIX))
}

fn real_module(test: &str) -> Option<&str> {
    test.strip_prefix(REAL_MODULE)?.split("::").next()
}

/// It names each test that it skips.
fn can_run(test: &str) -> bool {
    let is_skipped = real_module(test).is_some() && env::var_os(PLUGIN_BIN).is_none();
    if is_skipped {
        println!("skipped, as {PLUGIN_BIN} is not set: {test}");
    }
    !is_skipped
}

/// A shell script that runs the chosen ignored tests as cargo would, since a guest has no cargo. None if there are none.
fn script<'a>(
    executables: impl Iterator<Item = &'a Executable>,
    chosen: impl Fn(&str) -> bool,
) -> Result<Option<String>> {
    let (mut lines, runner) = (String::new(), quote(&shell::root().join("xtask/run-ignored.sh")));
    for Executable { path, package, .. } in executables {
        let listing = shell::command(path).args(["--list", "--ignored", "--format=terse"]).read()?;
        let names = listing.lines().filter_map(|line| line.strip_suffix(": test"));
        let mut tests: Vec<_> = names.filter(|name| chosen(name)).collect();
        tests.sort_by_key(|name| real_module(name));
        // A process keeps each lab that it has started, and each real program needs its own.
        for tests in tests.chunk_by(|a, b| real_module(a) == real_module(b)) {
            let can_share = package.ends_with(SCENARIO_PACKAGE) && !tests.iter().any(|it| is_for_guest(it));
            let labs = if can_share { LABS } else { 1 };
            let (path, package, tests) = (quote(path), quote(package), tests.join(" "));
            lines += &format!(
                "cd {package} && LABS={labs} CARGO_MANIFEST_DIR={package} {runner} {path} {tests} || status=1\n"
            );
        }
    }
    Ok((!lines.is_empty()).then(|| format!("status=0\n{lines}exit $status")))
}

fn quote(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_functions_own_name_sends_it_to_a_guest() {
        assert!(is_for_guest("guest_legacy_rules"));
        assert!(is_for_guest("tables::guest_legacy_rules"));
        assert!(!is_for_guest("guest_helpers::plain"));
        assert!(!is_for_guest("names_a_guest_network"));
        assert!(is_long("ipvs::guest_long_run") && is_long("churn::long_run") && !is_long("a_long_poll"));
    }

    #[test]
    fn a_quoted_path_survives_the_shell() {
        let path = "/it's a $HOME/`x`";
        let script = format!("printf %s {}", quote(Path::new(path)));
        assert_eq!(shell::command("sh").args(["-c", &script]).read().unwrap(), path);
    }
}
