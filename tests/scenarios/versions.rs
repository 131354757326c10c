//! A rollout that is half done, so that agents speak different protocols.

use serde_json::Value;
use tracer_tests::cluster::api::{elements, text};
use tracer_tests::wait::until;

use crate::guards::sign_a_certificate;
use crate::prelude::*;

const PORT: u16 = 9479;

fn run(s: &Scenario, command: &str) -> Result<Report> {
    let output = s.cluster().host(NODE1).output(format!("tracer {command} -o json").split(' '))?;
    let json = serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
    Ok(Report { json, status: output.status.code() })
}

#[test]
#[ignore = "needs root"]
fn a_peer_of_another_protocol_is_one_blind_spot_in_every_command() -> Result<()> {
    let s = Scenario::healthy()?;
    let far = s.cluster().host(NODE2);
    sign_a_certificate(&s, NODE2)?;
    far.write("/run/lab/other_release.py", include_str!("../clients/other_release.py"))?;
    let start = format!("timeout 200 python3 /run/lab/other_release.py {PORT} >/dev/null 2>&1 &");
    s.change(NODE2, &format!("{start} echo $! >/run/lab/other.pid"), "kill $(cat /run/lab/other.pid)")?;
    until("the other release's port", 10, || far.run(&format!("ss -Htln sport = :{PORT} | grep .")))?;
    let to = format!("{}:{PORT}", NODE2.address().v4);
    s.insert_rule(NODE2, "iptables -t nat", &format!("PREROUTING -p tcp --dport 9477 -j DNAT --to {to}"))?;
    // A connection that it has kept would get round that rule.
    s.use_agent(NODE1, &tracer_binary()?, "")?;
    let ours = s.on(NODE1, "tracer --version")?;

    for (first_frame, theirs) in [
        (json!({"Err": "a message is not understood"}), "tracer 0.2.0 or earlier (protocol 0)"),
        (json!({"hello": {"protocol": 99, "release": "9.9.9"}}), "tracer 9.9.9 (protocol 99)"),
    ] {
        far.write("/run/lab/first-frame", &first_frame.to_string())?;
        let says_all =
            |line: &str| ["node2", theirs, &ours, "finish the rollout"].iter().all(|it| line.contains(it));
        let is_the_one = |spots: &Value| {
            let of_node2 = elements(spots).iter().map(text).filter(|spot| spot.contains("node2"));
            matches!(of_node2.collect::<Vec<_>>()[..], [only] if says_all(only))
        };

        let closed = format!("shopper {}:7306", s.pod("catalog-0")?.address.v4);
        for question in [closed.as_str(), "svc/catalog --since 1s --until 0s"] {
            let report = run(&s, &format!("explain -n {} {question}", s.namespace))?;
            ensure!(report.status != Some(0) && is_the_one(&report.json["blind_spots"]), "{:#}", report.json);
        }
        let check = run(&s, "check")?;
        ensure!(check.status == Some(3) && is_the_one(&check.json["blind_spots"]), "{:#}", check.json);
        let doctor = run(&s, "doctor")?.json;
        let problems = elements(&doctor["problems"]).iter().map(|it| json!(it.to_string()));
        ensure!(is_the_one(&problems.collect()), "{doctor:#}");
        let tail = s.on(NODE1, "tracer tail --no-follow 2>&1 >/dev/null")?;
        ensure!(tail.contains("watching 1 of 2") && is_the_one(&tail.lines().collect()), "{tail}");
    }
    Ok(())
}
