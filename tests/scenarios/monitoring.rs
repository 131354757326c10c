//! A real Prometheus, with the PodMonitor, the alert rules and the dashboard that are shipped.

use std::process::Command;

use serde_json::Value;
use tracer_tests::cluster::api::{elements, path, text};
use tracer_tests::cluster::control_plane;
use tracer_tests::wait;

use crate::prelude::*;

const ALERTS: &str = include_str!("../../deploy/chart/files/alerts.yaml");
const DASHBOARD: &str = include_str!("../../deploy/chart/files/dashboard.json");
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart");
const PROMETHEUS: &str = "http://127.0.0.1:9090";

/// Applies what the chart adds for its PodMonitor, and gives the PodMonitor's own spec.
fn pod_monitor(s: &Scenario) -> Result<Value> {
    let helm =
        variable_text("HELM").context("set HELM to the helm binary, or run this through `cargo xtask`")?;
    let render =
        format!("{helm} template {CHART} --kube-version=1.30.0 --set=podMonitor.enabled=true -s templates");
    let apply = format!("{render}/metrics-reader.yaml | kubectl apply --validate=false -f -");
    s.change(FABRIC, &apply, "kubectl -n tracer delete --wait=false secret,sa,rolebinding tracer-metrics")?;
    s.spawn(FABRIC, "tokens", &control_plane::controllers("serviceaccount-token-controller"))?;
    let as_json =
        format!("{render}/podmonitor.yaml | kubectl patch --local -f - --type=merge -p {{}} -o json");
    Ok(serde_json::from_str::<Value>(&s.on(FABRIC, &as_json)?)?["spec"].take())
}

/// What the Prometheus Operator makes of the PodMonitor. The lab's agents have no Pods to discover, so the targets
/// get the labels that discovery would give them.
fn scrape_config(s: &Scenario) -> Result<Value> {
    let monitor = pod_monitor(s)?;
    let endpoint = &monitor["podMetricsEndpoints"][0];
    let credentials = &endpoint["authorization"]["credentials"];
    let read = format!(
        "kubectl -n tracer get secret {} -o jsonpath={{.data.{}}} | base64 -d | grep .",
        text(&credentials["name"]),
        text(&credentials["key"])
    );
    let token = wait::until("the PodMonitor's token", 30, || s.on(FABRIC, &read))?;
    for wanted in ["/metrics", "/api/v1/namespaces/tracer/pods"] {
        s.on(FABRIC, &format!("kubectl --token={token} get --raw {wanted} 2>&1 | grep Forbidden"))?;
    }

    let template = s.cluster().api.get(&path("tracer", "daemonsets/tracer"))?["spec"]["template"].take();
    ensure!(template["metadata"]["labels"] == monitor["selector"]["matchLabels"], "{monitor:#}");
    let ports = elements(&template["spec"]["containers"][0]["ports"]);
    let port = ports.iter().find(|it| it["name"] == endpoint["port"]).context("the pod has no such port")?;
    let target = |node: Machine, host: String| {
        let labels = json!({"__meta_kubernetes_pod_node_name": node.name});
        json!({"targets": [format!("{host}:{}", port["containerPort"])], "labels": labels})
    };
    let relabelling =
        |it: &Value| json!({"source_labels": it["sourceLabels"], "target_label": it["targetLabel"]});
    Ok(json!({
        "job_name": "podMonitor/tracer/tracer/0",
        "honor_labels": endpoint["honorLabels"],
        "authorization": {"type": "Bearer", "credentials": token},
        "static_configs": [target(NODE1, NODE1.address().v4), target(NODE2, format!("[{}]", NODE2.address().v6))],
        "relabel_configs": Vec::from_iter(elements(&endpoint["relabelings"]).iter().map(relabelling)),
    }))
}

fn start_prometheus(s: &Scenario) -> Result<()> {
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["/run/lab/alerts.yaml"],
        "scrape_configs": [scrape_config(s)?],
    });
    let fabric = s.cluster().host(FABRIC);
    fabric.write("/run/lab/alerts.yaml", ALERTS)?;
    fabric.write("/run/lab/prometheus.yaml", &config.to_string())?;
    let flags = "--config.file=/run/lab/prometheus.yaml --storage.tsdb.path=/run/lab/prometheus";
    s.spawn(FABRIC, "prometheus", &format!("prometheus {flags} --web.listen-address=127.0.0.1:9090"))
}

fn query(s: &Scenario, expression: &str) -> Result<Vec<Value>> {
    let command = ["promtool", "query", "instant", "-o", "json", PROMETHEUS, expression];
    Ok(elements(&serde_json::from_str(&s.cluster().host(FABRIC).run_program(&command)?)?).to_vec())
}

fn api(s: &Scenario, path: &str) -> Result<Value> {
    Ok(serde_json::from_str::<Value>(&s.fetch(&format!("{PROMETHEUS}/api/v1/{path}"))?)?["data"].take())
}

#[test]
#[ignore = "needs promtool"]
fn the_alert_rules_pass_their_tests() -> Result<()> {
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/alerts.yaml");
    let output = Command::new("promtool").args(["test", "rules", tests]).output().context("promtool")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn one_burst_fires_an_alert_and_fills_the_dashboard() -> Result<()> {
    let s = Scenario::healthy()?;
    start_prometheus(&s)?;
    let client = s.deploy(Pod::client("checkout-0", NODE1))?.spec.name;
    s.call(&client, "catalog:7100").attempts(6)?;
    let healthy = s.await_metric(NODE1, &["tracer_dns_query_duration_seconds_count"], 6.0)?;
    let is_of_misses =
        |line: &str| line.starts_with("tracer_recursion_misses_total{") && line.contains("kfree_skb");
    ensure!(healthy.lines().any(is_of_misses), "{healthy}");
    ensure!(!healthy.contains(&format!("{}/", s.namespace)), "healthy traffic has a series:\n{healthy}");

    s.serve("catalog-0", "--port 7255")?;
    s.call(&client, "catalog:7100").attempts(6)?;
    let target = format!("{}/svc/catalog", s.namespace);
    let alert = s.with_logs(wait::until("an alert", 30, || {
        let alerts = api(&s, "alerts")?;
        let is_it = |alert: &&Value| alert["labels"]["target"] == target && alert["state"] == "firing";
        elements(&alerts["alerts"])
            .iter()
            .find(is_it)
            .cloned()
            .with_context(|| format!("there are {alerts:#}"))
    }))?;
    ensure!(alert["labels"]["code"] == "service-target-port-closed", "{alert:#}");
    ensure!(
        text(&alert["annotations"]["description"]).ends_with(&format!("tracer explain {target}")),
        "{alert:#}"
    );
    let series = format!(r#"tracer_failures_total{{src="{}/deploy/checkout-0", node="node1"}}"#, s.namespace);
    wait::until("the counter to agree with the log", 10, || {
        let logged = s.logged_count(&[NODE1], text(&alert["labels"]["code"]))?;
        let is_counted = query(&s, &format!("{series} == {logged}"))?.len() == 1;
        ensure!(
            is_counted && query(&s, "up == 1")?.len() == 2,
            "{logged} are logged:\n{}",
            s.metrics(NODE1)?
        );
        Ok(())
    })?;
    s.cluster().host(FABRIC).write("/run/lab/page", &(s.metrics(NODE1)? + "\n"))?;
    s.on(FABRIC, "promtool check metrics </run/lab/page")?;
    check_dashboard(&s)
}

fn check_dashboard(s: &Scenario) -> Result<()> {
    let known = api(s, "label/__name__/values")?;
    let words = [DASHBOARD, ALERTS]
        .into_iter()
        .flat_map(|it| it.split(|c: char| !c.is_ascii_lowercase() && c != '_'));
    for name in words.filter(|word| word.starts_with("tracer_")) {
        ensure!(elements(&known).iter().any(|it| it == name), "no agent serves {name}");
    }
    let dashboard: Value = serde_json::from_str(DASHBOARD)?;
    for target in elements(&dashboard["panels"]).iter().flat_map(|panel| elements(&panel["targets"])) {
        let expression = text(&target["expr"]).replace("$__rate_interval", "1m");
        let expression = expression.replace("$node", ".*").replace("$namespace", &s.namespace);
        wait::until(&expression, 5, || {
            // No source need be down.
            ensure!(!query(s, expression.trim_end_matches("== 0"))?.is_empty(), "it gives nothing");
            Ok(())
        })?;
    }
    Ok(())
}
