//! The sizes of the maps that grow with the node.

use tracer_common::edges::EDGES_PER_SLOT;
use tracer_common::limits::{FOLDS_PER_SLOT, MAX_FOLLOWED, WIDE_SLOTS, handshakes_start};
use tracer_common::meter::KEYS_PER_SLOT;

/// For a host that does not say how many pods it takes.
pub const DEFAULT_POD_CAPACITY: u32 = 240;
/// Virtual nodes claim thousands, and each slot costs memory.
const MAX_POD_CAPACITY: u32 = 2016;
/// For the namespaces of pods that are being replaced, and for uplinks beyond the wide slots.
const SPARE_SLOTS: u32 = 32;
const INTERFACES_PER_SLOT: u32 = 4;
/// An LRU map hands each CPU this many free entries, and evicts before it takes any of them back.
const LRU_BATCH: u32 = 128;

/// Each map's name and number of entries.
pub fn of_maps(pod_capacity: u32, cpus: u32) -> [(&'static str, u32); 12] {
    let slots = WIDE_SLOTS + pod_capacity.min(MAX_POD_CAPACITY) + SPARE_SLOTS;
    [
        ("ACCOUNTS", slots),
        ("DNS_ALLOWANCES", slots),
        ("EDGES", slots * EDGES_PER_SLOT),
        ("FOLDS", slots * FOLDS_PER_SLOT),
        ("FOLLOWED", MAX_FOLLOWED + cpus * LRU_BATCH),
        ("HANDSHAKES", handshakes_start(slots)),
        ("HANDSHAKE_PORTS", handshakes_start(slots)),
        ("INTERFACES", slots * INTERFACES_PER_SLOT),
        ("LISTENER_ALLOWANCES", slots),
        ("NAMESPACES", slots),
        ("PATHS", slots * KEYS_PER_SLOT),
        ("STORMS", slots),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(name: &str, pod_capacity: u32, cpus: u32) -> u32 {
        of_maps(pod_capacity, cpus).into_iter().find(|(map, _)| *map == name).unwrap().1
    }

    #[test]
    fn slots_follow_the_pod_capacity_up_to_a_limit() {
        assert_eq!([17, 737, u32::MAX].map(|pods| size("NAMESPACES", pods, 2) - WIDE_SLOTS), [49, 769, 2048]);
    }

    #[test]
    fn what_the_cpus_hold_back_takes_no_followed_flows_room() {
        assert_eq!(size("FOLLOWED", 110, 192) - 192 * LRU_BATCH, MAX_FOLLOWED);
    }
}
