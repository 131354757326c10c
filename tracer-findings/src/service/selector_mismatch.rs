use tracer_evidence::cluster::Labels;
use tracer_evidence::names::similarity;

use super::patch::json_patch;
use super::spelling::is_misspelling;
use crate::prelude::*;

finding! {
    code: "service-selector-mismatch",
    cause: "The Service's selector matches no pod.",
    seen_as: &[Verdict::Refused, Verdict::DnsFailure],
    names: "The nearest pods, and the label that differs.",
    fix: "Correct the selector or the pods' labels, or start the workload.",
    checks: &[Check::Endpoints(50, check)],
    brought_by: |onset| onset.service_emptied(),
    fixtures: &[Fires("service-selector-mismatch"), Silent("service-scaled-to-zero")],
}

/// How alike a pod's labels must be to a selector, from 0 to 1, for the pod to be shown.
const MIN_LIKENESS: f64 = 0.5;

fn check(unserved: &Unserved) -> Found {
    let Unserved { inquiry, service, pods, .. } = unserved;
    if !unserved.surely_selects_nothing() {
        return Ok(None);
    }
    let finding = mismatch(service, pods);
    // Only a user's question is worth a search of the whole cluster.
    if !matches!(inquiry.question.subject, Subject::Pair(_))
        || pods.iter().any(|pod| likeness(service, pod) >= MIN_LIKENESS)
    {
        return Ok(Some(finding));
    }
    let found = inquiry.ask_why(&inquiry.question.node, FindLabelled { labels: service.selector.clone() })?;
    let namespaces = found.into_iter().flatten().filter(|it| **it != service.name.namespace).take(MAX_SHOWN);
    // Each copy of an application has pods like these, and a Service for them.
    let unserved = join_all(namespaces.map(|namespace| {
        let twin = inquiry
            .ask_why(&inquiry.question.node, GetService { name: Name::new(namespace, &service.name.name) })?;
        Ok(matches!(twin, Ok(Lookup::Missing { .. })).then_some(namespace))
    }))?;
    let elsewhere = list(unserved.into_iter().flatten());
    if elsewhere.is_empty() {
        return Ok(Some(finding));
    }
    finding
        .because(Cluster, format!("Pods with those labels run in namespace {elsewhere}, and a selector sees only its own namespace."))
        .fix_instead("if those are the pods, put the Service and the pods into one namespace. If not, correct the selector or start the workload")
        .found()
}

/// For an earlier version of a Service, which had no endpoint though it selects pods now.
pub fn of_version(service: &Service) -> Finding {
    let title = format!("the selector of Service {} matched no running pod", service.name);
    Finding::error(key![CODE, service], Basis::Read, title)
        .because(service, format!("Its selector was {}, and it had no endpoints.", labels(&service.selector)))
}

/// For manifests. Also gives whether a pod comes near, which shows that it is no pod that is missing.
pub fn of_planned(service: &Service, pods: &[&Pod]) -> (Finding, bool) {
    let fix = match correction(service, pods) {
        Some(corrected) => format!("if you meant {}, correct the spelling", labels(&corrected)),
        None => "make the selector and the labels of the pod template agree".to_owned(),
    };
    (mismatch(service, pods).fix_instead(fix), pods.iter().any(|pod| likeness(service, pod) >= MIN_LIKENESS))
}

fn mismatch(service: &Service, pods: &[&Pod]) -> Finding {
    let title = format!("the selector of Service {} matches no pod", service.name);
    let mut finding = Finding::error(key![CODE, service], Basis::Read, title)
        .because(service, format!("It selects {}.", labels(&service.selector)));
    let mut nearest: Vec<_> = pods.iter().map(|pod| (likeness(service, pod), *pod)).collect();
    nearest.retain(|(likeness, _)| *likeness >= MIN_LIKENESS);
    nearest.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.name.cmp(&b.1.name)));
    for (_, pod) in nearest.iter().take(MAX_SHOWN) {
        let each =
            differences(&service.selector, pod).into_iter().map(|Difference { wanted, found }| match found {
                Some((key, value)) => format!("{key}={value}, not {}={}", wanted.0, wanted.1),
                None => format!("no label {}", wanted.0),
            });
        finding = finding
            .because(service, format!("Pod {} has {}.", pod.name, each.collect::<Vec<_>>().join("; ")));
    }
    let Some(corrected) = correction(service, pods) else {
        return finding
            .fix("correct the selector or the pods' labels, or start the workload. To see the labels:")
            .run(format!("kubectl -n {} get pods --show-labels", quote(&service.name.namespace)));
    };
    // The test makes the patch fail if someone has changed the selector since.
    let patch = json!([
        {"op": "test", "path": "/spec/selector", "value": service.selector},
        {"op": "replace", "path": "/spec/selector", "value": corrected},
    ]);
    let meant = labels(&corrected);
    finding
        .fix(format!("if you meant {meant}, correct the spelling. Those pods then get the traffic:"))
        .run(json_patch(service, &patch))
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
            let under_other_key = || {
                let others = pod.labels.iter();
                let others = others.filter(|(key, value)| *value == wanted.1 && !selector.contains_key(*key));
                others.min_by_key(|(key, _)| !is_misspelling(key, wanted.0))
            };
            Difference { wanted, found: pod.labels.get_key_value(wanted.0).or_else(under_other_key) }
        })
        .collect()
}

impl Difference<'_> {
    /// From 0 to 1.
    fn likeness(&self) -> f64 {
        match self.found {
            Some((_, value)) if value == self.wanted.1 => 0.7,
            Some((_, value)) => similarity(value, self.wanted.1),
            None => 0.0,
        }
    }
}

fn likeness(service: &Service, pod: &Pod) -> f64 {
    let missed: f64 = differences(&service.selector, pod).iter().map(|each| 1.0 - each.likeness()).sum();
    let named_alike = if pod.name.name.starts_with(&service.name.name) { MIN_LIKENESS } else { 0.0 };
    1.0 - missed / service.selector.len() as f64 + named_alike
}

/// The selector with its one misspelt label written as the pod has it. It keeps every label, so it is no wider.
fn respelt(selector: &Labels, pod: &Pod) -> Option<Labels> {
    let [Difference { wanted, found: Some(found) }] = differences(selector, pod)[..] else { return None };
    (is_misspelling(wanted.0, found.0) || is_misspelling(wanted.1, found.1)).then(|| {
        let kept = selector.iter().filter(|label| *label != wanted);
        kept.chain([found]).map(|(key, value)| (key.clone(), value.clone())).collect()
    })
}

/// `None` unless exactly one spelling leads to pods.
fn correction(service: &Service, pods: &[&Pod]) -> Option<Labels> {
    let near: Vec<_> = pods.iter().filter_map(|pod| Some((pod, respelt(&service.selector, pod)?))).collect();
    let (_, first) = near.first()?;
    // If other pods served it until lately, the selector was spelt as they were.
    let mut former = service.departed.iter().filter_map(|departed| departed.pod.as_ref()).peekable();
    let fits_history =
        former.peek().is_none() || former.any(|it| near.iter().any(|(pod, _)| pod.name == *it));
    (fits_history && near.iter().all(|(_, other)| other == first)).then(|| first.clone())
}

#[cfg(test)]
mod tests {
    use tracer_evidence::cluster::Departed;

    use super::*;

    fn parse(text: &str) -> Labels {
        text.split(',').filter_map(|it| it.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect()
    }

    /// Each pod is named after its labels.
    fn corrected(selector: &str, pods: &[&str], former: Option<&str>) -> Option<String> {
        let pod = |it: &&str| Pod { name: Name::new("shop", *it), labels: parse(it), ..Pod::default() };
        let departed = former.map(|name| Departed {
            address: [10, 0, 0, 1].into(),
            pod: Some(Name::new("shop", name)),
            service: None,
            at: Timestamp::UNIX_EPOCH,
        });
        let service =
            Service { selector: parse(selector), departed: Vec::from_iter(departed), ..Service::default() };
        let pods: Vec<_> = pods.iter().map(pod).collect();
        correction(&service, &Vec::from_iter(&pods)).map(|it| labels(&it))
    }

    #[test]
    fn a_misspelt_value_or_key_is_corrected_and_the_rest_is_kept() {
        assert_eq!(corrected("app=wbe,tier=a", &["app=web,tier=a,x=y"], None).unwrap(), "app=web,tier=a");
        assert_eq!(corrected("tire=front", &["name=front,tier=front"], None).unwrap(), "tier=front");
        assert_eq!(corrected("app=wbe", &["app=web"], Some("app=web")).unwrap(), "app=web");
    }

    #[test]
    fn nothing_else_is_patched() {
        assert_eq!(corrected("app=web", &["app=web-worker"], None), None);
        assert_eq!(corrected("app=web,track=stable", &["app=web"], None), None);
        assert_eq!(corrected("app=wbe,tier=fornt", &["app=web,tier=front"], None), None);
        assert_eq!(corrected("app=order", &["app=orders", "app=odrer"], None), None);
        assert_eq!(corrected("app=order", &["app=orders"], Some("order-0")), None);
    }
}
