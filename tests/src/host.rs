//! A host: network, mount, UTS, IPC and PID namespaces with no link to the machine's network.
//!
//! Its files lie in a tmpfs and its processes in its PID namespace, so nothing outlives its first process.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::settings::{in_guest, lifetime, patience, variable_text};
use crate::{app, wait};

/// Marks a host's keeper in the process list. The host's name follows it.
pub const MARKER: &str = "tracer-lab-host";
pub const KUBECONFIG: &str = "/run/lab/admin.conf";

const COMMAND_SECONDS: u32 = 60;
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Host {
    pub name: String,
    /// `unshare`, which holds the namespaces. Closing its standard input ends the host.
    keeper: Child,
    daemons_started: AtomicU32,
}

/// A background process on a host.
#[derive(Clone, Debug)]
pub struct Daemon {
    /// As the host sees it.
    pub pid: u32,
    log: PathBuf,
}

impl Host {
    pub fn start(name: &str) -> Result<Self> {
        ensure!(fs::metadata("/proc/self")?.uid() == 0, "making namespaces needs root");
        let mut keeper = Command::new("unshare")
            .args(["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"])
            .args(["sh", "-ec", include_str!("host-init.sh"), MARKER, name])
            .arg(lifetime().as_secs().to_string())
            .arg(if in_guest() { "guest" } else { "direct" })
            .arg(process::id().to_string())
            .env_clear()
            .env("PATH", SYSTEM_PATH)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot run unshare; install util-linux")?;
        let mut line = String::new();
        BufReader::new(keeper.stdout.take().context("no pipe from unshare")?).read_line(&mut line)?;
        if line.is_empty() {
            let output = keeper.wait_with_output()?;
            bail!("host {name} did not start: {}", String::from_utf8_lossy(&output.stderr).trim());
        }
        let host = Self { name: name.to_owned(), keeper, daemons_started: AtomicU32::new(0) };
        host.install(&app_binary()?, app::NAME)?;
        Ok(host)
    }

    /// A process in this host's network namespace, as the machine numbers it.
    pub fn keeper_pid(&self) -> u32 {
        self.keeper.id()
    }

    /// Where the machine sees one of this host's files.
    pub fn path(&self, inside: &str) -> PathBuf {
        format!("/proc/{}/root{inside}", self.keeper.id()).into()
    }

    pub fn write(&self, inside: &str, contents: &str) -> Result<()> {
        fs::write(self.path(inside), contents).with_context(|| format!("writing {inside} on {}", self.name))
    }

    /// Puts a copy of a program on this host's `PATH`, where every user can run it and no build replaces it.
    pub fn install(&self, program: &Path, name: &str) -> Result<()> {
        // `cp`, since a file open for writing here could leak into another thread's fork and stay busy.
        let target = self.path(&format!("/run/lab/bin/{name}"));
        let output = Command::new("cp").arg(program).arg(target).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }

    /// Runs a program to its end, whatever its exit status.
    pub fn output<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<Output> {
        let limit = (COMMAND_SECONDS * patience()).to_string();
        let mut command = enter(self.keeper.id());
        command.args(["timeout", "--signal=KILL", &limit]).args(arguments).stdin(Stdio::null());
        command.output().context("cannot run nsenter; install util-linux")
    }

    /// Runs a shell script that must succeed, and returns what it printed.
    pub fn run(&self, script: &str) -> Result<String> {
        self.run_program(&["sh", "-ec", script])
    }

    pub fn run_program(&self, arguments: &[&str]) -> Result<String> {
        let output = self.output(arguments)?;
        let printed = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        let errors = String::from_utf8_lossy(&output.stderr);
        let (name, status) = (&self.name, output.status);
        ensure!(status.success(), "on {name}, {status}: {}\n{printed}\n{errors}", arguments.join(" "));
        Ok(printed)
    }

    /// Starts a shell command in the background. Its output goes to `/run/lab/NAME-N.log`.
    pub fn spawn(&self, name: &str, command: &str) -> Result<Daemon> {
        let log = format!("/run/lab/{name}-{}.log", self.daemons_started.fetch_add(1, Ordering::Relaxed));
        let launcher = r#"setsid sh -ec "exec $1" >"$2" 2>&1 & echo $!"#;
        let pid = self.run_program(&["sh", "-ec", launcher, "sh", command, &log])?.parse()?;
        Ok(Daemon { pid, log: self.path(&log) })
    }

    /// Starts a command that ends in `lab-app serve` or `lab-app idle`, and waits until it is ready.
    pub fn spawn_app(&self, name: &str, command: &str) -> Result<Daemon> {
        let daemon = self.spawn(name, command)?;
        daemon.await_output(app::READY, 20)?;
        Ok(daemon)
    }

    /// Whether SIGSTOP holds the process.
    pub fn is_paused(&self, daemon: &Daemon) -> bool {
        let status = fs::read_to_string(self.path(&format!("/proc/{}/status", daemon.pid)));
        status.is_ok_and(|status| status.contains("State:\tT"))
    }

    /// Sends SIGTERM, and waits until the process is gone.
    pub fn stop(&self, daemon: &Daemon) -> Result<()> {
        let entry = self.path(&format!("/proc/{}", daemon.pid));
        if entry.exists() {
            self.run(&format!("kill -TERM {0} && kill -CONT {0} || true", daemon.pid))?;
        }
        wait::until("a process to end", 15, || {
            ensure!(!entry.exists(), "it still runs, and has printed:\n{}", daemon.output());
            Ok(())
        })
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // `wait` first closes the keeper's standard input.
        let _ = self.keeper.wait();
    }
}

impl Daemon {
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn last_lines(&self, count: usize) -> String {
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }

    pub fn await_output(&self, text: &str, seconds: u64) -> Result<()> {
        wait::until(&format!("{text:?} in {}", self.log.display()), seconds, || {
            ensure!(self.output().contains(text), "it printed:\n{}", self.last_lines(30));
            Ok(())
        })
    }
}

/// A command that runs its arguments on the host that `keeper` holds.
pub fn enter(keeper: u32) -> Command {
    let kubernetes = variable_text("K8S_BIN").map(|folder| format!("{folder}:")).unwrap_or_default();
    let mut command = Command::new("nsenter");
    command
        .arg(format!("--target={keeper}"))
        .arg(format!("--pid=/proc/{keeper}/ns/pid_for_children"))
        .args(["--net", "--mount", "--uts", "--ipc"])
        .env_clear()
        .envs(
            ["TERM", "NO_COLOR", "RUST_LOG"].into_iter().filter_map(|name| Some((name, env::var_os(name)?))),
        )
        .env("PATH", format!("/run/lab/bin:{kubernetes}{SYSTEM_PATH}"))
        .env("HOME", "/run/lab")
        .env("TRACER_HISTORY_DIR", "/run/lab/history")
        .env("KUBECONFIG", KUBECONFIG);
    command
}

/// This program itself, or for a test in cargo's `deps` folder, the `lab` built with it.
fn app_binary() -> Result<PathBuf> {
    let this = env::current_exe()?;
    Ok(match this.parent() {
        Some(folder) if folder.ends_with("deps") => folder.with_file_name("lab"),
        _ => this,
    })
}
