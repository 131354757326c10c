use tracer_evidence::names::similarity;

use super::pod_name;
use crate::prelude::*;

finding! {
    code: "dns-no-such-name",
    cause: "The name does not exist.",
    seen_as: &[Verdict::DnsFailure],
    names: "The names that were tried, and the Service that was probably meant.",
    fix: "Correct the name, or add the Service's namespace to it.",
    fixtures: &[Fires("dns-no-such-name"), Silent("dns-wrong-resolver")],
}

/// How alike two names must be, from 0 to 1, for one to look like a slip for the other.
const MIN_LIKENESS: f64 = 0.6;

/// Also gives the headless Service whose pods should have had the name.
pub fn of<'a>(asking: Asking<'_, 'a>) -> Step<(Finding, Option<&'a Service>)> {
    let Asking { inquiry, client, host, queries, .. } = asking;
    let empty = queries.iter().find(|query| query.reply.is_empty());
    let title = match empty {
        Some(_) => format!("the name {host} has no address"),
        None => format!("the name {host} does not exist"),
    };
    let record = empty.map(|query| format!("{} exists, with no {} record.", query.name, query.record));
    let missing = asking
        .finding(key![CODE, host, empty.is_some()], title)
        .because(client, format!("Tried: {}.", list(queries.iter().map(|query| &query.name))))
        .because_all(client, record);
    let labels: Vec<_> = asking.bare().split('.').collect();
    let own = client.pod.map_or("", |pod| pod.name.namespace.as_str());
    let wanted = Name::new(labels.get(1).copied().unwrap_or(own), labels[0]);
    let may_be_service = labels.len() <= 2 || asking.is_cluster_name() || labels[2] == "svc";
    let nearest = match inquiry.ask_cluster(GetService { name: wanted.clone() })? {
        Some(Lookup::Found(service)) if may_be_service => return Ok(of_service(asking, service, missing)),
        Some(Lookup::Missing { nearest }) => nearest.as_slice(),
        _ => &[],
    };
    if let Some(finding) = pod_name::explain(asking, &missing)? {
        return Ok((finding, None));
    }
    if let Some(finding) = of_a_node(asking, &missing)? {
        return Ok((finding, None));
    }
    if let Some(subdomain) = labels.get(1) {
        let name = Name::new(labels.get(2).copied().unwrap_or(own), *subdomain);
        let parent = inquiry.ask_cluster(GetService { name })?.and_then(Lookup::found);
        if let Some(service) = parent.filter(|service| is_headless(service)) {
            let rule = format!("Under headless Service {}, only ready pods have names.", service.name);
            let fix =
                format!("check that a ready pod has `hostname: {}` and `subdomain: {subdomain}`", labels[0]);
            return Ok((missing.because(service, rule).fix(fix), Some(service)));
        }
    }
    let meant = nearest.iter().filter_map(|name| name.split_once('/')).filter(|(namespace, name)| {
        let is_near = labels.len() == 1
            || asking.is_cluster_name()
            || *name == wanted.name
            || is_like(namespace, &wanted.namespace);
        may_be_service && is_near && is_like(name, &wanted.name)
    });
    let meant: Vec<_> = meant.collect();
    let Some((namespace, name)) = meant.first() else {
        return Ok((missing.fix("check the spelling, or create the name"), None));
    };
    let is_elsewhere = labels.len() == 1 && *namespace != own;
    let alike = list(meant.iter().map(|(ns, name)| format!("{name}.{ns}")));
    let finding = missing
        .because(Cluster, format!("Services with a like name: {alike}."))
        .note_if(is_elsewhere, "A short name finds only Services of the pod's own namespace.")
        .fix(format!("if you meant that Service, dial {name}.{namespace}"));
    Ok((finding, None))
}

/// Metrics and log collectors dial nodes by their names.
fn of_a_node(asking: Asking, missing: &Finding) -> Found {
    let Asking { inquiry, .. } = asking;
    let request = GetNode { name: asking.bare().to_lowercase() };
    let listed = if inquiry.question.standalone {
        None
    } else {
        inquiry.ask_why(&inquiry.question.node, request)?.ok()
    };
    let Some((node, address)) =
        listed.and_then(Lookup::found).and_then(|it| Some((it, it.addresses.first()?)))
    else {
        return Ok(None);
    };
    missing
        .clone()
        .because(Cluster, format!("{} is a node, and Kubernetes makes no records for nodes.", node.name))
        .fix(format!("have the client use the node's InternalIP, {address}, or add the nodes' names to the DNS that the cluster forwards to"))
        .found()
}

fn is_like(known: &str, wanted: &str) -> bool {
    let is_part = |whole: &str, part| whole.split('-').any(|word| word == part);
    similarity(known, wanted) >= MIN_LIKENESS || is_part(known, wanted) || is_part(wanted, known)
}

fn is_headless(service: &Service) -> bool {
    service.cluster_ips.is_empty() && service.external_name.is_none()
}

/// The Service exists, and the name still leads nowhere.
fn of_service<'a>(asking: Asking, service: &'a Service, missing: Finding) -> (Finding, Option<&'a Service>) {
    let name = &service.name;
    let missing = missing.because(service, format!("Service {name} exists."));
    let proper =
        asking.cluster_domain().map(|domain| format!("{}.{}.svc.{domain}", name.name, name.namespace));
    let was_tried =
        |proper: &String| asking.queries.iter().any(|query| query.name.eq_ignore_ascii_case(proper));
    let finding = match (proper, &service.external_name) {
        (Some(proper), _) if !was_tried(&proper) => missing
            .because(service, format!("Its name in this cluster is {proper}."))
            .fix(format!("dial {proper}")),
        (None, _) if asking.bare().split('.').count() <= 3 => missing
            .note("The search list in resolv.conf lacks the cluster's domains.")
            .fix("dial the Service's full name, or restore the search list"),
        (_, Some(external)) => missing
            .because(service, format!("It is an alias for {external}, which has no address."))
            .fix("correct its externalName:")
            .run(kubectl("edit service", name)),
        _ if is_headless(service) => {
            let missing = missing.note("A headless Service has a name only while it has a ready pod.");
            return (missing.fix("give the Service a ready pod"), Some(service));
        }
        _ if asking.queries.iter().any(|query| query.reply.is_empty()) => missing
            .because(service, format!("Its addresses are {}.", list(&service.cluster_ips)))
            .fix("have the client ask for that IP family, or add the other to the Service's ipFamilies"),
        _ => missing.fix("if it is new, wait for cached denials to expire; else read the log of cluster DNS, and check its domain"),
    };
    (finding, None)
}

pub fn of_planned(service: &Name) -> Finding {
    Finding::error(key![CODE, service], Basis::Predicted, format!("Service {service} does not exist"))
        .note("Its name gets NXDOMAIN, and its address leads nowhere.")
        .fix("keep the Service until its clients have moved")
}
