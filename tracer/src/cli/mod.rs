//! The command line.

mod check;
mod cleanup;
mod explain;
mod status;
mod tail;
mod tail_changes;
mod window;
mod top;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::{Parser, Subcommand, ValueEnum};
use tokio::net::UnixStream;
use tokio::runtime::Builder;
use tracer_peer::Channel;

use crate::agent;
use crate::protocol::Command;

/// Says why a connection in Kubernetes fails, and how to fix it.
#[derive(Parser)]
#[command(name = "tracer", version)]
pub struct Cli {
    /// The agent's Unix socket
    #[arg(
        long,
        global = true,
        env = "TRACER_SOCKET",
        default_value = "/run/tracer/agent.sock",
        value_name = "PATH"
    )]
    socket: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Follow one connection across the nodes, and say why it fails
    Explain(explain::Args),
    /// Stream the failures of the whole cluster, one line each
    Tail(tail::Args),
    /// Watch the cluster's failures by cause, in a terminal
    Top(top::Args),
    /// Try the network from every node, and say whether it is sound
    Check(check::Args),
    /// Show what this node's agent can see; exits 0 if it answers
    Status(status::Args),
    /// Watch this node and answer questions, as root
    Agent(agent::Options),
    /// Remove the tc filters that a killed agent left on this node, as root
    Cleanup,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

impl Cli {
    /// Returns the exit status.
    pub fn run(self) -> Result<u8> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let status = runtime.block_on(async {
            match self.action {
                Action::Explain(args) => explain::run(&self.socket, args).await,
                Action::Tail(args) => tail::run(&self.socket, args).await.map(|()| 0),
                Action::Top(args) => top::run(&self.socket, args).await.map(|()| 0),
                Action::Check(args) => check::run(&self.socket, args).await,
                Action::Status(args) => status::run(&self.socket, args).await.map(|()| 0),
                Action::Agent(options) => agent::run(&self.socket, options).await.map(|()| 0),
                Action::Cleanup => cleanup::run(&self.socket).map(|()| 0),
            }
        });
        // A lookup that still waits for a resolver must not hold up the exit.
        runtime.shutdown_background();
        status
    }
}

async fn send(socket: &Path, command: &Command) -> Result<Channel> {
    let stream = UnixStream::connect(socket).await.map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => anyhow!("only root may ask the agent at {}; run this with sudo", socket.display()),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => anyhow!(
            "no agent listens at {}; run this through `kubectl -n tracer exec ds/tracer --`, or start `tracer agent` as root",
            socket.display()
        ),
        _ => anyhow!("cannot reach the agent at {}: {error}", socket.display()),
    })?;
    let mut channel = Channel::new(stream);
    channel.send(command).await?;
    Ok(channel)
}
