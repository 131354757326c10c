//! Passes failures on to their client's node, which reports them as they were dialled.

use super::observation::{Batch, layer};
use super::sites::{other_node_at, with_own_sites};
use crate::gather::Gatherer;
use crate::node::LocalNode;
use crate::peers::Peers;
use crate::prelude::*;

/// A node port puts one more node between a client and its server.
const MAX_HOPS: u8 = 2;
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(5);
/// A node that gave a receipt is taken to be watching for this long.
const TRUSTED: Duration = Duration::from_secs(10);
/// The client's node sees a dropped handshake at its retry. Word of it only comes sooner, and costs both agents.
pub const EARLY_NOTICES: Rate = Rate { interval: Duration::from_millis(100), burst: 100 };

pub struct Handover {
    pub node: Arc<LocalNode>,
    pub gatherer: Arc<Gatherer>,
    pub peers: Arc<Peers>,
    /// When each node last took a notice.
    pub receipts: Mutex<HashMap<String, Instant>>,
    pub early_notices: Mutex<TokenBucket>,
}

impl Handover {
    /// The other node that runs a client.
    pub async fn node_of(&self, client: IpAddr) -> Option<String> {
        other_node_at(&self.node, &self.gatherer, SocketAddr::new(client, 0)).await
    }

    /// Gives back the failures that this node must report itself.
    pub async fn hand_over(&self, batch: Batch) -> Batch {
        let hops = batch[0].handed_over.as_ref().map_or(0, |it| it.hops);
        let Attempt { origin: Origin::Remote { .. }, flow, .. } = &batch[0].failure.attempt else {
            return batch;
        };
        let Some(peer) = self.node_of(flow.client.ip()).await.filter(|_| hops < MAX_HOPS) else {
            return batch;
        };
        // A busy agent may be too slow to say so, and only it can tell its probes from real calls.
        let is_probing =
            self.node.observer().is_ok_and(|it| it.watches_client_of(batch[0].failure.forwarded));
        let is_spared =
            || batch[0].failure.is_of_handshake() && !self.early_notices.lock().try_take(Instant::now());
        if (client_sees_it_at_once(&batch[0].failure) || is_spared())
            && (is_probing || self.is_watching(&peer).await)
        {
            return Vec::new();
        }
        let own = batch.clone();
        let sited = self.node.blocking(move |node| Ok(with_own_sites(node, own))).await.unwrap_or_default();
        let failures = sited.into_iter().map(|(seen, it)| (seen.failure, it.site)).collect();
        let mut taken = self.notify(&peer, failures, hops + 1).await.unwrap_or_default().into_iter();
        batch.into_iter().filter(|_| taken.next() != Some(true)).collect()
    }

    /// Whether that node's agent runs, and sees its own pods' failures.
    pub async fn is_watching(&self, peer: &str) -> bool {
        let is_trusted = self.receipts.lock().get(peer).is_some_and(|at| at.elapsed() < TRUSTED);
        is_trusted || self.notify(peer, Vec::new(), 1).await.is_ok()
    }

    async fn notify(&self, peer: &str, failures: Vec<(Failure, Site)>, hops: u8) -> Result<Vec<bool>> {
        let mut visit = self.peers.visit(peer, None).await?;
        let taken = visit.notify(Notice { at: Timestamp::now(), failures, hops }, RECEIPT_TIMEOUT).await?;
        let mut receipts = self.receipts.lock();
        receipts.retain(|_, at| at.elapsed() < TRUSTED);
        receipts.insert(peer.to_owned(), Instant::now());
        Ok(taken)
    }
}

/// The client's node sees refusals and retries for itself, as soon as this one does. It cannot see a drop.
fn client_sees_it_at_once(failure: &Failure) -> bool {
    failure.is_of_handshake() && layer(failure).is_none_or(|layer| layer == Layer::NoSocket)
}
