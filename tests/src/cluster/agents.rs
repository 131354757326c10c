//! The agents, run with the ServiceAccount and the capabilities that deploy/tracer.yaml gives them.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::api::{self, elements, text};
use super::node::Node;
use super::{Cluster, control_plane};
use crate::addresses::Machine;
use crate::host::{Daemon, Host};
use crate::settings::{Hooks, spelling};
use crate::wait;

pub(super) const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/tracer.yaml");
const NAMESPACE: &str = "tracer";
const AGENT_KUBECONFIG: &str = "/run/lab/agent.conf";
const TOKEN_SECONDS: u32 = 86_400;
const LOG_LINES: usize = 12;
const TRUSTED_AFTER: Duration = Duration::from_millis(1200);

impl Cluster {
    pub(super) fn deploy_agents(&self, binary: &Path) -> Result<()> {
        let manifest = std::fs::read_to_string(MANIFEST).context(MANIFEST)?;
        self.apply("", &manifest)?;
        self.nodes.iter().try_for_each(|node| self.install_agent(node, binary))?;
        self.restart_agents(self.settings.hooks)
    }

    /// For a node that joins later.
    pub(super) fn deploy_agent(&self, node: &Node, binary: &Path) -> Result<()> {
        self.install_agent(node, binary)?;
        self.restart_agent(node, self.settings.hooks)?;
        node.await_agent()
    }

    pub fn restart_agents(&self, hooks: Hooks) -> Result<()> {
        self.nodes.iter().try_for_each(|node| self.restart_agent(node, hooks))?;
        self.nodes.iter().try_for_each(Node::await_agent)
    }

    /// `flags` are further words of the shell command.
    pub fn restart_agents_with(&self, flags: &str) -> Result<()> {
        self.nodes
            .iter()
            .try_for_each(|node| self.restart_agent_with(node, "", self.settings.hooks, flags))?;
        self.nodes.iter().try_for_each(Node::await_agent)
    }

    pub fn restart_agent_of(&self, node: Machine) -> Result<()> {
        self.restart_agent(self.node(node), self.settings.hooks)?;
        self.node(node).await_agent()
    }

    fn install_agent(&self, node: &Node, binary: &Path) -> Result<()> {
        let request = format!("serviceaccounts/{}/token", text(&self.agent_spec()?["serviceAccountName"]));
        let lifetime = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
        let reply = self.api.create(&api::path(NAMESPACE, &request), &lifetime)?;
        node.host.install(binary, "tracer")?;
        node.host.write(AGENT_KUBECONFIG, &control_plane::kubeconfig(text(&reply["status"]["token"])))
    }

    /// Restarts one node's agent from another binary, or with further flags.
    pub fn replace_agent(&self, node: &Node, binary: &Path, flags: &str) -> Result<()> {
        node.agent.take().map_or(Ok(()), |old| node.host.stop(&old))?;
        // A command may still run from the file.
        node.host.run("rm /run/lab/bin/tracer")?;
        node.host.install(binary, "tracer")?;
        self.restart_agent_with(node, "", self.settings.hooks, flags)?;
        node.await_agent()
    }

    /// Restarts one node's agent through another command, such as `unshare`.
    pub fn restart_agent_through(&self, node: &Node, launcher: &str) -> Result<()> {
        self.restart_agent_with(node, launcher, self.settings.hooks, "")?;
        node.await_agent()
    }

    fn restart_agent(&self, node: &Node, hooks: Hooks) -> Result<()> {
        self.restart_agent_with(node, "", hooks, "")
    }

    fn restart_agent_with(&self, node: &Node, launcher: &str, hooks: Hooks, flags: &str) -> Result<()> {
        let spec = self.agent_spec()?;
        let added = elements(&spec["containers"][0]["securityContext"]["capabilities"]["add"]);
        let capabilities: String =
            added.iter().map(|name| format!(",+{}", text(name).to_lowercase())).collect();
        if let Some(old) = node.agent.take() {
            node.host.stop(&old)?;
        }
        let command = format!(
            "{launcher} env KUBECONFIG={AGENT_KUBECONFIG} setpriv --bounding-set=-all{capabilities} \
             tracer agent --node {} --hooks {} {flags}",
            node.machine.name,
            spelling(&hooks)
        );
        node.agent.replace(Some(node.host.spawn("agent", &command)?));
        Ok(())
    }

    pub fn agent_logs(&self) -> String {
        let log = |node: &Node| {
            let lines = node.running_agent().ok()?.last_lines(LOG_LINES);
            Some(format!("--- the agent on {}\n{lines}\n", node.machine.name))
        };
        self.nodes.iter().filter_map(log).collect()
    }

    fn agent_spec(&self) -> Result<Value> {
        Ok(self.api.get(&api::path(NAMESPACE, "daemonsets/tracer"))?["spec"]["template"]["spec"].take())
    }
}

impl Node {
    fn await_agent(&self) -> Result<()> {
        await_agent(&self.host, &self.running_agent()?).inspect(|()| self.watched_since.set(Instant::now()))
    }

    /// Only a node that has watched for a second before a packet can say that it never came.
    pub fn await_trusted_silence(&self) {
        thread::sleep(TRUSTED_AFTER.saturating_sub(self.watched_since.get().elapsed()));
    }

    pub fn running_agent(&self) -> Result<Daemon> {
        self.agent.borrow().clone().context("no agent runs")
    }
}

/// Waits for the agent as its readiness probe does.
pub fn await_agent(host: &Host, agent: &Daemon) -> Result<()> {
    wait::until("the agent", 60, || host.run("tracer status").map(drop))
        .with_context(|| format!("the agent on {} printed:\n{}", host.name, agent.last_lines(LOG_LINES)))
}
