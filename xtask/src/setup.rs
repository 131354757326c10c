//! Installs what each task needs. Each function is quick when all is there.

use std::iter;

use crate::binary::Arch;
use crate::guest::Kernel;
use crate::prelude::*;
use crate::shell::{self, Run, command};
use crate::{apt, cargo};

const BPF_LINKER: &str = "bpf-linker@0.13.0";
const CARGO_ABOUT: &str = "0.9.3";
const CARGO_DENY: &str = "0.19.0";
const CARGO_FUZZ: &str = "cargo-fuzz@0.13.2";
const HELM: &str = "4.2.0";
const KUBERNETES: &str = "1.34.3";
const PYTHON_LINTERS: [&str; 2] = ["ruff==0.17.8", "mypy==2.5.0"];
const MCP_CLIENT: &str = "2.4.1";
/// Where a toolchain, or conda-forge's rust-src, keeps the standard library's source.
const LIBRARY: &str = "lib/rustlib/src/rust/library";

const DEMO_PACKAGES: &[&str] = &["iproute2", "nftables"];
const SCENARIO_PACKAGES: &[&str] = &[
    "busybox-static",
    "chromium",
    "conntrack",
    "containernetworking-plugins",
    "curl",
    "dbus",
    "ethtool",
    "firewalld",
    "golang-go",
    "haproxy",
    "ipset",
    "iptables",
    "ipvsadm",
    "musl-tools",
    "nscd",
    "openssl",
    "procps",
    "prometheus",
    "python3",
    "python3-grpcio",
    "python3-jsonschema",
    "tmux",
    "tshark",
    "ufw",
    "wireguard-tools",
];
const BENCH_PACKAGES: &[&str] = &["bpftrace", "nginx-light", "tcpdump", "wrk"];
const GUEST_PACKAGES: &[&str] = &["busybox-static", "containerd", "cpio", "crun", "kmod", "xz-utils"];

pub fn everything() -> Result<()> {
    bench()?;
    guest(Kernel::Oldest)?;
    guest(Kernel::Old)?;
    guest(Kernel::New)?;
    fuzzer()?;
    helm()?;
    cargo_deny()?;
    cargo_about()?;
    mcp_client().map(drop)
}

/// What compiles the kernel programs. Returns the standard library's source.
pub fn build_tools() -> Result<PathBuf> {
    bpf_linker()?;
    rust_source()
}

/// What compiles for another processor.
pub fn cross_tools(arch: Arch) -> Result<()> {
    apt::install(&[&arch.gcc_package(), &format!("libc6-dev-{arch}-cross")])?;
    let target = arch.target();
    let library = command("rustc").args(["--print", "target-libdir", "--target", &target]).read()?;
    if Path::new(library.trim()).exists() {
        return Ok(());
    }
    let added = command("rustup").args(["target", "add", &target]).run();
    added
        .with_context(|| format!("Rust's standard library for {target} is missing, and rustup cannot add it"))
}

pub fn helm() -> Result<PathBuf> {
    conda_program("helm", "kubernetes-helm", HELM)
}

pub fn cargo_deny() -> Result<PathBuf> {
    conda_program("cargo-deny", "cargo-deny", CARGO_DENY)
}

/// conda-forge lacks it. It compiles soonest, and runs fast enough, with only its text matching optimised.
pub fn cargo_about() -> Result<PathBuf> {
    let profile = [
        "debug=false",
        "debug-assertions=false",
        "package.spdx.opt-level=3",
        "package.regex-automata.opt-level=1",
    ];
    let prefix = cached(&format!("cargo-about-{CARGO_ABOUT}"), |prefix| {
        cargo::command()
            .args(["install", "cargo-about", "--version", CARGO_ABOUT])
            .args(["--features=cli", "--locked", "--debug"])
            .args(profile.map(|setting| format!("--config=profile.dev.{setting}")))
            .arg("--root")
            .arg(prefix)
            .run()
    })?;
    Ok(prefix.join("bin/cargo-about"))
}

fn conda_program(name: &str, package: &str, version: &str) -> Result<PathBuf> {
    let prefix = cache()?.join(format!("{name}-{version}"));
    let program = prefix.join("bin").join(name);
    if !program.exists() {
        conda(&prefix, &[&format!("{package}={version}")])?;
    }
    Ok(program)
}

pub fn demo() -> Result<()> {
    build_tools()?;
    apt::install(DEMO_PACKAGES)
}

/// Returns the folder of Kubernetes programs.
pub fn scenarios() -> Result<PathBuf> {
    demo()?;
    apt::install(SCENARIO_PACKAGES)?;
    let prefix = cache()?.join("k8s");
    if !prefix.join("bin/kubelet").exists() {
        let parts = ["server", "node", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES}"));
        conda(&prefix, &[&parts[0], &parts[1], &parts[2], "etcd", "coredns"])?;
    }
    // Pods mount this folder, and links would lead out of it.
    Ok(prefix.join("bin").canonicalize()?)
}

/// Returns the folder of Kubernetes programs.
pub fn bench() -> Result<PathBuf> {
    apt::install(BENCH_PACKAGES)?;
    scenarios()
}

/// Returns the folder of the unpacked kernel.
pub fn guest(kernel: Kernel) -> Result<PathBuf> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "the guest runs the host's own programs, so it needs an x86-64 host"
    );
    apt::install(GUEST_PACKAGES)?;
    if !shell::on_path("qemu-system-x86_64") {
        // Installed, Debian's would remove a backported qemu-utils. guest.sh looks for it here.
        cached("qemu", |folder| apt::unpack_with_dependencies("qemu-system-x86", folder))?;
    }
    let older_suite = matches!(kernel, Kernel::Oldest).then_some("bullseye");
    cached(&format!("linux-{kernel}"), |folder| apt::unpack_kernel(&kernel.to_string(), older_suite, folder))
}

/// A folder of the cache, which exists only once `fill` has succeeded.
fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache()?.join(name);
    if !folder.exists() {
        let unfinished = folder.with_added_extension("part");
        fill(&unfinished).with_context(|| format!("cannot fill {}", folder.display()))?;
        fs::rename(unfinished, &folder)?;
    }
    Ok(folder)
}

/// Returns the folder that holds ruff and mypy.
pub fn linters() -> Result<PathBuf> {
    apt::install(&["python3-venv", "shellcheck"])?;
    let venv = cache()?.join(PYTHON_LINTERS.join("-").replace("==", "-"));
    let bin = venv.join("bin");
    if !(bin.join("ruff").exists() && bin.join("mypy").exists()) {
        command("python3").args(["-m", "venv"]).arg(&venv).run()?;
        command(bin.join("pip")).args(["install", "--quiet"]).args(PYTHON_LINTERS).run()?;
    }
    Ok(bin)
}

/// Returns the folder that holds the official client of the Model Context Protocol, for `PYTHONPATH`.
pub fn mcp_client() -> Result<PathBuf> {
    let pip = linters()?.join("pip");
    cached(&format!("mcp-{MCP_CLIENT}"), |folder| {
        command(pip).args(["install", "--quiet", &format!("mcp=={MCP_CLIENT}"), "--target"]).arg(folder).run()
    })
}

/// libFuzzer comes as C++ source.
pub fn fuzzer() -> Result<()> {
    apt::install(&["g++"])?;
    if !shell::on_path("cargo-fuzz") {
        cargo::command().args(["install", CARGO_FUZZ, "--locked", "--debug"]).run()?;
    }
    Ok(())
}

fn bpf_linker() -> Result<()> {
    if shell::on_path("bpf-linker") {
        return Ok(());
    }
    // The linker reads rustc's bitcode, so it needs the same LLVM.
    let version = rustc_says("LLVM version")?;
    let llvm = format!("llvm-{}", version.split('.').next().unwrap_or_default());
    apt::install(&[&format!("{llvm}-dev"), &format!("{}-dev", llvm.replace("llvm", "libpolly"))])?;
    let path = env::var_os("PATH").unwrap_or_default();
    let path = iter::once(format!("/usr/lib/{llvm}/bin").into()).chain(env::split_paths(&path));
    cargo::command()
        .env("PATH", env::join_paths(path)?)
        .args(["install", BPF_LINKER, "--locked", "--no-default-features", "--features", &llvm])
        .run()
}

/// tracer-observe's build script looks in the same two places.
fn rust_source() -> Result<PathBuf> {
    let version = rustc_says("release")?;
    let own = Path::new(command("rustc").args(["--print", "sysroot"]).read()?.trim()).join(LIBRARY);
    let prefix = cache()?.join(format!("rust-src-{version}"));
    let cached = prefix.join(LIBRARY);
    if !own.exists() && !cached.exists() && !rustup_adds_source() {
        conda(&prefix, &["--no-deps", &format!("rust-src={version}")])
            .context("rustup cannot add rust-src")?;
    }
    Ok(if own.exists() { own } else { cached })
}

fn rustup_adds_source() -> bool {
    let status = command("rustup").args(["component", "add", "rust-src"]).stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}

fn rustc_says(field: &str) -> Result<String> {
    let about = command("rustc").arg("-vV").read()?;
    let value = about.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("rustc -vV gives no {field}"))?.to_owned())
}

fn conda(prefix: &Path, args: &[&str]) -> Result<()> {
    ensure!(
        shell::on_path("micromamba"),
        "{} is filled from conda-forge: put micromamba on your PATH and try again",
        prefix.display()
    );
    eprintln!("installing {}", prefix.display());
    command("micromamba").args(["create", "-qy", "-c", "conda-forge", "-p"]).arg(prefix).args(args).run()
}

fn cache() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let base =
        chosen.or_else(|| Some(env::home_dir()?.join(".cache"))).context("set HOME or XDG_CACHE_HOME")?;
    let cache = base.join("tracer");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    Ok(cache)
}
