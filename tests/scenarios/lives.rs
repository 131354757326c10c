//! Servers that start late, die, hang up or close idle connections.

use std::time::Duration;

use tracer_tests::wait;

use crate::prelude::*;
use crate::services::outwait_the_list_of_workloads;
use crate::web::{self, WEB, number_after};

/// Pod `shopper` on node1, and Service `shop` with one port of this name, before pod `shop-0` on node2.
fn serving(flags: &str, port_name: &str) -> Result<Scenario> {
    let s = web::scenario()?;
    let pod = s.start(Pod::new("shop-0", NODE2, &format!("{WEB} serve --port 7180 {flags}")))?;
    s.service("shop", json!({"ports": [{"name": port_name, "port": 7100, "targetPort": 7180}]}))?;
    s.start(Pod::client("shopper", NODE1))?;
    pod.await_ready()?;
    s.settle()?;
    Ok(s)
}

fn client(s: &Scenario, flags: &str) -> Result<String> {
    Ok(format!("{WEB} call --host {} --port 7100 {flags}", s.cluster_ip("shop")?))
}

/// What the last request comes to.
fn request(s: &Scenario, flags: &str) -> Result<String> {
    Ok(s.inside("shopper", &client(s, flags)?)?.lines().last().unwrap_or_default().to_owned())
}

#[test]
#[ignore = "needs root"]
fn a_pod_is_ready_before_it_listens() -> Result<()> {
    let s = web::scenario()?;
    let mut kubelet = s.kubelet();
    s.start(Pod::client("shopper", NODE1))?;
    s.service("shop", json!({}))?;
    let tail = web::tail(&s)?;
    web::unprobed_deployment(&s, "shop", NODE2, &format!("--delay {}", 2 * patience()))?;
    let pod = kubelet.roll_out("shop")?.remove(0);
    s.settle()?;
    ensure!(request(&s, "")? == "ConnectionRefusedError", "the server listens already");
    let line = s.with_logs(tail.await_code("backend-not-listening-yet"))?;
    s.pod(&pod)?.await_ready()?;
    let call = s.call("shopper", "shop:7100");
    let late =
        fault("refused", "backend-not-listening-yet").names(&[&pod, "no readiness probe", "The port opened"]);
    call.flag("--since=10m").is_explained_as(&late.on(NODE2))?;
    call.works()?;

    web::apply_fix(&s, &line)?;
    let seen = tail.lines().len();
    kubelet.run_for(Duration::from_millis(500))?;
    ensure!(request(&s, "")? == "200", "a request fails while the new pod starts");
    kubelet.roll_out("shop")?;
    call.works()?;
    ensure!(tail.lines().len() == seen, "after the fix, tail printed {:#?}", tail.lines());
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_server_is_killed_with_a_request_open() -> Result<()> {
    let s = serving("--habit mute", "http")?;
    let tail = web::tail(&s)?;
    let pod = s.pod("shop-0")?;
    s.spawn(NODE1, "waiting", &format!("{} {}", s.pod("shopper")?.enter(), client(&s, "")?))?;
    wait::until("a request", 10, || {
        ensure!(
            s.inside("shop-0", "ss -Htin state established")?.contains("bytes_received"),
            "there is none"
        );
        Ok(())
    })?;
    pod.signal(s.cluster().host(NODE2), "KILL")?;
    ensure!(request(&s, "--count 10")? == "ConnectionRefusedError", "the server still listens");
    // As a kubelet would, a moment after the connections have ended.
    let mut status = pod.spec.status(&pod.address);
    status["status"]["containerStatuses"][0]["state"] =
        json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
    s.patch("pods/shop-0/status", status)?;

    let line = s.with_logs(tail.await_code("backend-crashed"))?;
    ensure!(strings(&line["title"]).contains("OOMKilled"), "{line:#}");
    wait::until("the open request's line", 6, || {
        ensure!(
            tail.lines().iter().any(|line| line["verdict"] == "reset"),
            "tail printed {:#?}",
            tail.lines()
        );
        Ok(())
    })?;
    let crashed = |sees| {
        fault(sees, "backend-crashed").names(&["shop-0", "OOMKilled", "137"]).fix_names(&["memory limit"])
    };
    let call = s.call("shopper", "shop:7100");
    call.is_explained_as(&crashed("refused").on(NODE2))?;
    call.flag("--since=10m").is_explained_as(&crashed("reset|refused")).map(drop)
}

#[test]
#[ignore = "needs root"]
fn a_stopping_server_cuts_a_request_on_an_old_connection() -> Result<()> {
    let s = web::scenario()?;
    let server = Pod::new("shop-0", NODE2, &format!("{WEB} serve --port 7180 --die-after 2"));
    s.start(server.with("lifecycle", json!({"preStop": {"sleep": {"seconds": 5}}})))?.await_ready()?;
    s.service("shop", json!({}))?;
    s.settle()?;
    let tail = web::tail(&s)?;
    let pooled = format!("{WEB} pooled --host {} --port 7100 --count 2", s.cluster_ip("shop")?);
    let busy = s.start(Pod::new("shopper", NODE1, &pooled))?;
    busy.await_ready()?;
    s.on(FABRIC, &format!("kubectl -n {} delete pod shop-0 --wait=false --grace-period=60", s.namespace))?;
    s.settle()?;
    // This one has had its reply, and loses nothing.
    s.start(Pod::new("idler", NODE1, &pooled))?.await_ready()?;
    busy.signal(s.cluster().host(NODE1), "USR1")?;

    s.with_logs(tail.await_code("connection-not-drained"))?;
    let cut = fault("reset", "connection-not-drained").names(&["shop-0", "before the pod's deletion", "5 s"]);
    let cut = cut.fix_names(&["SIGTERM"]).never(&["patch"]).without("backend-exited-early").on(NODE2);
    s.call("shopper", "shop:7100").flag("--since=10m").is_explained_as(&cut)?;
    ensure!(tail.lines().iter().all(|line| !strings(line).contains("idler")), "{:#?}", tail.lines());
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_sidecar_is_patched_where_the_template_has_it() -> Result<()> {
    let s = web::scenario()?;
    let mut kubelet = s.kubelet();
    s.start(Pod::client("shopper", NODE1))?;
    s.service("shop", json!({}))?;
    let ports = json!([{"containerPort": 7180}]);
    let sidecar =
        json!({"name": "proxy", "image": "lab.invalid/app", "restartPolicy": "Always", "ports": ports});
    let containers = json!([{"name": "main", "image": "lab.invalid/app"}]);
    let spec = json!({"nodeName": NODE2.name, "initContainers": [sidecar], "containers": containers});
    let template = json!({"metadata": {"labels": {"app": "shop"}}, "spec": spec});
    s.create(
        "deployments",
        "shop",
        json!({"selector": {"matchLabels": {"app": "shop"}}, "template": template}),
    )?;
    kubelet.roll_out("shop")?;
    s.patch("deployments/shop", json!({"spec": {"paused": true}}))?;

    let call = s.call("shopper", "shop:7100");
    let late = || fault("refused", "backend-not-listening-yet").fix_names(&["container proxy"]);
    web::apply_fix(&s, &call.gives(late())?.findings()[0])?;
    let patched = &s.get("deployments/shop")?["spec"]["template"]["spec"]["initContainers"][0];
    ensure!(patched["readinessProbe"]["tcpSocket"]["port"] == 7180, "{patched:#}");

    // The pod now has a container that its template lacks, as after an injection.
    s.patch("deployments/shop", json!({"spec": {"template": {"spec": {"initContainers": null}}}}))?;
    outwait_the_list_of_workloads();
    call.is_explained_as(&late().names(&["injects"]).never(&["kubectl"])).map(drop)
}

#[test]
#[ignore = "needs root"]
fn a_terminating_pod_never_had_that_port() -> Result<()> {
    let s = Scenario::healthy()?;
    s.on(FABRIC, &format!("kubectl -n {} delete pod catalog-0 --wait=false --grace-period=60", s.namespace))?;
    let call = s.call("shopper", &format!("{}:7301", s.pod("catalog-0")?.address.v4));
    call.gives(fault("refused", "port-closed").without("backend-exited-early")).map(drop)
}

#[test]
#[ignore = "needs root"]
fn a_client_reuses_a_connection_that_was_closed_for_being_idle() -> Result<()> {
    let s = serving("--idle 1.5", "http")?;
    let tail = web::tail(&s)?;
    ensure!(request(&s, "--pause 0.5")? == "200", "a short pause is too long");
    s.call("shopper", "shop:7100").is_explained_as(&success().without("idle-connection-closed"))?;
    ensure!(request(&s, "--pause 2.2")? != "200", "the connection is still open");
    let line = s.with_logs(tail.await_code("idle-connection-closed"))?;
    ensure!((1.3..2.0).contains(&number_after(&line, "closed it after")?), "{line:#}");
    let idle = fault("reset", "idle-connection-closed").names(&["shop-0", "had got the FIN"]).on(NODE2);
    s.call("shopper", "shop:7100").is_explained_as(&idle).map(drop)
}

#[test]
#[ignore = "needs root"]
fn an_outside_request_crosses_the_fin_of_an_idle_connection() -> Result<()> {
    let s = serving("--idle 1", "http")?;
    web::route_to_pods(&s)?;
    let tail = web::tail(&s)?;
    // This keeps the FIN on its way for as long as the client needs.
    s.add_table(
        OUTSIDE,
        "inet slow",
        "chain in { type filter hook input priority 0; tcp sport 7180 tcp flags & fin == fin drop; }",
    )?;
    let address = s.pod("shop-0")?.address.v4;
    let seen = s.on(OUTSIDE, &format!("{WEB} call --host {address} --port 7180 --pause 1.6"))?;
    ensure!(seen.ends_with("ConnectionResetError"), "the client sees {seen}");
    let line = s.with_logs(tail.await_code("idle-connection-closed"))?;
    ensure!(strings(&line).contains("crossed the FIN") && line["src"] == OUTSIDE.address().v4, "{line:#}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_server_hangs_up_on_a_request() -> Result<()> {
    let s = serving("--habit hang-up", "http")?;
    let tail = web::tail(&s)?;
    ensure!(request(&s, "")? == "hung-up", "the server answers");
    s.with_logs(tail.await_code("closed-without-reply"))?;
    let hang_up =
        fault("reset", "closed-without-reply").names(&["shopper", "7180", "no appProtocol"]).on(NODE2);
    let call = s.call("shopper", "shop:7100");
    call.is_explained_as(&hang_up.clone().never(&["replica"]))?;

    // A twin that answers clears the protocol.
    s.start(Pod::new("shop-1", NODE2, &format!("{WEB} serve --port 7180")))?.await_ready()?;
    s.start(Pod::client("buyer", NODE1))?;
    s.settle()?;
    ensure!(s.inside("buyer", &client(&s, "--count 24")?)?.contains("hung-up"), "no request met shop-0");
    let line = s.with_logs(wait::until("the second client's line", 10, || {
        let lines = tail.lines();
        let line =
            lines.iter().find(|line| strings(&line["src"]).contains("buyer")).context("there is none")?;
        Ok(line.clone())
    }))?;
    ensure!(strings(&line["evidence"]).contains("this replica is at fault"), "{line:#}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_hang_up_that_its_node_dates_before_the_handshake_is_no_success() -> Result<()> {
    let s = serving("--habit hang-up", "http")?;
    s.set_back_packet_times(NODE2)?;
    let tail = web::tail(&s)?;
    s.with_logs(tail.await_coverage("watching 2"))?;
    ensure!(request(&s, "")? == "hung-up", "the server answers");
    s.with_logs(tail.await_code("closed-without-reply"))?;
    s.call("shopper", "shop:7100").is_explained_as(&fault("reset", "closed-without-reply")).map(drop)
}

#[test]
#[ignore = "needs root"]
fn plain_text_meets_a_tls_port() -> Result<()> {
    let s = Scenario::healthy()?;
    let folder = s.folder();
    let key =
        format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {folder}/key -out {folder}/cert");
    s.on(NODE2, &format!("mkdir -p {folder}; openssl req -x509 -subj /CN=shop {key}"))?;
    let pod = s.start(Pod::new(
        "shop-0",
        NODE2,
        &format!("openssl s_server -quiet -www -accept 7180 -key {folder}/key -cert {folder}/cert"),
    ))?;
    wait::until("the server", 10, || s.inside("shop-0", "ss -Hltn sport 7180 | grep -q ."))?;
    let (tail, address) = (web::tail(&s)?, format!("{}:7180", pod.address.v4));
    s.inside("shopper", &format!("curl -s http://{address}/ || [ $? -gt 7 ]"))?;
    s.with_logs(tail.await_code("closed-without-reply"))?;
    s.call("shopper", &address)
        .is_explained_as(&fault("reset", "closed-without-reply").fix_names(&["use TLS"]))
        .map(drop)
}

#[test]
#[ignore = "needs root"]
fn tcp_checks_short_replies_and_one_way_protocols_are_no_hang_ups() -> Result<()> {
    let s = serving("--habit mute", "events")?;
    s.start(Pod::new("terse-0", NODE2, &format!("{WEB} serve --port 7180")))?.await_ready()?;
    let all = Tail::start(s.cluster().host(NODE1), &format!("-n {} --all", s.namespace))?;
    ensure!(request(&s, "--habit mute --count 5")? == "sent", "the one-way client fails");
    s.inside("shopper", &format!("bash -c ': </dev/tcp/{}/7100'", s.cluster_ip("shop")?))?;
    let terse = s.pod("terse-0")?.address.v4;
    ensure!(s.inside("shopper", &format!("{WEB} call --host {terse} --port 7180"))? == "200", "no reply");
    // One failure shows that all before it has been judged.
    s.call("shopper", &format!("{terse}:7301")).attempts(1)?;
    s.with_logs(all.await_code("port-closed"))?;
    ensure!(all.lines().iter().all(|line| line["code"] != "closed-without-reply"), "{:#?}", all.lines());
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn each_backend_has_its_share_of_failures() -> Result<()> {
    let s = Scenario::healthy()?;
    s.start(Pod::server("catalog-1", NODE1, 7180).flags("--bind 127.0.0.1"))?;
    let bad = fault("intermittent", "listener-loopback-only").names(&["catalog-1"]);
    let report = s.call("shopper", "catalog:7100").through(NODE1).gives(bad)?;
    let shares = [0, 1].map(|rank| &report.json["backends"][rank]);
    let shares = shares.map(|share| (share["pod"]["name"].as_str(), share["failure_share"].as_f64()));
    ensure!(shares == [(Some("catalog-1"), Some(1.0)), (Some("catalog-0"), Some(0.0))], "{:#}", report.json);
    let text = s.on(NODE1, "tracer explain --from /run/lab/snapshot.json || true")?;
    ensure!(text.contains("catalog-1  100% (") && text.contains("catalog-0    0% (0 of"), "{text}");
    Ok(())
}
