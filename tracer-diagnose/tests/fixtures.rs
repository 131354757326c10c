//! Holds each finding to the recordings that it names, and each recorded fact to its scope.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use serde_json::Value;
use tracer_evidence::snapshot::Snapshot;
use tracer_findings::definition::Fixture;
use tracer_model::attempt::Verdict;
use tracer_model::fact::Scope;
use tracer_model::finding::Severity;
use tracer_model::report::Report;

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tracer/tests");

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

/// Of every format.
fn snapshots() -> impl Iterator<Item = PathBuf> {
    entries(Path::new(RECORDINGS).join("fixtures")).flat_map(entries)
}

fn report(path: &Path) -> Report {
    tracer_diagnose::diagnose(&Snapshot::read(File::open(path).unwrap()).unwrap()).unwrap()
}

/// The codes of the snapshot, or of the line of `tail`, with that name.
fn codes(name: &str) -> Option<Vec<String>> {
    if let Ok(line) = fs::read(format!("{RECORDINGS}/lines/{name}.json")) {
        return Some(vec![serde_json::from_slice::<Value>(&line).unwrap()["code"].as_str()?.to_owned()]);
    }
    let path = snapshots().find(|path| path.file_stem().unwrap() == name)?;
    Some(report(&path).findings.iter().map(|finding| finding.key.code.to_string()).collect())
}

#[test]
fn each_code_has_a_fixture_and_a_near_miss() {
    let mut faults = Vec::new();
    for definition in tracer_findings::all() {
        let (code, mut kinds) = (definition.code.to_string(), BTreeSet::new());
        for fixture in definition.fixtures {
            let (Fixture::Fires(name) | Fixture::Silent(name)) = fixture;
            let is_wanted = matches!(fixture, Fixture::Fires(_));
            kinds.insert(is_wanted);
            match codes(name) {
                None => faults.push(format!("{code}: {name} is not recorded; see `cargo xtask record`")),
                Some(codes) if codes.contains(&code) != is_wanted => {
                    faults.push(format!("{code}: {name} gives {codes:?}"));
                }
                Some(_) => {}
            }
        }
        faults.extend((kinds.len() < 2).then(|| format!("{code} lacks a fixture or a near miss")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_cause_declares_what_its_recorded_clients_saw() {
    for report in snapshots().map(|path| report(&path)) {
        let Some(cause) = report.findings.first().filter(|it| it.severity == Severity::Error) else {
            continue;
        };
        let (code, verdict) = (cause.key.code, report.prediction.unwrap_or(report.verdict));
        let is_declared = tracer_findings::named(code.0).unwrap().seen_as.contains(&verdict);
        assert!(
            is_declared || !verdict.is_failure() || verdict == Verdict::Intermittent,
            "{code} lacks {verdict}"
        );
    }
}

#[test]
fn each_finding_is_listed_once() {
    let files =
        entries(concat!(env!("CARGO_MANIFEST_DIR"), "/../tracer-findings/src")).filter(|it| it.is_dir());
    let declared =
        files.flat_map(entries).filter(|it| fs::read_to_string(it).unwrap().contains("\nfinding! {"));
    let listed = BTreeSet::from_iter(tracer_findings::all().map(|it| it.code.0));
    assert_eq!([declared.count(), tracer_findings::all().count()], [listed.len(); 2]);
}

/// Every text that the JSON has under that key.
fn values<'a>(json: &'a Value, key: &str, found: &mut BTreeSet<&'a str>) {
    match json {
        Value::Object(fields) => {
            found.extend(fields.get(key).and_then(Value::as_str).filter(|it| !it.is_empty()));
            fields.values().for_each(|it| values(it, key, found));
        }
        Value::Array(items) => items.iter().for_each(|it| values(it, key, found)),
        _ => {}
    }
}

#[test]
fn a_fact_names_no_node_and_no_namespace_outside_its_scope() {
    let mut leaks = BTreeSet::new();
    for path in snapshots() {
        let json = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let (mut nodes, mut namespaces) = (BTreeSet::new(), BTreeSet::new());
        values(&json, "node", &mut nodes);
        values(&json, "namespace", &mut namespaces);
        // The asker knows what they typed.
        nodes.retain(|it| json["question"]["subject"]["pair"]["dst"]["host"]["host"] != *it);
        for fact in report(&path).findings.into_iter().flat_map(|finding| finding.evidence) {
            let has = |name: &&str| {
                fact.text.split(|c: char| !c.is_alphanumeric() && c != '-').any(|it| it == *name)
            };
            let is_named = |namespace: &&str| fact.text.contains(&format!("{namespace}/"));
            let leaks_out = match &fact.scope {
                Scope::Nobody => nodes.iter().any(has) || namespaces.iter().any(is_named),
                Scope::Namespace(own) => {
                    nodes.iter().any(has) || namespaces.iter().any(|it| it != own && is_named(it))
                }
                Scope::Node | Scope::Cluster => false,
            };
            leaks.extend(leaks_out.then(|| format!("{:?}: {fact}", fact.scope)));
        }
    }
    assert!(leaks.is_empty(), "{leaks:#?}");
}

#[test]
fn the_largest_counts_keep_their_finding() {
    for (code, fields, told) in [
        ("neighbour-table-full", &["limit"][..], "gc_thresh3=18446744073709551615"),
        ("conntrack-table-full", &["entries", "limit"], "nf_conntrack_max=18446744073709551615"),
        ("ephemeral-ports-exhausted", &["closed"], "reuse its connections"),
        ("dns-search-amplification", &["micros"], "wastes"),
    ] {
        let numbers = Regex::new(&format!(r#""({})":\d+"#, fields.join("|"))).unwrap();
        let saved = fs::read_to_string(format!("{RECORDINGS}/fixtures/v2/{code}.json")).unwrap();
        let saved = numbers.replace_all(&saved, format!(r#""$1":{}"#, u64::MAX));
        let report = tracer_diagnose::diagnose(&Snapshot::read(saved.as_bytes()).unwrap()).unwrap();
        let finding = format!("{:?}", report.findings.iter().find(|it| it.key.code.0 == code));
        assert!(finding.contains(told), "{code}: {finding}");
    }
}
