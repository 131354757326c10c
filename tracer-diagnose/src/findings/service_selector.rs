//! The Service selects no pod.

use serde_json::json;
use tracer_evidence::cluster::{Labels, Pod, PortRef, Service};

use super::service_pods::MAX_SHOWN;
use crate::report::{Basis, Code, Finding};
use crate::words::{kubectl, labels, list, quote};

/// How alike a pod's labels must be to a selector, from 0 to 1, for the pod to look meant.
const MIN_LIKENESS: f64 = 0.5;

fn set_selector(service: &Service, selector: &Labels) -> String {
    let patch = json!([{"op": "add", "path": "/spec/selector", "value": selector}]);
    format!("{} --type=json -p {}", kubectl("patch service", &service.name), quote(&patch.to_string()))
}

pub fn missing(service: &Service, pods: &[&Pod]) -> Finding {
    let name = &service.name;
    let named_alike =
        |pod: &&&Pod| pod.name.name.starts_with(&name.name) || pod.labels.values().any(|v| *v == name.name);
    let has_port = |pod: &&&Pod| {
        pod.containers
            .iter()
            .flat_map(|container| &container.ports)
            .any(|declared| service.ports.iter().any(|port| port.target == PortRef::Number(declared.port)))
    };
    let meant: Vec<_> = pods.iter().filter(named_alike).chain(pods.iter().filter(has_port)).collect();
    let finding = Finding::error(
        Code::ServiceNoSelector,
        Basis::Read,
        format!("Service {name} has no selector and no ready endpoint"),
    )
    .because("Without a selector, Kubernetes leaves the endpoints to you.");
    let identity = meant.first().and_then(|pod| {
        let by_value = pod.labels.iter().find(|(_, value)| **value == name.name);
        by_value.or_else(|| {
            ["app.kubernetes.io/name", "app"].iter().find_map(|key| pod.labels.get_key_value(*key))
        })
    });
    let finding = match (meant.is_empty(), pods.is_empty()) {
        (false, _) => {
            finding.because(format!("These pods look meant: {}.", list(meant.iter().map(|pod| &pod.name))))
        }
        (true, false) => {
            finding.because(format!("Its namespace has {}.", list(pods.iter().map(|pod| &pod.name.name))))
        }
        (true, true) => finding,
    };
    let finding = finding.fix("give it a selector, or write an EndpointSlice for it");
    match identity {
        Some((key, value)) => {
            finding.run(set_selector(service, &Labels::from([(key.clone(), value.clone())])))
        }
        None => finding,
    }
}

/// A label as the selector wants it, and the one that the pod has in its place.
struct Difference<'a> {
    wanted: (&'a String, &'a String),
    found: Option<(&'a String, &'a String)>,
}

fn differences<'a>(selector: &'a Labels, pod: &'a Pod) -> Vec<Difference<'a>> {
    let unmet = selector.iter().filter(|(key, value)| pod.labels.get(*key) != Some(value));
    unmet
        .map(|wanted| {
            let under_other_key =
                || pod.labels.iter().find(|(key, value)| *value == wanted.1 && !selector.contains_key(*key));
            Difference { wanted, found: pod.labels.get_key_value(wanted.0).or_else(under_other_key) }
        })
        .collect()
}

impl Difference<'_> {
    /// From 0 to 1.
    fn likeness(&self) -> f64 {
        match self.found {
            Some((_, value)) if value == self.wanted.1 => 0.7,
            Some((_, value)) => strsim::normalized_damerau_levenshtein(value, self.wanted.1),
            None => 0.0,
        }
    }
}

fn is_named_after(service: &Service, pod: &Pod) -> bool {
    pod.name.name.starts_with(&service.name.name)
}

fn likeness(service: &Service, pod: &Pod) -> f64 {
    let missed: f64 = differences(&service.selector, pod).iter().map(|each| 1.0 - each.likeness()).sum();
    let named_alike = if is_named_after(service, pod) { MIN_LIKENESS } else { 0.0 };
    1.0 - missed / service.selector.len() as f64 + named_alike
}

/// A pod that only shares some labels may be another part of the same release.
fn looks_meant(service: &Service, pod: &Pod) -> bool {
    let is_near = |difference: &Difference| difference.likeness() >= MIN_LIKENESS;
    is_named_after(service, pod) || differences(&service.selector, pod).iter().all(is_near)
}

pub fn mismatch(service: &Service, pods: &[&Pod]) -> Finding {
    let title = format!("the selector of Service {} matches no pod", service.name);
    let mut finding = Finding::error(Code::ServiceSelectorMismatch, Basis::Read, title)
        .because(format!("It selects {}.", labels(&service.selector)));
    let mut nearest: Vec<_> = pods.iter().map(|pod| (likeness(service, pod), *pod)).collect();
    nearest.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.name.cmp(&b.1.name)));
    let best = nearest.first().map_or(0.0, |(likeness, _)| *likeness);
    nearest.retain(|(likeness, _)| *likeness >= MIN_LIKENESS.min(best));
    for (_, pod) in nearest.iter().take(MAX_SHOWN) {
        let each =
            differences(&service.selector, pod).into_iter().map(|Difference { wanted, found }| match found {
                Some((key, value)) => format!("{key}={value}, not {}={}", wanted.0, wanted.1),
                None => format!("no label {}", wanted.0),
            });
        finding = finding.because(format!("Pod {} has {}.", pod.name, each.collect::<Vec<_>>().join("; ")));
    }
    let mended = nearest.first().filter(|(_, pod)| best >= MIN_LIKENESS && looks_meant(service, pod)).map(
        |(_, pod)| {
            let mut selector = service.selector.clone();
            for Difference { wanted, found } in differences(&service.selector, pod) {
                selector.remove(wanted.0);
                selector.extend(found.map(|(key, value)| (key.clone(), value.clone())));
            }
            selector
        },
    );
    match mended.filter(|selector| !selector.is_empty()) {
        Some(selector) => finding.fix("if those are the pods that you meant, correct the selector:").run(set_selector(service, &selector)),
        None => finding
            .fix("start or scale up the workload in that namespace, or correct the selector. To see the labels:")
            .run(format!("kubectl -n {} get pods --show-labels", quote(&service.name.namespace))),
    }
}
