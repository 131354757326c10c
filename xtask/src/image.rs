//! The container image: one static binary, and its licences.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::binary::{self, Arch};
use crate::{archive, licences};

/// The name in deploy/tracer.yaml. No registry account can own a name under `localhost`.
pub const NAME: &str = concat!("localhost/tracer:", env!("CARGO_PKG_VERSION"));

pub fn write(out: &Path, name: &str, arch: Arch) -> Result<()> {
    // Refuse a bad name or place before the long build.
    archive::tag_of(name)?;
    let folder = out.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(folder.is_none_or(Path::is_dir), "cannot write {}: its folder does not exist", out.display());
    ensure!(!out.is_dir(), "cannot write {}: it is a folder", out.display());

    let binary = fs::read(binary::build(arch)?)?;
    let archive = archive::build(&binary, &licences::files(arch)?, &arch.to_string(), name)?;
    fs::write(out, &archive).with_context(|| format!("cannot write {}", out.display()))?;
    eprintln!("wrote {name} for {arch} to {} ({:.1} MB)", out.display(), archive.len() as f64 / 1e6);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifest_names_this_image() {
        assert!(include_str!("../../deploy/tracer.yaml").contains(&format!("image: {NAME}\n")));
    }
}
