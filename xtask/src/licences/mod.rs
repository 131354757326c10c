//! The licences of what is linked into tracer. Cargo's metadata has them, so nothing is compiled.

mod spdx;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;

use crate::binary::Arch;
use crate::cargo;
use crate::shell::{Run, root};

/// The kernel programs declare "Dual MIT/GPL", so their code must suit version 2 of the GPL. Apache-2.0 does not.
const FOR_THE_KERNEL: &[&str] = &["0BSD", "BSD-2-Clause", "BSD-3-Clause", "ISC", "MIT", "Unlicense", "Zlib"];
const ALSO_FOR_THE_AGENT: &[&str] = &["Apache-2.0", "BSL-1.0", "Unicode-3.0"];
const NOTICE_FILES: [&str; 4] = ["COPYING", "COPYRIGHT", "LICEN", "NOTICE"];
const HEAD: &str = "\
The tracer binary holds code of the crates below, and of Rust's standard library (MIT OR Apache-2.0).

It is linked statically with the GNU C Library, which is under the LGPL, version 2.1 or later. To link it with
another build of that library, run `cargo xtask dist` in tracer's source.
";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Crate {
    name: String,
    licence: String,
    folder: PathBuf,
}

pub fn check() -> Result<()> {
    let mut refused = BTreeSet::new();
    let mut judge = |crates: BTreeSet<Crate>, allowed: &[&str]| {
        let others = crates.into_iter().filter(|it| !spdx::allows(&it.licence, allowed));
        refused.extend(others.map(|it| format!("{} ({})", it.name, it.licence)));
    };
    for arch in Arch::value_variants() {
        judge(linked("tracer", &arch.target())?, &[FOR_THE_KERNEL, ALSO_FOR_THE_AGENT].concat());
    }
    judge(kernel_crates()?, FOR_THE_KERNEL);
    ensure!(refused.is_empty(), "the licences of {} are not allowed", Vec::from_iter(refused).join(", "));
    Ok(())
}

/// The names and texts of the files that go with the binary.
pub fn files(arch: Arch) -> Result<Vec<(&'static str, String)>> {
    let own = |name| anyhow::Ok((name, fs::read_to_string(root().join(name))?));
    Ok(vec![own("LICENSE-APACHE")?, own("LICENSE-MIT")?, ("THIRD-PARTY-LICENSES", notices(arch)?)])
}

fn notices(arch: Arch) -> Result<String> {
    let mut crates = linked("tracer", &arch.target())?;
    crates.extend(kernel_crates()?);
    let (mut page, mut holders) = (format!("{HEAD}\n"), BTreeMap::<_, Vec<_>>::new());
    for Crate { name, licence, folder } in &crates {
        page += &format!("{name}: {licence}\n");
        for entry in folder.read_dir()? {
            let entry = entry?;
            let file = entry.file_name().to_string_lossy().to_uppercase();
            if NOTICE_FILES.iter().any(|start| file.starts_with(start)) && entry.path().is_file() {
                let text = String::from_utf8_lossy(&fs::read(entry.path())?).trim_end().to_owned();
                holders.entry(text).or_default().push(name.as_str());
            }
        }
    }
    for (text, names) in holders {
        page += &format!("\n---- {}\n\n{text}\n", names.join(", "));
    }
    Ok(page)
}

fn kernel_crates() -> Result<BTreeSet<Crate>> {
    linked("tracer-ebpf", "bpfel-unknown-none")
}

/// Others' crates in the package in that folder, without those that only build or test it.
fn linked(folder: &str, target: &str) -> Result<BTreeSet<Crate>> {
    let mut cargo = cargo::command();
    cargo.args(["metadata", "--format-version=1", "--locked", "--filter-platform", target]);
    let metadata: Value =
        serde_json::from_str(&cargo.arg(format!("--manifest-path={folder}/Cargo.toml")).read()?)?;
    let by_id =
        |list, id| elements(list).iter().find(|it: &&Value| it["id"] == id).context("cargo left a crate out");
    let (mut crates, mut seen) = (BTreeSet::new(), BTreeSet::new());
    let mut waiting = vec![text(&metadata["resolve"]["root"])];
    while let Some(id) = waiting.pop() {
        let package = by_id(&metadata["packages"], id)?;
        let is_macro = elements(&package["targets"]).iter().any(|it| it["kind"][0] == "proc-macro");
        if is_macro || !seen.insert(id) {
            continue;
        }
        let is_linked =
            |dependency: &&Value| elements(&dependency["dep_kinds"]).iter().any(|it| it["kind"].is_null());
        let dependencies = elements(&by_id(&metadata["resolve"]["nodes"], id)?["deps"]);
        waiting.extend(dependencies.iter().filter(is_linked).map(|dependency| text(&dependency["pkg"])));
        if !package["source"].is_null() {
            crates.insert(Crate {
                name: format!("{} {}", text(&package["name"]), text(&package["version"])),
                licence: package["license"].as_str().unwrap_or("none stated").to_owned(),
                folder: Path::new(text(&package["manifest_path"])).with_file_name(""),
            });
        }
    }
    Ok(crates)
}

fn elements(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}
