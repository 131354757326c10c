//! The handshakes that are under way, and which of them must make room.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::task::AbortHandle;

/// For strangers, and as many again for callers that knocked.
pub const MAX_HANDSHAKES: usize = 256;
pub const MAX_HANDSHAKES_PER_SOURCE: usize = 32;

pub struct Caller {
    pub source: IpAddr,
    pub has_knocked: Arc<AtomicBool>,
    pub task: AbortHandle,
}

/// Oldest first.
#[derive(Default)]
pub struct Lobby {
    strangers: VecDeque<Caller>,
    /// No stranger can push these out.
    agents: VecDeque<Caller>,
}

impl Lobby {
    pub fn enter(&mut self, newcomer: Caller) {
        self.agents.retain(|caller| !caller.task.is_finished());
        for caller in std::mem::take(&mut self.strangers) {
            match (caller.task.is_finished(), caller.has_knocked.load(Ordering::Relaxed)) {
                (true, _) => {}
                (false, true) => self.agents.push_back(caller),
                (false, false) => self.strangers.push_back(caller),
            }
        }
        let excess = self.agents.len().saturating_sub(MAX_HANDSHAKES);
        let sources = self.strangers.iter().map(|caller| caller.source);
        let evicted = to_evict(sources, newcomer.source).and_then(|position| self.strangers.remove(position));
        self.agents.drain(..excess).chain(evicted).for_each(|caller| caller.task.abort());
        self.strangers.push_back(newcomer);
    }
}

/// Which of the strangers' handshakes, oldest first, must make room for one from `newcomer`.
///
/// The oldest goes, and never the newcomer: pods are masqueraded to their node's address, so refusing that
/// address would let one idle pod shut its node's agent out.
fn to_evict(mut open: impl ExactSizeIterator<Item = IpAddr> + Clone, newcomer: IpAddr) -> Option<usize> {
    if open.clone().filter(|source| *source == newcomer).count() >= MAX_HANDSHAKES_PER_SOURCE {
        return open.position(|source| source == newcomer);
    }
    if open.len() < MAX_HANDSHAKES {
        return None;
    }
    let mut counts = HashMap::<IpAddr, usize>::new();
    for source in open.clone() {
        *counts.entry(source).or_default() += 1;
    }
    let most = *counts.values().max()?;
    open.position(|source| counts[&source] == most)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(number: usize) -> IpAddr {
        std::net::Ipv6Addr::from_bits(number as u128).into()
    }

    #[test]
    fn a_source_at_its_limit_loses_its_own_oldest() {
        let open = [vec![source(1)], vec![source(2); MAX_HANDSHAKES_PER_SOURCE]].concat();
        assert_eq!(to_evict(open.iter().copied(), source(2)), Some(1));
        assert_eq!(to_evict(open.iter().copied(), source(1)), None);
    }

    #[test]
    fn a_full_port_takes_from_the_busiest_source() {
        let mut open: Vec<_> = (0..MAX_HANDSHAKES).map(source).collect();
        assert_eq!(to_evict(open.iter().copied(), source(9999)), Some(0));
        open[20] = source(10);
        assert_eq!(to_evict(open.iter().copied(), source(9999)), Some(10));
    }
}
