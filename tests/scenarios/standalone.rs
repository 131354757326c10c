//! An agent on a plain Linux host, with no Kubernetes.

use tracer_tests::plain_host::PlainHost;

use crate::prelude::*;

fn check(plain: &PlainHost, src: &str, dst: &str, recording: &str, expect: Expect) -> Result<()> {
    let seen = plain.call("laptop", dst)?;
    ensure!(expect.allows(&seen), "the client sees {seen} from {dst}");
    if tracer_binary().is_none() {
        return Ok(());
    }
    let report = explain(&plain.host, &[src, dst], recording).with_context(|| plain.agent_log())?;
    expect.check(&report).with_context(|| format!("{:#}\n{}", report.json, plain.agent_log()))
}

#[test]
#[ignore = "needs root"]
fn namespaces_and_processes_as_sources() -> Result<()> {
    let mut plain = PlainHost::start("gateway")?;
    plain.add_namespace("laptop")?;
    let address = plain.add_namespace("printer")?;
    let process = format!("pid/{}", plain.spawn_app("laptop", "idle")?.pid);
    plain.spawn_app("printer", "serve --port 6310")?;
    if let Some(binary) = tracer_binary() {
        plain.start_agent(&binary)?;
    }

    let (open, closed) = (format!("{address}:6310"), format!("{address}:6311"));
    let port_closed = fault("refused", "port-closed").names(&["6311", "6310", "printer"]);
    check(&plain, "netns/laptop", &closed, "standalone_port_closed", port_closed)?;
    plain.host.run("nft 'table inet office { chain out { type filter hook forward priority 0; tcp dport 6310 drop; }; }'")?;
    let dropped = fault("timeout", "firewall-rule").names(&["office", "tcp dport 6310 drop"]);
    check(&plain, &process, &open, "standalone_rule", dropped)?;
    plain.host.run("nft delete table inet office")?;
    check(&plain, "netns/laptop", &open, "standalone_ok", success())
}
