//! Rules as netlink gives them. The input is the family's number, three spare bytes, and then attributes.
#![no_main]

use std::sync::Arc;

use tracer_evidence::rules::Backend;
use tracer_fuzz::decode::{nft_chain, nft_rule};
use tracer_fuzz::model::{Chain, Family, Table};
use tracer_fuzz::netlink::{Attr, Attrs};
use tracer_fuzz::rule_world::{Sets, World};

// Each holds the attributes of one message of the kernel's.
const CHAIN: u16 = 1;
const RULE: u16 = 2;
const SET: u16 = 3;
const ELEMENTS: u16 = 4;
const IPSET: u16 = 5;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(([family, ..], messages)) = data.split_first_chunk::<4>() else { return };
    let (family, messages) = (Family::from_repr(*family).unwrap_or(Family::Ip), Attrs::new(messages));
    let first = |kind| messages.get(kind).map(Attr::nested).unwrap_or_default();
    let mut sets = Sets { header: first(SET), elements: first(ELEMENTS), ipset: first(IPSET) };
    nft_chain::table(&first(CHAIN));
    nft_chain::names(&first(CHAIN));
    for backend in [Backend::Nftables, Backend::IptablesNft] {
        let table = Arc::new(Table { backend, family, name: "filter".into() });
        let base = nft_chain::base(&first(CHAIN), &table);
        let name = base.as_ref().map(|base| base.name.clone()).unwrap_or_default();
        let rules = messages.clone().filter(|message| message.kind == RULE);
        let rules = rules.map(|rule| nft_rule::decode(&rule.nested(), family, &mut sets)).collect();
        let chains = vec![Arc::new(Chain { table, name, rules })];
        World { bases: base.into_iter().collect(), chains, sets: sets.clone(), jumps: 0 }.exercise(family);
    }
});
