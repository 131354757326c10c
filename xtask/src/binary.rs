//! The static binaries, for either processor.

use std::fmt;
use std::process::Child;

use clap::ValueEnum;
use object::Endianness;
use object::elf::{EM_AARCH64, EM_X86_64, FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::prelude::*;
use crate::{cargo, setup};

/// Unlike RUSTFLAGS, this reaches only the last link: procedural macros cannot be static.
const STATIC: &[&str] = &["--", "-Ctarget-feature=+crt-static"];
/// Much of the binary becomes resident memory. Only rustc's linker for x86-64 knows these.
const COMPACT: &str = "-Clink-args=-Wl,--icf=all,-z,pack-relative-relocs";

#[derive(Clone, Copy)]
pub enum Program {
    Agent,
    Plugin,
}

impl Program {
    /// Of its package and of its binary.
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "tracer",
            Self::Plugin => "kubectl-tracer",
        }
    }

    fn build(self) -> [&'static str; 6] {
        ["rustc", "--release", "-p", self.name(), "--bin", self.name()]
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Arch {
    #[value(alias = "x86_64")]
    Amd64,
    #[value(alias = "aarch64")]
    Arm64,
}

/// This machine's.
impl Default for Arch {
    fn default() -> Self {
        if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Arch {
    fn processor(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    fn rustc_flags<'a>(self) -> impl Iterator<Item = &'a str> {
        STATIC.iter().copied().chain((self == Self::Amd64).then_some(COMPACT))
    }

    pub fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.processor())
    }

    /// The cross compiler, by the name under which the `cc` crate looks for it too.
    pub fn gcc(self) -> String {
        format!("{}-linux-gnu-gcc", self.processor())
    }

    pub fn gcc_package(self) -> String {
        format!("gcc-{}-linux-gnu", self.processor().replace('_', "-"))
    }
}

/// Starts this machine's build at the lowest priority. If it fails, [`build`] says why.
pub fn build_when_idle() -> Result<Child> {
    // The scheduler first shares the processor among sessions, and each daemon of a lab has its own.
    let humble = r#"echo 19 >/proc/self/autogroup; exec chrt --idle 0 "$@""#;
    let mut build = cargo::through(&["setsid", "sh", "-c", humble, "sh"]);
    build.args(Program::Agent.build()).args(Arch::default().rustc_flags()).stderr(Stdio::null());
    build.spawn().context("cannot start the image's build")
}

pub fn build(program: Program, arch: Arch) -> Result<PathBuf> {
    setup::build_tools()?;
    let target = format!("--target={}", arch.target());
    let linker = format!("--config=target.{}.linker='{}'", arch.target(), arch.gcc());
    let mut args = program.build().to_vec();
    if arch != Arch::default() {
        setup::cross_tools(arch)?;
        args.extend([target.as_str(), linker.as_str()]);
    }
    args.extend(arch.rustc_flags());
    let path = cargo::build(&args)?.binary(program.name())?.to_owned();
    check(&fs::read(&path)?, arch)?;
    Ok(path)
}

/// It must run alone in an image, or on any Linux.
fn check(binary: &[u8], arch: Arch) -> Result<()> {
    let header = FileHeader64::<Endianness>::parse(binary)?;
    let endian = header.endian()?;
    let machine = if arch == Arch::Amd64 { EM_X86_64 } else { EM_AARCH64 };
    ensure!(header.e_machine(endian) == machine, "the binary is not for {arch}: check cargo's build.target");
    let dynamic =
        header.program_headers(endian, binary)?.iter().any(|segment| segment.p_type(endian) == PT_INTERP);
    ensure!(!dynamic, "the binary asks for a dynamic loader, and the image has none: check RUSTFLAGS");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(not(target_feature = "crt-static"))]
    fn a_dynamic_or_foreign_binary_is_refused() {
        let own = fs::read("/proc/self/exe").unwrap();
        for &arch in Arch::value_variants() {
            let error = check(&own, arch).unwrap_err().to_string();
            assert!(
                error.contains(if arch == Arch::default() { "dynamic loader" } else { "is not for" }),
                "{error}"
            );
        }
    }
}
