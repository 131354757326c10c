//! A host with no Kubernetes that routes between named network namespaces.

use std::path::Path;

use anyhow::{Context, Result};

use crate::cluster::agents::await_agent;
use crate::host::{Daemon, Host};

const GATEWAY: &str = "10.88.0.1";

pub struct PlainHost {
    pub host: Host,
    agent: Option<Daemon>,
    last_address: u8,
}

impl PlainHost {
    pub fn start(name: &str) -> Result<Self> {
        let host = Host::start(name)?;
        host.run("echo 1 >/proc/sys/net/ipv4/ip_forward")?;
        Ok(Self { host, agent: None, last_address: 1 })
    }

    /// Makes a namespace with a veth to the host, and returns its address.
    pub fn add_namespace(&mut self, name: &str) -> Result<String> {
        self.last_address += 1;
        let (address, veth) = (format!("10.88.0.{}", self.last_address), format!("to-{name}"));
        self.host.run(&format!(
            "ip netns add {name}
             ip link add {veth} up type veth peer name eth0 netns {name}
             ip addr add {GATEWAY}/32 dev {veth}
             ip route add {address} dev {veth}
             echo 'link set lo up
                   link set eth0 up
                   addr add {address}/32 dev eth0
                   route add {GATEWAY} dev eth0
                   route add default via {GATEWAY}' | ip -netns {name} -batch -"
        ))?;
        Ok(address)
    }

    /// Starts `lab-app ARGUMENTS` in a namespace.
    pub fn spawn_app(&self, namespace: &str, arguments: &str) -> Result<Daemon> {
        self.host.spawn_app(namespace, &format!("nsenter --net=/run/netns/{namespace} lab-app {arguments}"))
    }

    /// What a real client in `namespace` sees.
    pub fn call(&self, namespace: &str, target: &str) -> Result<String> {
        self.host.run(&format!("nsenter --net=/run/netns/{namespace} lab-app call {target}"))
    }

    pub fn start_agent(&mut self, binary: &Path) -> Result<()> {
        self.start_agent_with(binary, "")
    }

    pub fn agent(&self) -> Result<&Daemon> {
        self.agent.as_ref().context("no agent runs")
    }

    pub fn stop_agent(&mut self) -> Result<()> {
        self.agent.take().map_or(Ok(()), |agent| self.host.stop(&agent))
    }

    pub fn start_agent_with(&mut self, binary: &Path, flags: &str) -> Result<()> {
        self.host.install(binary, "tracer")?;
        let agent = self.agent.insert(
            self.host.spawn("agent", &format!("env -u KUBECONFIG tracer agent --standalone {flags}"))?,
        );
        await_agent(&self.host, agent)
    }

    /// Ends the agent with SIGKILL.
    pub fn kill_agent(&mut self) -> Result<()> {
        self.host.run(&format!("kill -KILL {}", self.agent_pid()?))?;
        self.stop_agent()
    }

    pub fn agent_pid(&self) -> Result<u32> {
        Ok(self.agent()?.pid)
    }

    pub fn agent_log(&self) -> String {
        self.agent.as_ref().map(Daemon::output).unwrap_or_default()
    }
}
