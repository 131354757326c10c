//! A connection that a real client makes and that tracer is asked about.

use std::thread;

use anyhow::{Context, Result, anyhow, ensure};

use super::expect::{Expect, success};
use super::{Report, Scenario, Tail, report, test_name};
use crate::addresses::{Machine, NODE1, NODE2, NODES, OUTSIDE};
use crate::settings::{patience, variable_seconds};
use crate::wait;

const CLIENT_TIMEOUT_MS: u32 = 1400;
/// Longer than the three retransmissions that make a stall.
const TALK_TIMEOUT_MS: u32 = 2200;
/// The chance that this many calls all miss one backend of three is below one in ten thousand.
const CALLS_TO_MEET_EVERY_BACKEND: u16 = 24;

#[derive(Clone)]
pub struct Call<'a> {
    scenario: &'a Scenario,
    from: String,
    to: String,
    /// SRC and DST as `tracer explain` is given them.
    src: String,
    dst: String,
    flags: Vec<&'static str>,
    agent: Option<Machine>,
    /// The pause in milliseconds, and the bytes that follow it.
    talk: Option<(u32, usize)>,
}

impl Scenario {
    /// A call from a pod of this scenario, `node1`, `node2` or `outside`, to `HOST:PORT[/udp]`.
    pub fn call(&self, from: &str, to: &str) -> Call<'_> {
        let src = match machine_named(from) {
            Some(OUTSIDE) => OUTSIDE.address().v4,
            Some(node) => format!("node/{}", node.name),
            None => format!("{}/{from}", self.namespace),
        };
        let (from, to, dst) = (from.to_owned(), to.to_owned(), to.to_owned());
        Call { scenario: self, from, to, src, dst, flags: Vec::new(), agent: None, talk: None }
    }

    /// Adds the agents' logs to a failure. With `LAB_HOLD`, first keeps the lab as it is for that many seconds.
    pub fn with_logs<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| {
            let error = anyhow!("{error:#}\n{}", self.cluster().agent_logs());
            if let Some(time) = variable_seconds("LAB_HOLD") {
                eprintln!(
                    "{error}\nHolding namespace {} for {time:?}; use `lab on` and `lab in`.",
                    self.namespace
                );
                thread::sleep(time);
            }
            error
        })
    }
}

fn machine_named(name: &str) -> Option<Machine> {
    [NODE1, NODE2, OUTSIDE].into_iter().find(|machine| machine.name == name)
}

impl Call<'_> {
    /// Names the same client to tracer in another way.
    pub fn src(&self, src: &str) -> Self {
        Self { src: src.to_owned(), ..self.clone() }
    }

    /// Names the same destination to tracer in another way.
    pub fn dst(&self, dst: &str) -> Self {
        Self { dst: dst.to_owned(), ..self.clone() }
    }

    pub fn flag(&self, flag: &'static str) -> Self {
        Self { flags: [&self.flags[..], &[flag]].concat(), ..self.clone() }
    }

    /// The client goes on after its first message: it pauses, then has `size` bytes echoed.
    pub fn talking(&self, pause_ms: u32, size: usize) -> Self {
        Self { talk: Some((pause_ms, size)), ..self.clone() }
    }

    /// Asks this node's agent. Otherwise the agents take turns.
    pub fn through(&self, node: Machine) -> Self {
        Self { agent: Some(node), ..self.clone() }
    }

    /// The real client, `explain` and `tail` all agree with `expect`.
    pub fn gives(&self, expect: Expect) -> Result<Report> {
        let scenario = self.scenario;
        scenario.settle()?;
        let watched = expect.cause.filter(|_| expect.in_tail);
        let tail = watched.map(|_| Tail::start(scenario.cluster().host(self.agent()), "")).transpose();
        let tail = scenario.with_logs(tail)?;
        scenario.with_logs(self.client_sees(&expect))?;
        let await_line = || match tail.as_ref().zip(watched) {
            Some((tail, code)) => {
                // A warning is what `tail` has for a failure whose cause it did not find.
                let all = || scenario.on(NODE1, "tracer tail --all --since 20s --no-follow -o json");
                let line = tail.await_code(code).with_context(|| format!("on record: {:?}", all()));
                scenario.with_logs(line).map(drop)
            }
            None => Ok(()),
        };
        // News of a stall may have to travel to the client's node first.
        if self.talk.is_some() {
            await_line()?;
        }
        let report = self.is_explained_as(&expect)?;
        await_line()?;
        Ok(report)
    }

    /// The client gets through, and `explain` says `ok` the first time it is asked.
    pub fn works(&self) -> Result<()> {
        self.gives(success()).map(drop)
    }

    /// Asks tracer alone: the client makes no call.
    pub fn is_explained_as(&self, expect: &Expect) -> Result<Report> {
        let agent = self.agent();
        let report = self.scenario.with_logs(self.explain())?;
        let checked = expect.check(&report).map_err(|error| {
            let text = report::as_text(self.scenario.cluster().host(agent));
            anyhow!("explain {} {} on {}: {error}\n\n{text}\n{}", self.src, self.dst, agent.name, report.json)
        });
        self.scenario.with_logs(checked).map(|()| report)
    }

    pub fn explain(&self) -> Result<Report> {
        let host = self.scenario.cluster().host(self.agent());
        self.scenario.questions_asked.update(|asked| asked + 1);
        report::explain(host, &[&[self.src.as_str(), &self.dst], &self.flags[..]].concat(), &test_name())
    }

    /// Waits until the real client sees what `expect` says.
    pub fn client_sees(&self, expect: &Expect) -> Result<()> {
        wait::until(&format!("{} to see {} from {}", self.from, expect.sees, self.to), 10, || {
            let seen = if expect.sees == "intermittent" {
                let seen = self.attempts(CALLS_TO_MEET_EVERY_BACKEND)?;
                let good = seen.iter().filter(|seen| *seen == "ok").count();
                if (1..seen.len()).contains(&good) { "intermittent".to_owned() } else { seen.join(" ") }
            } else {
                self.attempts(1)?.pop().context("the client printed nothing")?
            };
            ensure!(expect.allows(&seen), "it sees {seen}");
            Ok(())
        })
    }

    /// What the real client sees in each of `count` calls.
    pub fn attempts(&self, count: u16) -> Result<Vec<String>> {
        let timeout = CLIENT_TIMEOUT_MS * patience();
        let command = match self.talk {
            None => format!("lab-app call '{}' --count {count} --timeout-ms {timeout}", self.to),
            Some((pause, size)) => {
                let timeout = TALK_TIMEOUT_MS * patience();
                format!("lab-app talk '{}' --pause-ms {pause} --size {size} --timeout-ms {timeout}", self.to)
            }
        };
        let printed = match machine_named(&self.from) {
            Some(machine) => self.scenario.on(machine, &command)?,
            None => {
                let user = self.scenario.pod(&self.from)?.become_user();
                self.scenario.inside(&self.from, &format!("{user} {command}"))?
            }
        };
        Ok(printed.lines().map(str::to_owned).collect())
    }

    /// The turn starts from the test's name, so a scenario meets the same agents when it runs alone.
    fn agent(&self) -> Machine {
        let turn = test_name().len() + self.scenario.questions_asked.get();
        self.agent.unwrap_or(NODES[turn % NODES.len()])
    }
}
