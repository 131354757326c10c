//! An API server and many bare nodes, each with only a Node and an agent.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::agents::{MANIFEST, await_agent};
use super::api::{self, Api, text};
use super::{control_plane, network};
use crate::addresses::{FABRIC, Machine};
use crate::host::{Daemon, Host, KUBECONFIG};
use crate::process::Process;

/// A Service whose selector matches no pod, once [`Crowd::break_service`] has made it.
pub const BROKEN_SERVICE: &str = "10.43.9.9";
/// An agent closes the connections that it kept for another question within this time.
pub const IDLE_CONNECTIONS: Duration = Duration::from_secs(7);

pub struct Crowd {
    pub api: Api,
    pub fabric: Host,
    pub members: Vec<Member>,
    server: Daemon,
    token: String,
}

pub struct Member {
    pub host: Host,
    agent: Option<Daemon>,
}

impl Crowd {
    pub fn start() -> Result<Self> {
        let fabric = Host::start(FABRIC.name)?;
        network::make_switch(&fabric)?;
        fabric.run("sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.send_redirects=0 net.ipv4.conf.lan.send_redirects=0")?;
        let (api, server) = control_plane::start_without_controllers(&fabric)?;
        fabric.run(&format!("kubectl apply --validate=false -f {MANIFEST}"))?;
        let reply = api.create(&api::path("tracer", "serviceaccounts/tracer/token"), &json!({"spec": {}}))?;
        let token = text(&reply["status"]["token"]).to_owned();
        Ok(Self { api, fabric, members: Vec::new(), server, token })
    }

    /// Adds the nodes `member-00` and on, with no agent yet.
    pub fn grow(&mut self, count: usize) -> Result<()> {
        for place in self.members.len()..self.members.len() + count {
            let machine = Machine::member(place).context("the lab's LAN is full")?;
            let (host, address, router) =
                (Host::start(machine.name)?, machine.address().v4, FABRIC.address().v4);
            network::plug(&self.fabric, &host, machine)?;
            // All goes by the router, since the table of neighbours is the whole kernel's.
            host.run(&format!(
                "sysctl -qw net.ipv6.conf.eth0.disable_ipv6=1
                 ip addr flush dev eth0
                 ip addr add {address} peer {router} dev eth0
                 ip route add default via {router}"
            ))?;
            control_plane::share_access(&self.fabric, &host)?;
            let status = json!({
                "addresses": [{"type": "InternalIP", "address": address}],
                "conditions": [{"type": "Ready", "status": "True"}],
            });
            let spec = json!({"podCIDR": machine.pod_range().v4});
            self.api.create(
                "/api/v1/nodes",
                &json!({"metadata": {"name": machine.name}, "spec": spec, "status": status}),
            )?;
            self.members.push(Member { host, agent: None });
        }
        Ok(())
    }

    /// Does not wait for it. `variables` are like `A=1 B=2`.
    pub fn start_agent(&mut self, place: usize, binary: &Path, variables: &str) -> Result<()> {
        let member = &mut self.members[place];
        member.host.write("/run/lab/agent.conf", &control_plane::kubeconfig(&self.token))?;
        // A link, as a copy on each of many hosts would fill the memory.
        member.host.run_program(&[
            "ln",
            "-sf",
            &fs::canonicalize(binary)?.to_string_lossy(),
            "/run/lab/bin/tracer",
        ])?;
        let command = format!(
            "env KUBECONFIG=/run/lab/agent.conf TRACER_HISTORY_DIR=/run/lab/history {variables} tracer agent"
        );
        member.agent = Some(member.host.spawn("agent", &command)?);
        Ok(())
    }

    pub fn kill_api_server(&self) -> Result<()> {
        self.fabric.run(&format!("kill -KILL {}", self.server.pid))?;
        self.fabric.stop(&self.server)
    }

    pub fn restart_api_server(&mut self) -> Result<()> {
        self.server = control_plane::start_server(&self.fabric)?;
        Ok(())
    }

    /// Makes [`BROKEN_SERVICE`], and on each node the rule that kube-proxy would write for it.
    pub fn break_service(&self) -> Result<()> {
        let containers = json!([{"name": "web", "image": "web"}]);
        let pod = json!({"metadata": {"name": "web-0", "labels": {"app": "web"}}, "spec": {"containers": containers}});
        self.api.create(&api::path("default", "pods"), &pod)?;
        let spec = json!({"clusterIP": BROKEN_SERVICE, "selector": {"app": "wbe"}, "ports": [{"port": 80}]});
        self.api
            .create(&api::path("default", "services"), &json!({"metadata": {"name": "web"}, "spec": spec}))?;
        self.on_all(&format!(
            "iptables-nft -N KUBE-SERVICES
             iptables-nft -A OUTPUT -j KUBE-SERVICES
             iptables-nft -A KUBE-SERVICES -d {BROKEN_SERVICE} -p tcp --dport 80 \
                 -m comment --comment 'default/web has no endpoints' -j REJECT --reject-with tcp-reset"
        ))
    }

    /// Runs a script on every node at once.
    pub fn on_all(&self, script: &str) -> Result<()> {
        std::thread::scope(|scope| {
            let runs: Vec<_> =
                self.members.iter().map(|member| scope.spawn(|| member.host.run(script))).collect();
            runs.into_iter().try_for_each(|run| run.join().ok().context("a thread panicked")?.map(drop))
        })
    }

    /// How often the API server has been asked for one namespace's pods, by its own count.
    pub fn pod_lists(&self) -> Result<u64> {
        let metrics = self.api.get("/metrics")?;
        let parts = ["apiserver_request_total{", "resource=\"pods\"", "scope=\"namespace\"", "verb=\"LIST\""];
        let lines = text(&metrics).lines().filter(|line| parts.iter().all(|part| line.contains(part)));
        lines.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<u64>()?)).sum()
    }
}

impl Member {
    pub fn agent(&self) -> Result<&Daemon> {
        self.agent.as_ref().context("its agent was not started")
    }

    pub fn await_agent(&self) -> Result<()> {
        await_agent(&self.host, self.agent()?)
    }

    /// Starts kube-proxy in nftables mode, and does not wait for it.
    pub fn start_proxy(&self) -> Result<Daemon> {
        let flags = "--proxy-mode=nftables --conntrack-max-per-core=0 --oom-score-adj=0";
        self.host.spawn("kube-proxy", &format!("kube-proxy --kubeconfig={KUBECONFIG} {flags}"))
    }

    /// `signal` is like `STOP`.
    pub fn signal(&self, daemon: &Daemon, signal: &str) -> Result<()> {
        self.host.run(&format!("kill -{signal} {}", daemon.pid)).map(drop)
    }

    /// The connections that its agent holds to others.
    pub fn streams(&self) -> Result<usize> {
        Ok(self.host.run("ss -Htn state established dport = :9477")?.lines().count())
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(self.host.path(&format!("/proc/{}/fd", self.agent()?.pid)))?.count())
    }

    pub fn process(&self) -> Result<Process> {
        Process::of(&self.host, self.agent()?)
    }
}
