//! The record of who talks to whom.

use std::collections::BTreeMap;

use serde_json::Value;
use tracer_tests::cluster::api::{self, elements, text};
use tracer_tests::wait;

use crate::prelude::*;

/// A command's JSON and its exit status. `NS` in the arguments is the scenario's namespace.
pub fn ask(s: &Scenario, arguments: &str) -> Result<(Value, i32)> {
    let script = format!("tracer {} -o json", arguments.replace("NS", &s.namespace));
    let output = s.cluster().host(NODE1).output(["sh", "-c", &script])?;
    let json = serde_json::from_slice(&output.stdout);
    let json =
        json.with_context(|| format!("`{script}` printed {}", String::from_utf8_lossy(&output.stderr)))?;
    Ok((json, output.status.code().unwrap_or(-1)))
}

/// Like `pod/shopper → svc/catalog:7100/tcp`.
pub fn in_words(s: &Scenario, row: &Value) -> String {
    let end = |field: &str| text(&row[field]).replace(&format!("{}/", s.namespace), "");
    format!("{} → {}:{}/{}", end("src"), end("dst"), row["port"], text(&row["protocol"]))
}

/// The namespace's edges, each with its count and its failures.
fn edges(s: &Scenario) -> Result<BTreeMap<String, [u64; 2]>> {
    let (callers, status) = ask(s, "callers -n NS")?;
    ensure!(status == 0, "{callers:#}");
    let rows = elements(&callers["callers"]).iter().chain(elements(&callers["calls"]));
    Ok(rows
        .map(|row| (in_words(s, row), ["count", "failed"].map(|it| row[it].as_u64().unwrap_or_default())))
        .collect())
}

/// A CronJob that the scenario runs by hand, if at all.
pub fn cron_job(s: &Scenario, name: &str) -> Result<()> {
    let mut template = Pod::client(name, NODE1).manifest();
    template["spec"]["restartPolicy"] = json!("Never");
    let job = json!({"template": template});
    s.create(
        "cronjobs",
        name,
        json!({"schedule": "0 3 * * *", "suspend": true, "jobTemplate": {"spec": job}}),
    )
}

#[test]
#[ignore = "needs root"]
fn each_kind_of_call_is_one_edge_and_a_probe_is_none() -> Result<()> {
    let s = Scenario::healthy()?;
    let ports = json!([{"name": "udp", "port": 7100, "targetPort": 7180, "protocol": "UDP"}, {"name": "tcp", "port": 7101, "targetPort": 7180}]);
    s.service("door", json!({"type": "NodePort", "selector": {"app": "catalog"}, "ports": ports}))?;
    s.serve_partner(7410)?;
    let ledger = s.deploy(Pod::server("ledger", NODE2, 7180))?.address.v4;
    cron_job(&s, "backup")?;
    let run = Pod::client("backup-0", NODE1);
    let (mut object, backup) = (run.manifest(), run.name.clone());
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "backup-29000000", "uid": "1", "controller": true});
    object["metadata"]["ownerReferences"] = json!([job]);
    s.adopt(&s.cluster().api.create(&api::path(&s.namespace, "pods"), &object)?, run)?;
    s.settle()?;
    wait::out_a_rescan();

    let node_port = &s.get("services/door")?["spec"]["ports"][1]["nodePort"];
    let calls = [
        ("shopper", "catalog:7100".to_owned(), 3, "ok"),
        ("shopper", "door:7100/udp".to_owned(), 1, "ok"),
        ("shopper", format!("[{}]:7180/udp", s.pod("catalog-0")?.address.v6), 1, "ok"),
        ("shopper", format!("{ledger}:7180"), 1, "ok"),
        ("shopper", format!("{ledger}:7181"), 2, "refused"),
        ("shopper", "api.partner.test:7410".to_owned(), 1, "ok"),
        ("node2", format!("{ledger}:7180"), 1, "ok"),
        ("outside", format!("{}:{node_port}", NODE1.address().v4), 1, "ok"),
        (&backup, "catalog:7100".to_owned(), 1, "ok"),
    ];
    for (from, to, count, sees) in calls {
        let seen = s.call(from, &to).attempts(count)?;
        ensure!(seen.iter().all(|it| it == sees), "{from} sees {seen:?} from {to}");
    }
    s.remove(&backup)?;
    s.call("shopper", "door:7101").is_explained_as(&success())?;
    s.call("catalog-0", "door:7100/udp").explain()?;

    let mut found = edges(&s)?;
    let lookups = found.extract_if(.., |edge, _| edge.ends_with("kube-system/svc/kube-dns:53/udp"));
    let resolving = Vec::from_iter(lookups.map(|(edge, _)| edge));
    ensure!(resolving.len() == 2 && resolving[0].starts_with("cronjob/backup"), "{resolving:?}");
    let outsider = format!("{} → svc/door:7101/tcp", OUTSIDE.address().v4);
    let expected = [
        ("pod/shopper → svc/catalog:7100/tcp", [3, 0]),
        ("pod/shopper → svc/door:7100/udp", [1, 0]),
        ("pod/shopper → pod/catalog-0:7180/udp", [1, 0]),
        ("pod/shopper → deployment/ledger:7180/tcp", [1, 0]),
        ("pod/shopper → deployment/ledger:7181/tcp", [0, 2]),
        ("pod/shopper → api.partner.test:7410/tcp", [1, 0]),
        ("node/node2 → deployment/ledger:7180/tcp", [1, 0]),
        (&outsider, [1, 0]),
        ("cronjob/backup → svc/catalog:7100/tcp", [1, 0]),
    ];
    ensure!(found == expected.map(|(edge, counts)| (edge.to_owned(), counts)).into(), "{found:#?}");

    let (of_pod, _) = ask(&s, "callers NS/catalog-0")?;
    ensure!(elements(&of_pod["callers"]).len() == 5 && of_pod["calls"] == json!([]), "{of_pod:#}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn edges_outlive_the_agent_and_a_new_agent_finds_open_connections() -> Result<()> {
    let s = Scenario::healthy()?;
    s.service("members", json!({"clusterIP": "None", "selector": {"app": "catalog"}}))?;
    s.settle()?;
    wait::out_a_rescan();
    s.call("shopper", "members:7180").client_sees(&success())?;
    s.hold("shopper", "catalog:7100", 1)?;
    let (held, ended) = ("pod/shopper → svc/catalog:7100/tcp", "pod/shopper → pod/catalog-0:7180/tcp");
    let before = edges(&s)?;
    let (of_name, _) = ask(&s, "callers NS/svc/members")?;
    ensure!(
        Vec::from_iter(elements(&of_name["callers"]).iter().map(|it| in_words(&s, it))) == [ended],
        "{of_name:#}"
    );

    s.use_agent(NODE1, &tracer_binary()?, &format!("--history-dir {}", s.folder()))?;
    let anew = edges(&s)?;
    ensure!(anew.contains_key(held) && !anew.contains_key(ended), "{anew:#?}");
    s.mend_last()?;
    let after = edges(&s)?;
    ensure!(
        [held, ended].iter().all(|edge| after.get(*edge) == before.get(*edge)),
        "{before:#?} became {after:#?}"
    );
    Ok(())
}
