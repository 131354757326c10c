//! Running other programs.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use crate::prelude::*;
use crate::recap::Recap;

/// The top of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the repository")
}

/// A command that runs at the top of the repository.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

pub trait Run {
    /// Runs to the end, and fails if the program does.
    fn run(&mut self) -> Result<()>;
    /// The same, and returns its standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let name = self.get_program().display().to_string();
        let output =
            self.stderr(Stdio::inherit()).output().with_context(|| format!("cannot start {name}"))?;
        ensure!(output.status.success(), "{name} failed ({})", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// In order. A file stands for itself.
pub fn files_under(path: PathBuf) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        return Ok(vec![path]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir().with_context(|| format!("cannot read {}", path.display()))? {
        files.extend(files_under(entry?.path())?);
    }
    files.sort();
    Ok(files)
}

pub fn on_path(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file())
}

pub fn require_root(what: &str) -> Result<()> {
    let is_root = fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0);
    ensure!(is_root, "{what} needs root: run the same command from a root shell that has cargo on its PATH");
    Ok(())
}

/// Steps that all run even when one fails, so that a long run reports every failure.
#[derive(Default)]
pub struct Steps {
    failed: Vec<String>,
    recap: Recap,
}

impl Steps {
    pub fn run(&mut self, name: &str, step: impl FnOnce() -> Result<()>) {
        eprintln!("==> {name}");
        let began = Instant::now();
        match step() {
            Ok(()) => eprintln!("==> {name}: ok ({} s)", began.elapsed().as_secs()),
            Err(error) => {
                eprintln!("==> {name}: {error:#}");
                self.failed.push(name.to_owned());
            }
        }
    }

    /// A step that has the recap watch Rust's tests.
    pub fn run_tests(&mut self, name: &str, step: impl FnOnce(&mut Recap) -> Result<()>) {
        let mut recap = std::mem::take(&mut self.recap);
        self.run(name, || step(&mut recap));
        self.recap = recap;
    }

    pub fn finish(self) -> Result<()> {
        eprint!("{}", self.recap.text());
        ensure!(self.failed.is_empty(), "these steps failed: {}", self.failed.join("; "));
        Ok(())
    }
}
