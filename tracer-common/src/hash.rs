//! Where a flow lies in the tables. The seed is the agent's secret, so no sender can aim at an entry.

use crate::limits::{TRANSLATIONS, WAYS, handshakes_in, handshakes_start};
use crate::packet::{Address, Flow};

/// Stirs one word into a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

/// One of `count` places. It takes the hash's upper bits, since the lower ones miss an address's last bytes.
#[inline(always)]
pub fn place(hash: u64, count: u32) -> u32 {
    (((hash >> 32) * u64::from(count)) >> 32) as u32
}

#[inline(always)]
pub fn of_address(seed: u64, address: &Address) -> u64 {
    mix(mix(seed, address[0]), address[1])
}

/// The port is added, so that one client's connections never meet in a table as large as its range of ports.
#[inline(always)]
pub fn of_client(seed: u64, flow: &Flow) -> u64 {
    let address = mix(of_address(seed, &flow.client), flow.protocol.into());
    address.wrapping_add(flow.client_port.into())
}

/// The first of the entries in which that slot may keep the flow's handshake.
#[inline(always)]
pub fn first_way(seed: u64, flow: &Flow, slot: u32) -> u32 {
    let hash = mix(of_address(of_client(seed, flow), &flow.server), flow.server_port.into());
    handshakes_start(slot) + (hash as u32 & (handshakes_in(slot) - WAYS))
}

/// It is never 0. That entry says whether anything has been translated.
#[inline(always)]
pub fn translation(seed: u64, netns: u32, server: Address, port: u16) -> u32 {
    1 + mix(of_address(seed, &server), u64::from(netns) << 16 | u64::from(port)) as u32 % TRANSLATIONS
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::HashSet;

    use super::*;
    use crate::packet::mapped;

    #[test]
    fn neighbouring_addresses_get_places_of_their_own() {
        for seed in (1..50).map(|seed| mix(0, seed)) {
            let place = |third, last| {
                place(of_address(seed, &mapped(u32::from_ne_bytes([10, 42, third, last]))), 256)
            };
            assert_eq!(HashSet::<_>::from_iter((0..=255).map(|last| place(7, last))).len(), 256);
            assert!(HashSet::<_>::from_iter((0..=255).map(|third| place(third, 7))).len() > 128);
        }
    }
}
