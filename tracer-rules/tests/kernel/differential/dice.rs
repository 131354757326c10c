//! Seeded choices, from pools so small that rules often match.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

pub struct Dice {
    state: u64,
    /// The family of this rule set and its packets.
    pub ipv6: bool,
}

/// Network 9 is reached by the default route, as a Service is.
pub fn host(ipv6: bool, net: u8, host: u8) -> IpAddr {
    if ipv6 {
        Ipv6Addr::new(0xfd00, net.into(), 0, 0, 0, 0, 0, host.into()).into()
    } else {
        [10, 0, net, host].into()
    }
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { state: seed, ipv6: seed.is_multiple_of(2) }
    }

    /// SplitMix64.
    pub fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn one_of<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    pub fn pick<'a>(&mut self, words: &[&'a str]) -> &'a str {
        words[self.below(words.len())]
    }

    /// Now and then `word`, otherwise nothing.
    pub fn maybe<'a>(&mut self, word: &'a str) -> &'a str {
        if self.one_in(4) { word } else { "" }
    }

    /// A few different items, sorted as text.
    pub fn several(&mut self, mut item: impl FnMut(&mut Self) -> String) -> Vec<String> {
        let mut items: Vec<_> = (0..2 + self.below(4)).map(|_| item(self)).collect();
        items.sort();
        items.dedup();
        items
    }

    pub fn host(&self, net: u8, number: u8) -> IpAddr {
        host(self.ipv6, net, number)
    }

    pub fn address(&mut self) -> IpAddr {
        let (net, number) = (*self.one_of(&[1, 2, 3, 3, 9]), *self.one_of(&[1, 2, 3]));
        self.host(net, number)
    }

    pub fn network(&mut self) -> IpNet {
        let prefix = *self.one_of(if self.ipv6 { &[128, 127, 64, 31] } else { &[32, 31, 24, 23] });
        IpNet::new(self.address(), prefix).unwrap().trunc()
    }

    pub fn address_range(&mut self) -> String {
        let (first, last) = (*self.one_of(&[1, 2]), *self.one_of(&[2, 3]));
        format!("{}-{}", self.host(first, 1), self.host(last, 2))
    }

    pub fn port(&mut self) -> u16 {
        *self.one_of(&[53, 80, 81, 443, 8080])
    }

    pub fn port_range(&mut self, separator: char) -> String {
        let (from, to) = self.one_of(&[(1, 80), (80, 443), (81, 8080), (444, 30_000), (30_000, 65_535)]);
        format!("{from}{separator}{to}")
    }

    pub fn mark(&mut self) -> u32 {
        *self.one_of(&[1, 2, 3, 0x100, 0x4000])
    }

    pub fn interface(&mut self) -> &'static str {
        self.pick(&["eth1", "eth2", "br0", "lo"])
    }
}
