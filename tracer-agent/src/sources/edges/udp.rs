//! Finds UDP flows in conntrack, which keeps each for at least 30 seconds. So no datagram costs anything more.

use std::hash::{BuildHasher, RandomState};

use tracer_evidence::net::is_private;

use super::sighting::{Proof, Sightings};
use crate::node::LocalNode;
use crate::prelude::*;

const UDP_INTERVAL: Duration = Duration::from_secs(25);
/// For this long after a pod has come or gone, each round reads the table, so that a short life is not missed.
const UNSETTLED: Duration = Duration::from_secs(10);
const SHORTEST_ENTRY: Duration = Duration::from_secs(30);
/// The pause after a reading is at least this many times as long as that took.
const UDP_BACKOFF: u32 = 100;
/// Of each IP family.
const MAX_UDP_ENTRIES: usize = 65_536;

#[derive(Default)]
pub struct UdpFlows {
    /// The hashes of the last reading's flows.
    known: HashSet<u64>,
    hasher: RandomState,
    /// When the last reading began, and how long it took.
    last: Option<(Instant, Timestamp, Duration)>,
    pods: Vec<NetnsId>,
    pods_changed: Option<Instant>,
    has_had_ipv6: bool,
    pub problem: Option<String>,
}

impl UdpFlows {
    pub fn read(
        &mut self,
        node: &LocalNode,
        at_once: bool,
        is_real: &dyn Fn(Flow) -> bool,
        seen: &mut Sightings,
    ) {
        let Some(cluster) = node.cluster.as_ref().filter(|_| self.is_due(node) || at_once) else { return };
        let (start, now, topology) = (Instant::now(), Timestamp::now(), node.topology());
        let since = self.last.map_or(now, |(_, at, _)| at);
        let own: HashSet<_> = topology.sandboxes.iter().flat_map(|it| &it.addresses).collect();
        let (mut flows, mut stand_in) = (HashSet::new(), None);
        let visit = |Conntrack { original: mut flow, translated, state, .. }| {
            let (hash, client) = (self.hasher.hash_one(flow), flow.client.ip());
            flows.insert(hash);
            // A datagram from beyond the cluster counts once it is answered, since its source may be forged.
            if !own.contains(&client) && !cluster.may_be_member(client) {
                if state != ConntrackState::Established {
                    flows.remove(&hash);
                    return;
                } else if !is_private(client) {
                    flow.client.set_ip(*stand_in.get_or_insert(client));
                }
            }
            if self.known.contains(&hash) {
                seen.add_flow(flow, translated, now, Proof::Lingering);
            } else if flow.protocol == Protocol::Udp && is_real(flow) {
                seen.add_flow(flow, translated, since, Proof::New);
            }
        };
        let was_slow = self.last.is_some_and(|(.., took)| took * UDP_BACKOFF > SHORTEST_ENTRY);
        // The last pod with an IPv6 address may have gone since the last reading.
        self.has_had_ipv6 |= own.iter().any(|address| address.is_ipv6());
        self.problem = match node.host.each_udp_entry(self.has_had_ipv6, MAX_UDP_ENTRIES, visit) {
            Ok(true) if !was_slow => None,
            Ok(_) => Some(
                "conntrack has too many entries to read them all, so UDP calls may be missing".to_owned(),
            ),
            Err(error) => Some(format!("UDP calls are not seen: {error}")),
        };
        (self.known, self.last) = (flows, Some((start, now, start.elapsed())));
    }

    fn is_due(&mut self, node: &LocalNode) -> bool {
        let pods = Vec::from_iter(node.topology().sandboxes.iter().map(|it| it.netns));
        if std::mem::replace(&mut self.pods, pods) != self.pods {
            self.pods_changed = Some(Instant::now());
        }
        let is_unsettled = self.pods_changed.is_some_and(|at| at.elapsed() < UNSETTLED);
        self.last.is_none_or(|(at, _, took)| {
            at.elapsed() >= took * UDP_BACKOFF && (is_unsettled || at.elapsed() >= UDP_INTERVAL)
        })
    }
}
