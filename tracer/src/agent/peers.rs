//! Credentials for the other agents, and the connections to and from them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tracer_cluster::Cluster;
use tracer_evidence::packet::Source;
use tracer_peer::{Authority, Channel, Identity, Listener};
use tracing::warn;

use super::{Agent, serve};

const SECRET: &str = "tracer-ca";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The Secret is read again this often, and sooner after a failed handshake, in case it was replaced.
const REREAD: Duration = Duration::from_secs(600);
const MIN_REREAD: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);

pub struct Peers {
    port: u16,
    namespace: String,
    /// Or why there is none yet.
    identity: watch::Sender<Result<Identity, String>>,
    doubted: Notify,
}

impl Peers {
    pub fn new(port: u16, namespace: String) -> Self {
        let identity =
            watch::Sender::new(Err(format!("the Secret {namespace}/{SECRET} has not been read yet")));
        Self { port, namespace, identity, doubted: Notify::new() }
    }

    pub async fn ready(&self, limit: Duration) {
        timeout(limit, self.identity.subscribe().wait_for(Result::is_ok)).await.ok();
    }

    pub fn source(&self) -> Source {
        let problem =
            self.identity.borrow().as_ref().err().map(|why| format!("other nodes cannot be asked: {why}"));
        Source { name: "peers".to_owned(), problem }
    }

    async fn authority(&self, cluster: &Cluster) -> Result<Authority> {
        let fresh = Authority::generate()?;
        Ok(Authority::from_secret(
            &cluster.shared_secret(&self.namespace, SECRET, || fresh.to_secret()).await?,
        )?)
    }

    async fn listen(&self, cluster: &Cluster, node: &str) -> Result<(Identity, Listener)> {
        let identity = Identity::new(self.authority(cluster).await?, node)?;
        Ok((identity.clone(), Listener::bind(self.port, identity)?))
    }

    async fn follow_secret(&self, cluster: &Cluster, identity: Identity) {
        loop {
            sleep(MIN_REREAD).await;
            timeout(REREAD, self.doubted.notified()).await.ok();
            if let Err(error) =
                self.authority(cluster).await.and_then(|authority| Ok(identity.replace_authority(authority)?))
            {
                warn!("cannot read the Secret {SECRET} again: {error:#}");
            }
        }
    }
}

pub async fn run(agent: Arc<Agent>) {
    let (peers, Some(cluster)) = (&agent.peers, &agent.cluster) else { return };
    let mut wait = RETRY;
    let (identity, mut listener) = loop {
        match peers.listen(cluster, &agent.node).await {
            Ok(listening) => break listening,
            Err(error) => _ = peers.identity.send_replace(Err(format!("{error:#}"))),
        }
        sleep(wait).await;
        wait = MIN_REREAD.min(wait * 2);
    };
    _ = peers.identity.send_replace(Ok(identity.clone()));
    tokio::join!(peers.follow_secret(cluster, identity), serve::peers(&agent, &mut listener));
}

impl Agent {
    pub(super) async fn connect(&self, node: &str) -> Result<Channel> {
        let identity = self.peers.identity.borrow().clone().map_err(|why| anyhow!(why))?;
        let known = self.cluster()?.node(node)?;
        let address =
            known.found().and_then(|node| node.addresses.first()).context("the node has no address")?;
        let address = SocketAddr::new(*address, self.peers.port);
        let connected = tracer_peer::connect(&identity, node, address, CONNECT_TIMEOUT).await;
        if matches!(connected, Err(tracer_peer::Error::Handshake { .. })) {
            self.peers.doubted.notify_one();
        }
        Ok(connected?)
    }
}
