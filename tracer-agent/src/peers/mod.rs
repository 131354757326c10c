//! Credentials for the other agents, and the connections to and from them.

mod idle;
mod visit;

use tokio::sync::{Notify, watch};
use tracer_cluster::up_to;
use tracer_peer::{Bundle, Error, Identity, PeerListener};

use self::idle::IdleConnections;
pub use self::visit::Visit;
use crate::node::LocalNode;
use crate::prelude::*;

const SECRET: &str = "tracer-ca";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The Secret is read again this often, and sooner after a failed handshake, in case it was replaced.
const REREAD: Duration = Duration::from_secs(600);
const MIN_REREAD: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "peers")]
#[command(about = None, long_about = None)]
pub struct Options {
    /// How often the CA that the agents share is replaced
    #[arg(long, env = "TRACER_CA_ROTATION", default_value = "8h", value_parser = period, value_name = "TIME")]
    ca_rotation: Duration,
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let period = text.parse::<SignedDuration>().ok().and_then(|period| period.try_into().ok());
    let allowed = Duration::from_secs(2)..=Duration::from_hours(720);
    period.filter(|period| allowed.contains(period)).ok_or("give a time from 2s to 720h, such as 8h")
}

pub struct Peers {
    pub rotation: Duration,
    port: u16,
    namespace: String,
    node: Arc<LocalNode>,
    /// Or why there is none yet.
    identity: watch::Sender<Result<Identity, String>>,
    reread: Notify,
    idle: Arc<IdleConnections>,
}

impl Peers {
    pub fn new(node: Arc<LocalNode>, port: u16, namespace: String, options: &Options) -> Self {
        let identity =
            watch::Sender::new(Err(format!("the Secret {namespace}/{SECRET} has not been read yet")));
        let idle = Arc::<IdleConnections>::default();
        tokio::spawn(Arc::clone(&idle).keep_closing());
        Self { rotation: options.ca_rotation, port, namespace, node, identity, reread: Notify::new(), idle }
    }

    pub async fn ready(&self, limit: Duration) {
        timeout(limit, self.identity.subscribe().wait_for(Result::is_ok)).await.ok();
    }

    pub fn source(&self) -> Source {
        let problem =
            self.identity.borrow().as_ref().err().map(|why| format!("other nodes cannot be asked: {why}"));
        Source { name: "peers".into(), problem }
    }

    /// Fills the Secret if it is empty, and rotates it if it still holds `due`.
    async fn bundle(&self, cluster: &Cluster, due: Option<&Bundle>) -> Result<Bundle> {
        let (fresh, rotated) = (Bundle::generate()?, due.map(Bundle::rotated).transpose()?);
        let data = cluster.shared_secret(&self.namespace, SECRET, |data| match &rotated {
            _ if data.is_empty() => Some(fresh.to_secret()),
            Some(rotated) if Bundle::from_secret(data).ok().as_ref() == due => Some(rotated.to_secret()),
            _ => None,
        });
        let missing = || {
            format!("there is no Secret {}/{SECRET}; apply the chart or the manifest again", self.namespace)
        };
        Ok(Bundle::from_secret(&data.await?.with_context(missing)?)?)
    }

    async fn listen(&self, cluster: &Cluster, node: &str) -> Result<(Bundle, Identity, PeerListener)> {
        let bundle = self.bundle(cluster, None).await?;
        let identity = Identity::new(bundle.clone(), node)?;
        Ok((bundle, identity.clone(), PeerListener::bind(self.port, identity)?))
    }

    /// An agent rotates the CAs that it has itself seen for a whole period. So no clock, and no date that an intruder
    /// wrote into the Secret, can hasten a rotation or put it off.
    async fn follow_secret(&self, cluster: &Cluster, mut bundle: Bundle, identity: Identity) {
        let (mut since, period) = (Instant::now(), REREAD.min(self.rotation / 8));
        loop {
            sleep(MIN_REREAD.min(period)).await;
            timeout(period / 2 + up_to(period / 2), self.reread.notified()).await.ok();
            let read = self.bundle(cluster, (since.elapsed() >= self.rotation).then_some(&bundle)).await;
            match read.and_then(|read| Ok((identity.replace_bundle(read.clone())?, read))) {
                Ok((false, _)) => {}
                Ok((true, read)) => {
                    info!("the agents' CAs have changed");
                    (bundle, since) = (read, Instant::now());
                }
                Err(error) => warn!("cannot read or rotate the Secret {SECRET}: {error:#}"),
            }
        }
    }

    /// Opens the peer port once the Secret can be read, and keeps up with that. `None` without Kubernetes.
    pub async fn open(self: &Arc<Self>) -> Option<PeerListener> {
        let (cluster, mut wait) = (self.node.cluster.clone()?, RETRY);
        let (bundle, identity, listener) = loop {
            match self.listen(&cluster, &self.node.name).await {
                Ok(listening) => break listening,
                Err(error) => _ = self.identity.send_replace(Err(format!("{error:#}"))),
            }
            sleep(wait).await;
            wait = MIN_REREAD.min(wait * 2);
        };
        _ = self.identity.send_replace(Ok(identity.clone()));
        let peers = Arc::clone(self);
        tokio::spawn(async move { peers.follow_secret(&cluster, bundle, identity).await });
        Some(listener)
    }

    /// A new connection. Questions go through [`Self::visit`].
    pub async fn connect(&self, node: &str) -> Result<Channel> {
        let identity = self.identity.borrow().clone().map_err(|why| anyhow!(why))?;
        let known = self.node.cluster()?.node(node)?;
        let address =
            known.found().and_then(|node| node.addresses.first()).context("the node has no address")?;
        let address = SocketAddr::new(*address, self.port);
        let connected = tracer_peer::connect(&identity, node, address, CONNECT_TIMEOUT).await;
        match connected {
            Err(Error::Channel(ChannelError::OtherProtocol(both))) => bail!(Unavailable::OtherProtocol(both)),
            Err(Error::Handshake { .. }) => self.reread.notify_one(),
            _ => {}
        }
        Ok(connected?)
    }
}

/// Why a call to a peer failed.
pub fn unreachable(error: anyhow::Error) -> Unavailable {
    error.downcast().unwrap_or_else(|error| Unavailable::Unreachable(format!("{error:#}")))
}
