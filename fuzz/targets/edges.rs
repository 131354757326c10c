//! Saved edges and a Question's query, which are answered, cut down to one namespace, and printed.
//!
//! The first byte picks the command. JSON after it is read as either. Other input edits sound ones: each four bytes
//! pick a part, a value in that part, and what it becomes.
#![no_main]
#![allow(dead_code, unused_imports, reason = "only part of the crate is here")]

#[path = "../../tracer-cli/src"]
mod cli {
    pub mod kubectl;
    pub mod outcome;
    pub mod prelude;
    pub mod query;
    pub mod redact;
    pub mod redactor;
    pub mod render;
    pub mod summary;
}

mod agent {
    pub struct Agent;
}

use std::sync::LazyLock;

use cli::*;
use outcome::{Form, Outcome};
use redactor::Redactor;
use tracer_diagnose::parse;
use tracer_evidence::graph::Graph;
use tracer_fuzz::edits::{MAX_EDITS, edit};
use tracer_predict::callers::{Target, callers};
use tracer_predict::manifest::Change;
use tracer_predict::{narrowest, pair, predict};

const NAMESPACE: &str = "team-1";

static SAMPLE: LazyLock<(Graph, Change)> = LazyLock::new(|| {
    let graph = Graph::read(&include_bytes!("../../tracer/tests/manifests/edges-1.json")[..]).unwrap();
    let mut read = Default::default();
    tracer_manifest::add(&mut read, "file", include_str!("../seeds/manifests/built-in"), NAMESPACE).unwrap();
    (graph, Change { apply: read.objects, ..Change::default() })
});

static REDACTOR: LazyLock<Redactor> = LazyLock::new(|| {
    let mut redactor = Redactor::new(NAMESPACE);
    redactor.learn(&SAMPLE.0);
    redactor
});

fn answer(command: u8, graph: &Graph, change: &Change) -> Result<(), String> {
    let src = parse::src("shopper", NAMESPACE).unwrap();
    let dst = parse::dst("catalog:7100", NAMESPACE).unwrap();
    let (outcome, form) = match command % 5 {
        0 => (Outcome::Prediction(predict::predict(Some(graph), change)?), Form::Sarif),
        1 => (Outcome::Report(pair::explain(Some(graph), change, &src, &dst, graph.time)?), Form::Html),
        2 => (Outcome::Callers(callers(graph, &Target::One(src))?), Form::Html),
        3 => (Outcome::Callers(callers(graph, &Target::Cluster)?), Form::Dot),
        _ => return narrowest::policies(graph, NAMESPACE).map(drop),
    };
    outcome.text();
    redact::outcome(&REDACTOR, outcome, "1").unwrap().render(form).unwrap();
    Ok(())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&command, data)) = data.split_first() else { return };
    if data.starts_with(b"{") {
        let query = serde_json::from_slice(data).ok();
        if let Some(change) = query.as_ref().and_then(query::Query::change) {
            answer(command, &SAMPLE.0, change).ok();
        } else if let Ok(graph) = Graph::read(data) {
            answer(command, &graph, &SAMPLE.1).ok();
        }
        return;
    }
    let (mut graph, mut change) = SAMPLE.clone();
    for &[part, high, low, choice] in data.as_chunks().0.iter().take(MAX_EDITS) {
        let (position, choice) = (u16::from_be_bytes([high, low]).into(), choice.into());
        let record = graph.nodes.values_mut().flatten().nth(usize::from(part >> 7)).unwrap();
        let (edges, replicas, objects) = (&mut record.edges, &mut record.replicas, &mut graph.objects);
        match (part % 8, usize::from(part / 8)) {
            (0 | 1, index) => edit(one_of(edges, index), position, choice),
            (2, index) => edit(one_of(replicas, index), position, choice),
            (3, index) => edit(one_of(&mut objects.services, index), position, choice),
            (4, _) => edit(&mut objects.nodes, position, choice),
            (5, 0..16) => edit(&mut graph.time, position, choice),
            (5, _) => edit(&mut graph.dataplane, position, choice),
            (_, index) => edit(one_of(&mut change.apply, index), position, choice),
        }
    }
    answer(command, &graph, &change).ok();
});

fn one_of<T>(all: &mut [T], index: usize) -> &mut T {
    &mut all[index % all.len()]
}
