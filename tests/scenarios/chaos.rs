//! Random faults that each last a moment, under steady calls. Each failure must get the cause of its own moment.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::beyond_nodes::block_in_the_network;
use crate::prelude::*;

const SECONDS: u64 = 40;
const CALLS_A_SECOND: u64 = 15;
/// How long a Service's rules may outlive its fix: kube-proxy syncs once a second.
const PROXY_LAG: f64 = 2.5;
/// As it begins, a fault may drop the handshake's ACK of a call that its client takes to have worked.
const CAUGHT_OPEN: usize = 1;
const LEAST_RIGHT_PERCENT: u64 = 95;

#[derive(Clone, Copy, Debug)]
enum Kind {
    DropOnServersNode,
    RejectOnServersNode,
    DropOnClientsNode,
    RejectInServersPod,
    LossBetweenNodes,
    BlackHole,
    WrongSelector,
    WrongTargetPort,
    NotReady,
}

const KINDS: [Kind; 9] = {
    use Kind::*;
    [
        DropOnServersNode,
        RejectOnServersNode,
        DropOnClientsNode,
        RejectInServersPod,
        LossBetweenNodes,
        BlackHole,
        WrongSelector,
        WrongTargetPort,
        NotReady,
    ]
};

/// One fault, with the times between which it can have acted, and how a line names it.
#[derive(Debug)]
struct Fault {
    from: f64,
    to: f64,
    code: &'static str,
    /// Tells it from other faults of that code, where a line can.
    mark: String,
}

impl Fault {
    fn is_named_by(&self, line: &Value) -> bool {
        let says = |code: &str, mark: &str| {
            line["code"] == code && format!("{} {}", line["title"], line["evidence"]).contains(mark)
        };
        // Of a route that is gone by the time it is read, only the kernel's reason is left.
        says(self.code, &self.mark)
            || (self.code == "route-detour" && says("packet-dropped", "no usable route"))
    }

    fn overlaps(&self, began: f64, ended: f64) -> bool {
        began <= self.to && self.from <= ended
    }
}

struct FailedCall {
    port: u16,
    began: f64,
    ended: f64,
}

impl FailedCall {
    fn parse(line: &str) -> Option<Self> {
        let (port, began, ended) = serde_json::from_str(line).ok()?;
        Some(Self { port, began, ended })
    }
}

/// When the call that a line gives as its example began. Its `time` may be that of a retry.
fn beginning(line: &Value, failed: &[FailedCall]) -> Result<f64> {
    let time: jiff::Timestamp = line["time"].as_str().unwrap_or_default().parse()?;
    let client: SocketAddr = line["flow"]["client"].as_str().unwrap_or_default().parse()?;
    let time = time.as_duration().as_secs_f64();
    let call = failed.iter().find(|it| it.port == client.port() && (it.began..=it.ended).contains(&time));
    Ok(call.map_or(time, |call| call.began))
}

/// xorshift, so that a seed gives the same faults everywhere.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0 % bound
    }
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// Makes a fault, and ends it after that time.
fn inflict(s: &Scenario, kind: Kind, number: usize, length: Duration) -> Result<Fault> {
    let (server, from, mark) = (s.pod("catalog-0")?, now(), format!("fault-{number}-x"));
    let rule = |chain, action| format!("{chain} -p tcp --dport 7180 -m comment --comment {mark} -j {action}");
    let ports = |target| json!({"ports": [{"name": "api", "port": 7100, "targetPort": target}]});
    let set_health =
        |health| s.patch("pods/catalog-0/status", server.spec.clone().health(health).status(&server.address));
    let (code, mark) = match kind {
        Kind::DropOnServersNode
        | Kind::RejectOnServersNode
        | Kind::DropOnClientsNode
        | Kind::RejectInServersPod => {
            let (node, tool, rule) = match kind {
                Kind::DropOnServersNode => (NODE2, "iptables".to_owned(), rule("FORWARD", "DROP")),
                Kind::RejectOnServersNode => (NODE2, "iptables".to_owned(), rule("FORWARD", "REJECT")),
                Kind::DropOnClientsNode => (NODE1, "iptables".to_owned(), rule("FORWARD", "DROP")),
                _ => (
                    NODE2,
                    format!("{} iptables", server.enter()),
                    rule("INPUT", "REJECT --reject-with tcp-reset"),
                ),
            };
            s.insert_rule(node, &tool, &rule)?;
            ("firewall-rule", mark)
        }
        Kind::LossBetweenNodes => {
            block_in_the_network(s, "tcp dport 7180")?;
            ("lost-between-nodes", String::new())
        }
        Kind::BlackHole => {
            let route = format!("blackhole {}", server.address.v4);
            s.change(NODE1, &format!("ip route add {route}"), &format!("ip route delete {route}"))?;
            ("route-detour", "blackhole".to_owned())
        }
        Kind::WrongSelector => {
            s.patch_service("catalog", json!({"selector": {"app": mark}}))?;
            ("service-selector-mismatch", mark)
        }
        Kind::WrongTargetPort => {
            s.patch_service("catalog", ports(7200 + number))?;
            ("service-target-port-closed", format!("port {}", 7200 + number))
        }
        Kind::NotReady => {
            set_health(Health::Unready)?;
            ("service-pods-not-ready", String::new())
        }
    };
    sleep(length);
    let lag = match kind {
        Kind::WrongSelector => {
            s.patch_service("catalog", json!({"selector": {"app": "catalog"}})).map(|()| PROXY_LAG)
        }
        Kind::WrongTargetPort => s.patch_service("catalog", ports(7180)).map(|()| PROXY_LAG),
        Kind::NotReady => set_health(Health::Ready).map(|()| PROXY_LAG),
        _ => s.mend_last().map(|()| 0.0),
    }?;
    Ok(Fault { from, to: now() + lag, code, mark })
}

#[test]
#[ignore = "needs root"]
fn each_failure_gets_the_cause_of_its_moment() -> Result<()> {
    let seed = variable_text("CHAOS_SEED").map_or(Ok(20_261_229), |seed| seed.parse())?;
    let s = Scenario::healthy()?;
    s.cluster().host(NODE1).write("/run/lab/steady.py", include_str!("../clients/steady.py"))?;
    let tail = Tail::start(s.cluster().host(NODE1), &format!("-n {}", s.namespace))?;
    let command =
        format!("python3 /run/lab/steady.py {} 7100 {SECONDS} {CALLS_A_SECOND}", s.cluster_ip("catalog")?);
    let (client, start) = (s.run_in_background("shopper", &command)?, Instant::now());

    let (mut dice, mut faults, mut deck) = (Dice(seed), Vec::new(), Vec::new());
    while start.elapsed() < Duration::from_secs(SECONDS - 3) {
        if deck.is_empty() {
            deck = KINDS.to_vec();
        }
        let kind = deck.swap_remove(dice.below(deck.len() as u64) as usize);
        faults.push(inflict(&s, kind, faults.len(), Duration::from_millis(1000 + dice.below(2000)))?);
        // Two times in three, the next fault follows at once.
        sleep(Duration::from_millis(if dice.below(3) == 0 { 1000 + dice.below(1000) } else { 0 }));
    }
    client.await_output("done", 15)?;
    let failed: Vec<FailedCall> = client.output().lines().filter_map(FailedCall::parse).collect();
    ensure!(failed.len() as u64 > SECONDS * CALLS_A_SECOND / 3, "only {} calls failed", failed.len());
    // A repeat waits up to a second for its turn, and two for its line.
    sleep(Duration::from_secs(5));
    let lines = tail.lines();
    judge(&faults, &failed, &lines).with_context(|| {
        let brief = |line: &Value| {
            format!("{} ×{} {} {}", line["time"], line["count"], line["title"], line["evidence"])
        };
        format!("with seed {seed}: {faults:?}\n{}", Vec::from_iter(lines.iter().map(brief)).join("\n"))
    })
}

fn judge(faults: &[Fault], failed: &[FailedCall], lines: &[Value]) -> Result<()> {
    let count = |line: &Value| line["count"].as_u64().unwrap_or(0);
    let (unknown, named): (Vec<_>, Vec<_>) = lines.iter().partition(|line| line["code"] == "cause-unknown");
    for line in &named {
        let began = beginning(line, failed)?;
        // The SYN is sent again after a second, and may meet another fault.
        let is_right =
            faults.iter().any(|fault| fault.is_named_by(line) && fault.overlaps(began, began + 1.1));
        ensure!(is_right, "no fault of its time is named by {line:#} at {began}");
    }
    for fault in faults {
        let alike: Vec<_> =
            faults.iter().filter(|it| (it.code, &it.mark) == (fault.code, &fault.mark)).collect();
        let most =
            failed.iter().filter(|call| alike.iter().any(|it| it.overlaps(call.began, call.ended))).count();
        let blamed: u64 = named.iter().filter(|line| fault.is_named_by(line)).map(|line| count(line)).sum();
        ensure!(
            blamed <= (most + alike.len() * CAUGHT_OPEN) as u64,
            "{blamed} failures are blamed on {fault:?}, which can have caused {most}"
        );
    }
    let [right, unknown] = [&named, &unknown].map(|lines| lines.iter().map(|line| count(line)).sum::<u64>());
    let (failed, summary) = (failed.len() as u64, format!("{right} got their cause and {unknown} none"));
    println!("of {failed} failures in {} faults, {summary}", faults.len());
    ensure!(
        right + unknown <= failed + (faults.len() * CAUGHT_OPEN) as u64,
        "only {failed} calls failed, and {summary}"
    );
    ensure!(right * 100 >= failed * LEAST_RIGHT_PERCENT, "of {failed} failures {summary}");
    Ok(())
}
