//! The text of /metrics.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::Metrics;
use crate::health::Health;
use crate::losses::Loss;
use crate::node::LocalNode;
use crate::prelude::*;

type LabelPairs = Vec<(&'static str, String)>;

struct Page(Registry);

impl Page {
    fn counters(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (LabelPairs, u64)>) {
        let family = Family::<LabelPairs, Counter>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (LabelPairs, u64)>) {
        let family = Family::<LabelPairs, Gauge<u64, AtomicU64>>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }
}

fn label(name: &'static str, value: &str) -> LabelPairs {
    vec![(name, value.to_owned())]
}

#[derive(Clone, Copy, PartialEq)]
pub enum Names {
    Shown,
    Hidden,
}

pub fn of(metrics: &Metrics, node: &LocalNode, health: &Health, names: Names) -> String {
    let node_label = (names == Names::Shown).then(|| ("node".into(), node.name.clone().into()));
    let mut page = Page(Registry::with_prefix_and_labels("tracer", node_label.into_iter()));

    let samples = match names {
        Names::Shown => metrics.failures.lock().samples(Instant::now(), &node.name),
        Names::Hidden => metrics.failures.lock().anonymous_samples(Instant::now()),
    };
    let totals = samples.iter().map(|sample| (sample.labels.clone(), sample.total));
    page.counters("failures", "Failed connections and lookups, by root cause", totals);
    let recent = samples.into_iter().map(|sample| (sample.labels, sample.recent));
    page.gauges("recent_failures", "Failures in the last 5 minutes", recent);
    page.0.register("muted_failures", "Failures that the mute list silenced", metrics.muted.clone());

    let outcomes = metrics.dns_outcomes.lock().clone().into_iter();
    let outcomes = outcomes.map(|(outcome, count)| (label("outcome", outcome), count));
    page.counters("dns_queries", "DNS queries of this node and its pods", outcomes);
    let help = "Time from a DNS query to its reply";
    page.0.register("dns_query_duration_seconds", help, metrics.dns_seconds.clone());

    let sources = health.sources().into_iter();
    let sources =
        sources.map(|source| (label("source", &source.name.to_string()), source.problem.is_none().into()));
    page.gauges("source_up", "Whether a source, as `tracer status` lists them, works in full", sources);
    let losses = node.observer.iter().flat_map(|observer| observer.lost()).chain(Loss::totals());
    let losses = losses.map(|(kind, count)| (label("kind", kind), count));
    page.counters("lost", "What the agent left out", losses);
    // They are no kind of `lost`, whose alert fires on any: a healthy node has a few.
    let misses = node.observer.iter().flat_map(|observer| observer.recursion_misses());
    let misses = misses.map(|(tracepoint, count)| (label("tracepoint", tracepoint), count));
    page.counters("recursion_misses", "Events for which the kernel did not run the program", misses);
    page.gauges("build_info", "The agent's release", [(label("version", env!("CARGO_PKG_VERSION")), 1)]);

    let mut text = String::new();
    encode(&mut text, &page.0).ok();
    text
}
