//! Finds where each failure of a batch was dropped, here or on its server's node.

use tracer_rules::Trigger;

use super::observation::{Batch, Observation, layer};
use crate::gather::Gatherer;
use crate::node::{LocalNode, drops};
use crate::prelude::*;

/// A namespace's drops have its rules read at most this often.
const CAPTURE_INTERVAL: Duration = Duration::from_millis(100);

/// Two hosts may number their namespaces and their rules alike, so a site alone does not say where it is.
#[derive(Clone, PartialEq)]
pub struct NodeSite {
    pub site: Site,
    pub is_here: bool,
}

impl NodeSite {
    pub fn here(site: Site) -> Self {
        Self { site, is_here: true }
    }

    pub fn elsewhere(site: Site) -> Self {
        Self { is_here: site == Site::NoDrop, site }
    }
}

/// Reads the rules that have just dropped a packet, before they change.
pub struct RuleCapture {
    node: Arc<LocalNode>,
    /// The namespaces whose rules are being read, or have just been.
    busy: Mutex<HashSet<NetnsId>>,
}

impl RuleCapture {
    pub fn new(node: Arc<LocalNode>) -> Self {
        Self { node, busy: Mutex::default() }
    }

    pub fn capture(self: &Arc<Self>, failure: &Failure) {
        let drop = failure.drop.as_ref().filter(|_| layer(failure) == Some(Layer::Netfilter));
        let Some(netns) = drop.map(|drop| drop.netns) else { return };
        if self.busy.lock().insert(netns) {
            let capture = Arc::clone(self);
            tokio::spawn(async move {
                capture.node.blocking(move |node| Ok(node.rules.capture(netns, Trigger::Drop)?)).await.ok();
                sleep(CAPTURE_INTERVAL).await;
                capture.busy.lock().remove(&netns);
            });
        }
    }
}

/// Each failure with its site. It leaves out those that another node counts, and handshakes that worked after all.
pub async fn with_sites(
    node: &Arc<LocalNode>,
    gatherer: &Gatherer,
    batch: Batch,
) -> Vec<(Observation, NodeSite)> {
    let is_settled = batch[0].handed_over.is_some() || has_no_site(&batch[0].failure);
    let here = node.blocking(move |node| Ok(with_own_sites(node, batch))).await.unwrap_or_default();
    if is_settled {
        return here;
    }
    let (mut sited, undropped): (Vec<_>, Vec<_>) =
        here.into_iter().partition(|(_, it)| it.site != Site::NoDrop);
    let flows: Vec<_> =
        undropped.iter().map(|(seen, _)| (seen.failure.forwarded, seen.failure.sequence)).collect();
    let mut theirs = servers_sites(node, gatherer, flows).await.unwrap_or_default().into_iter();
    for (seen, _) in undropped {
        let (site, attempt) = (theirs.next().unwrap_or(Site::NoDrop), &seen.failure.attempt);
        let is_left_out = match site {
            // The node that drops datagrams sees them all, while ICMP errors are rate-limited.
            Site::Dropped(_) => attempt.flow.protocol == Protocol::Udp,
            _ => attempt.ending == Ending::Accepted,
        };
        if !is_left_out {
            sited.push((seen, NodeSite::elsewhere(site)));
        }
    }
    sited
}

/// Without asking another node. A handshake may have been dropped, or answered, since it was reported. It blocks.
pub fn with_own_sites(node: &LocalNode, mut batch: Batch) -> Vec<(Observation, NodeSite)> {
    let told = |seen: &Observation| {
        NodeSite::elsewhere(seen.handed_over.as_ref().map_or(Site::NoDrop, |it| it.site.clone()))
    };
    if has_no_site(&batch[0].failure) {
        return batch.into_iter().map(|seen| (seen.clone(), told(&seen))).collect();
    }
    let recorded = |flows: Vec<_>| node.observer().map(|it| it.recorded(&flows)).unwrap_or_default();
    if batch[0].handed_over.is_some() {
        let recorded = recorded(batch.iter().map(|seen| seen.failure.attempt.flow).collect());
        // A later SYN may have been dropped here, and a diagnosis finds that drop first.
        let retries = batch.iter().zip(&recorded).map(|(seen, own)| {
            let own = own.as_ref().filter(|own| own.sequence == seen.failure.sequence)?;
            own.drop.as_ref().filter(|drop| seen.failure.is_of_handshake() && drop.segment == Segment::Syn)
        });
        let mut own = drops::sites_of(&node.rules, retries).into_iter();
        let mut site = |seen: &Observation| {
            own.next().filter(|it| *it != Site::NoDrop).map_or_else(|| told(seen), NodeSite::here)
        };
        return batch.into_iter().map(|seen| (seen.clone(), site(&seen))).collect();
    }
    let undropped =
        batch.iter_mut().map(|seen| &mut seen.failure).filter(|it| it.drop.is_none()).collect_vec();
    let recorded = recorded(undropped.iter().map(|it| it.attempt.flow).collect());
    for (failure, newest) in undropped.into_iter().zip(recorded) {
        let is_same =
            |it: &Failure| it.attempt.flow.protocol == Protocol::Udp || it.sequence == failure.sequence;
        if let Some(newest) = newest.filter(is_same) {
            failure.drop = newest.drop;
            if (failure.attempt.ending, newest.attempt.ending) == (Ending::Unanswered, Ending::Accepted) {
                failure.attempt.ending = Ending::Accepted;
            }
        }
    }
    let sites = drops::sites_of(&node.rules, batch.iter().map(|seen| seen.failure.drop.as_ref()));
    batch.into_iter().zip(sites.into_iter().map(NodeSite::here)).collect()
}

/// `None` if they went to no other node, or its agent cannot say.
async fn servers_sites(node: &LocalNode, gatherer: &Gatherer, flows: Vec<(Flow, u32)>) -> Option<Vec<Site>> {
    let peer = other_node_at(node, gatherer, flows.first()?.0.server).await?;
    ListSites::unwrap(&gatherer.ask(&peer, ListSites { flows }.into()).await.ok()?).cloned()
}

/// The node that has this address or runs its pod, unless that is this one.
pub async fn other_node_at(node: &LocalNode, gatherer: &Gatherer, address: SocketAddr) -> Option<String> {
    let (address, port) = (address.ip(), address.port());
    let mut holder = node.cluster.as_ref()?.holder_cached(address, port).ok()?;
    // Where pods' addresses ignore the nodes' pod CIDRs, only the API server knows.
    if holder.node_name().is_none() {
        let answer = gatherer.ask_via_owner(&LookupIp { address, port }.into()).await.ok()?;
        holder = LookupIp::unwrap(&answer)?.clone();
    }
    holder.node_name().filter(|name| *name != node.name).map(str::to_owned)
}

/// A socket told of it, and no drop of its handshake has to do with it.
pub fn has_no_site(failure: &Failure) -> bool {
    matches!(failure.attempt.ending, Ending::Stalled(_) | Ending::Reset)
        || failure.attempt.ending.is_before_any_packet()
}
