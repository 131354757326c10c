//! Plays the kubelet for the pods that the real controllers make: start, readiness, preStop, SIGTERM and exit.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Scenario;
use crate::addresses::NODES;
use crate::cluster::api::{self, elements, text};
use crate::cluster::pod::{Health, Pod};
use crate::settings::patience;

const TICK: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(40);

/// It acts only while one of its `run` methods does.
pub struct Kubelet<'a> {
    scenario: &'a Scenario,
    stopping: HashMap<String, Stopping>,
}

struct Stopping {
    since: Instant,
    has_sigterm: bool,
}

impl Scenario {
    pub fn kubelet(&self) -> Kubelet<'_> {
        Kubelet { scenario: self, stopping: HashMap::new() }
    }
}

impl Kubelet<'_> {
    fn run_until(&mut self, what: &str, mut is_done: impl FnMut() -> Result<()>) -> Result<()> {
        let start = Instant::now();
        loop {
            self.sync()?;
            let result = is_done();
            if result.is_ok() || start.elapsed() > LONGEST_WAIT * patience() {
                return result.with_context(|| format!("waiting for {what}"));
            }
            thread::sleep(TICK);
        }
    }

    pub fn run_for(&mut self, time: Duration) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < time {
            self.sync()?;
            thread::sleep(TICK);
        }
        Ok(())
    }

    /// Runs until the Deployment has only ready pods of its newest template, and gives their names.
    pub fn roll_out(&mut self, deployment: &str) -> Result<Vec<String>> {
        let scenario = self.scenario;
        let mut names = Vec::new();
        self.run_until(&format!("the rollout of {deployment}"), || {
            let object = scenario.get(&format!("deployments/{deployment}"))?;
            let (status, wanted) = (&object["status"], object["spec"]["replicas"].as_u64().unwrap_or(0));
            let counts =
                ["replicas", "updatedReplicas", "readyReplicas"].map(|it| status[it].as_u64().unwrap_or(0));
            let is_seen = status["observedGeneration"] == object["metadata"]["generation"];
            ensure!(is_seen && counts == [wanted; 3], "its status is {status}");
            let pods = scenario.get(&format!("pods?labelSelector=app%3D{deployment}"))?;
            names = elements(&pods["items"])
                .iter()
                .map(|pod| text(&pod["metadata"]["name"]).to_owned())
                .collect();
            ensure!(names.len() as u64 == wanted, "it has the pods {names:?}");
            Ok(())
        })?;
        Ok(names)
    }

    fn sync(&mut self) -> Result<()> {
        let pods = self.scenario.get("pods?labelSelector=pod-template-hash")?;
        elements(&pods["items"]).iter().try_for_each(|object| {
            let name = text(&object["metadata"]["name"]);
            match (self.scenario.pod(name).is_ok(), object["metadata"]["deletionTimestamp"].is_null()) {
                (false, true) => self.start(object),
                (false, false) => self
                    .scenario
                    .cluster()
                    .api
                    .delete(&api::path(&self.scenario.namespace, &format!("pods/{name}"))),
                (true, true) => self.probe(name, object),
                (true, false) => self.stop(name, object),
            }
        })
    }

    fn start(&self, object: &Value) -> Result<()> {
        let Some(node) = NODES.into_iter().find(|node| object["spec"]["nodeName"] == node.name) else {
            return Ok(());
        };
        let container = &object["spec"]["containers"][0];
        let command: Vec<_> = elements(&container["command"]).iter().map(text).collect();
        let health = if container["readinessProbe"].is_null() { Health::Ready } else { Health::Unready };
        let pod =
            self.scenario.cluster().run_pod(object, Pod::new("", node, &command.join(" ")).health(health))?;
        self.scenario.pods.borrow_mut().push(pod);
        Ok(())
    }

    /// Only TCP probes, and only until they pass.
    fn probe(&self, name: &str, object: &Value) -> Result<()> {
        if object["status"]["containerStatuses"][0]["ready"] == true {
            return Ok(());
        }
        let (pod, port) = (
            self.scenario.pod(name)?,
            &object["spec"]["containers"][0]["readinessProbe"]["tcpSocket"]["port"],
        );
        // The agent knows the kubelet's probes by its process's name.
        let script = format!(
            "ln -sf /bin/bash /run/lab/kubelet; /run/lab/kubelet -c ': </dev/tcp/{}/{port}'",
            pod.address.v4
        );
        if self.scenario.on(pod.spec.node, &script).is_err() {
            return Ok(());
        }
        self.scenario
            .patch(&format!("pods/{name}/status"), pod.spec.health(Health::Ready).status(&pod.address))
    }

    fn stop(&mut self, name: &str, object: &Value) -> Result<()> {
        let (pod, spec) = (self.scenario.pod(name)?, &object["spec"]);
        let seconds = |value: &Value| Duration::from_secs(value.as_u64().unwrap_or(0));
        let sleep = seconds(&spec["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]);
        let stopping = self
            .stopping
            .entry(name.to_owned())
            .or_insert(Stopping { since: Instant::now(), has_sigterm: false });
        let host = self.scenario.cluster().host(pod.spec.node);
        if !pod.is_running(host) || stopping.since.elapsed() > seconds(&spec["terminationGracePeriodSeconds"])
        {
            return self.scenario.remove(name);
        }
        if !stopping.has_sigterm && stopping.since.elapsed() >= sleep {
            stopping.has_sigterm = true;
            pod.signal(host, "TERM")?;
        }
        Ok(())
    }
}
