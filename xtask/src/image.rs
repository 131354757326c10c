//! The container image: one static binary and nothing else.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::{Context, Result, bail, ensure};
use object::Endianness;
use object::elf::{EM_AARCH64, EM_X86_64, FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::{archive, cargo, setup};

/// The name in deploy/tracer.yaml. No registry account can own a name under `localhost`.
pub const NAME: &str = concat!("localhost/tracer:", env!("CARGO_PKG_VERSION"));

/// Unlike RUSTFLAGS, this reaches only the last link: procedural macros cannot be static.
const BUILD: &[&str] =
    &["rustc", "--release", "-p", "tracer", "--bin", "tracer", "--", "-C", "target-feature=+crt-static"];

/// Starts the binary's build at the lowest priority. If it fails, [`write`] says why.
pub fn build_when_idle() -> Result<Child> {
    let mut build = cargo::through(&["chrt", "--idle", "0"]);
    build.args(BUILD).stderr(Stdio::null()).spawn().context("cannot start the image's build")
}

pub fn write(out: &Path, name: &str) -> Result<()> {
    // Refuse a bad name or place before the long build.
    archive::tag_of(name)?;
    let folder = out.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(folder.is_none_or(Path::is_dir), "cannot write {}: its folder does not exist", out.display());
    ensure!(!out.is_dir(), "cannot write {}: it is a folder", out.display());

    let binary = fs::read(static_binary()?)?;
    let archive = archive::build(&binary, architecture(&binary)?, name)?;
    fs::write(out, &archive).with_context(|| format!("cannot write {}", out.display()))?;
    eprintln!("wrote {name} to {} ({:.1} MB)", out.display(), archive.len() as f64 / 1e6);
    Ok(())
}

pub fn static_binary() -> Result<PathBuf> {
    setup::build_tools()?;
    Ok(cargo::build(BUILD)?.binary("tracer")?.into())
}

/// The image's architecture, for a binary that can run alone in it.
fn architecture(binary: &[u8]) -> Result<&'static str> {
    let header = FileHeader64::<Endianness>::parse(binary)?;
    let endian = header.endian()?;
    let dynamic =
        header.program_headers(endian, binary)?.iter().any(|segment| segment.p_type(endian) == PT_INTERP);
    ensure!(!dynamic, "the binary asks for a dynamic loader, and the image has none: check RUSTFLAGS");
    match header.e_machine(endian) {
        EM_X86_64 => Ok("amd64"),
        EM_AARCH64 => Ok("arm64"),
        _ => bail!("images are built only for x86-64 and 64-bit Arm"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifest_names_this_image() {
        assert!(include_str!("../../deploy/tracer.yaml").contains(&format!("image: {NAME}\n")));
    }

    #[test]
    #[cfg(not(target_feature = "crt-static"))]
    fn a_dynamic_binary_is_refused() {
        let error = architecture(&fs::read("/proc/self/exe").unwrap()).unwrap_err();
        assert!(error.to_string().contains("dynamic loader"), "{error}");
    }
}
