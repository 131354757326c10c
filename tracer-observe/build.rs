//! Builds tracer-ebpf for the BPF target, so that the library can embed it.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

const TARGET: &str = "bpfel-unknown-none";
const LIBRARY: &str = "lib/rustlib/src/rust/library";
const ADVICE: &str = "In a clone of tracer, `cargo xtask setup --build-only` installs what the build needs";

fn main() -> ExitCode {
    if let Err(problem) = build() {
        eprintln!("{problem}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn build() -> Result<(), String> {
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")?).join("..");
    for input in ["tracer-ebpf/src", "tracer-ebpf/Cargo.toml", "tracer-ebpf/Cargo.lock", "tracer-common/src"]
    {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    if !env::split_paths(&variable("PATH")?).any(|folder| folder.join("bpf-linker").is_file()) {
        return Err(format!("bpf-linker, which links the kernel programs, is not on PATH. {ADVICE}"));
    }

    // One folder for all profiles and for clippy, since the programs are the same in each.
    let target_dir =
        env::var_os("CARGO_TARGET_DIR").map_or(workspace.join("target"), |it| workspace.join(it));
    let target_dir = target_dir.join("ebpf");
    let arch = format!("--cfg=bpf_target_arch=\"{}\"", variable("CARGO_CFG_TARGET_ARCH")?);
    let mut cargo = Command::new(variable("CARGO")?);
    cargo
        .current_dir(workspace.join("tracer-ebpf"))
        .args(["build", "--release", "--locked", "--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(&target_dir)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", [&arch, "-Cdebuginfo=2", "-Clink-arg=--btf"].join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    if let Some(library) = library_outside_sysroot()? {
        cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    }
    if env::var_os("CARGO_FEATURE_DEBUG_LOG").is_some() {
        cargo.args(["--features", "debug-log"]);
    }
    if !cargo.status().map_err(|error| format!("cannot run cargo: {error}"))?.success() {
        return Err("tracer-ebpf does not build".into());
    }

    let object = target_dir.join(TARGET).join("release/tracer-ebpf");
    fs::copy(&object, Path::new(&variable("OUT_DIR")?).join("tracer-ebpf"))
        .map(drop)
        .map_err(|error| format!("cannot copy {}: {error}", object.display()))
}

/// The source of `core`, unless it is where cargo looks by itself.
fn library_outside_sysroot() -> Result<Option<PathBuf>, String> {
    if Path::new(rustc("--print=sysroot")?.trim()).join(LIBRARY).is_dir() {
        return Ok(None);
    }
    let banner = rustc("--version")?;
    let version = banner.split_whitespace().nth(1).unwrap_or_default();
    let cache = match env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()) {
        Some(folder) => PathBuf::from(folder),
        None => Path::new(&variable("HOME")?).join(".cache"),
    };
    let library = cache.join(format!("tracer/rust-src-{version}")).join(LIBRARY);
    if !library.is_dir() {
        return Err(format!(
            "rust-src for Rust {version} is missing: run `rustup component add rust-src`. {ADVICE}"
        ));
    }
    Ok(Some(library))
}

fn rustc(argument: &str) -> Result<String, String> {
    let output = Command::new(variable("RUSTC")?).arg(argument).output();
    let output = output.map_err(|error| format!("cannot run rustc: {error}"))?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn variable(name: &str) -> Result<String, String> {
    env::var(name).map_err(|error| format!("cannot read ${name}: {error}"))
}
