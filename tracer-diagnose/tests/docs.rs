//! Keeps docs/findings.md equal to the list of codes.

use std::{env, fs};

use tracer_diagnose::report::Code;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/findings.md");
const HEAD: &str = "\
# Findings

Each finding has a code that never changes, for `tracer tail --code` and for scripts. The report itself names the
objects involved and gives the fix. This page is generated from `tracer-diagnose/src/findings/code.rs`.

| Code | Cause |
|---|---|
";

#[test]
fn the_page_of_findings_is_current() {
    let rows: String = Code::ALL.iter().map(|code| format!("| `{code}` | {} |\n", code.summary())).collect();
    let page = format!("{HEAD}{rows}");
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    let written = fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    assert!(
        written == page,
        "docs/findings.md is out of date: run `UPDATE_DOCS=1 cargo test --workspace --test docs`"
    );
}
