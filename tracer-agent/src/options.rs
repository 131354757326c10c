//! The agent's flags and variables.

use clap::builder::BoolishValueParser;
use clap::{ArgAction, ValueEnum};

use crate::mute::Mute;
use crate::prelude::*;
use crate::{exporters, peers};

#[derive(clap::Args)]
pub struct Options {
    /// This node's name in Kubernetes [default: the host name]
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node: Option<String>,
    /// The TCP port on which agents call each other
    #[arg(long, env = "TRACER_PEER_PORT", default_value_t = 9477, value_name = "PORT")]
    pub peer_port: u16,
    /// How many other agents this one hears directly in a `tail`; they relay the rest
    #[arg(long, env = "TRACER_FAN_OUT", default_value_t = 32, value_parser = clap::value_parser!(u8).range(2..=128), value_name = "N")]
    pub fan_out: u8,
    /// Where packets are seen
    #[arg(long, env = "TRACER_HOOKS", value_enum, default_value = "tc", ignore_case = true)]
    hooks: HooksFlag,
    /// Work as on an older kernel, which lacks these
    #[arg(
        long,
        env = "TRACER_WITHOUT",
        value_enum,
        value_delimiter = ',',
        ignore_case = true,
        value_name = "FEATURES"
    )]
    without: Vec<Feature>,
    /// Whether `explain` may send probes from this node
    #[arg(long, env = "TRACER_PROBES", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    pub probes: bool,
    /// Whether applications' DNS lookups are read, with their names
    #[arg(long, env = "TRACER_DNS_NAMES", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    pub dns_names: bool,
    /// The API server's own address, so that the agent needs no ClusterIP
    #[arg(long, env = "TRACER_API_SERVER", value_name = "URL")]
    api_server: Option<String>,
    /// The namespace of the agents' Secret
    #[arg(long, env = "TRACER_NAMESPACE", default_value = "tracer")]
    pub namespace: String,
    #[command(flatten)]
    pub peers: peers::Options,
    #[command(flatten)]
    pub history: tracer_history::Settings,
    /// Do without Kubernetes. Outside a pod that is the default, unless KUBECONFIG is set
    #[arg(long, conflicts_with = "api_server")]
    standalone: bool,
    #[command(flatten)]
    pub exporters: exporters::Options,
    /// Failures to silence, such as 'code=firewall-rule,namespace=shop;peer=203.0.113.0/24,port=22'
    #[arg(long, env = "TRACER_MUTE", value_name = "RULES")]
    mute: Option<String>,
}

impl Options {
    pub fn node_name(&self) -> Result<String> {
        if let Some(name) = self.node.as_ref().filter(|name| !name.is_empty()) {
            return Ok(name.clone());
        }
        let name = std::fs::read_to_string("/proc/sys/kernel/hostname");
        Ok(name.context("cannot read the host name")?.trim().to_lowercase())
    }

    /// `None` if the agent does without Kubernetes.
    pub async fn cluster(&self, node: &str) -> Result<Option<Cluster>> {
        let api_server = self.api_server.clone().filter(|url| !url.is_empty());
        let is_configured =
            ["KUBECONFIG", "KUBERNETES_SERVICE_HOST"].iter().any(|name| std::env::var_os(name).is_some());
        if self.standalone || (api_server.is_none() && !is_configured) {
            return Ok(None);
        }
        let (node, signatures) = (node.to_owned(), tracer_plugins::signatures());
        Ok(Some(Cluster::connect(tracer_cluster::Options { node, api_server, signatures }).await?))
    }

    pub(crate) fn mute(&self) -> Result<Mute> {
        Mute::new(self.mute.as_deref().unwrap_or_default())
    }

    pub fn hooks(&self) -> tracer_observe::Hooks {
        match self.hooks {
            HooksFlag::Tc => tracer_observe::Hooks::Tc,
            HooksFlag::Tracepoints => tracer_observe::Hooks::Tracepoints,
        }
    }

    pub fn mask(&self) -> tracer_observe::Mask {
        tracer_observe::Mask {
            drop_reasons: self.without.contains(&Feature::DropReasons),
            tcx: self.without.contains(&Feature::Tcx),
            casts: self.without.contains(&Feature::DirectReads),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum HooksFlag {
    /// Programs on pods' veths and on the uplinks if the kernel has tcx, or else tracepoints
    Tc,
    /// Tracepoints alone, with nothing on any interface
    Tracepoints,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Feature {
    /// The reasons of drops, from Linux 5.17
    DropReasons,
    /// Reading the kernel's memory with no helper call, from Linux 6.2
    DirectReads,
    /// Links for tc programs, from Linux 6.6
    Tcx,
}
