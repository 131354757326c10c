//! Manifests, read and then predicted from: alone, as their own deletion, and against saved edges.
#![no_main]

use std::sync::LazyLock;

use serde_json::json;
use tracer_evidence::graph::Graph;
use tracer_manifest::Manifests;
use tracer_predict::manifest::Change;
use tracer_predict::predict::predict;

static GRAPH: LazyLock<Graph> =
    LazyLock::new(|| Graph::read(&include_bytes!("../../tracer/tests/manifests/edges-1.json")[..]).unwrap());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    // A selector is a language of its own, and few changes to one leave the YAML around it whole.
    let as_selector = json!({
        "apiVersion": "projectcalico.org/v3",
        "kind": "NetworkPolicy",
        "metadata": {"name": "any"},
        "spec": {"selector": text},
    });
    let mut read = Manifests::default();
    for text in [&*text, &as_selector.to_string()] {
        tracer_manifest::add(&mut read, "file", text, "team-1").ok();
    }
    if !read.objects.is_empty() {
        let applied = Change { apply: read.objects.clone(), ..Change::default() };
        let deleted = Change { base: read.objects, prunes: true, ..Change::default() };
        for (graph, change) in [(None, &applied), (None, &deleted), (Some(&*GRAPH), &applied)] {
            predict(graph, change).ok();
        }
    }
});
