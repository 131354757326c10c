//! A table of legacy iptables: its `ipt_getinfo`, and then its entries.
#![no_main]

use std::sync::Arc;

use tracer_evidence::rules::Backend;
use tracer_fuzz::decode::legacy::{Info, LegacyTable};
use tracer_fuzz::model::{Family, Table};
use tracer_fuzz::rule_world::{Sets, World};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((info, entries)) = data.split_first_chunk() else { return };
    for (family, name) in [(Family::Ip, "filter"), (Family::Ip, "nat"), (Family::Ip6, "filter")] {
        let table = Arc::new(Table { backend: Backend::IptablesLegacy, family, name: name.into() });
        let legacy = LegacyTable::new(table, &Info(*info), entries.to_vec());
        let chains =
            (0..).map_while(|index| legacy.chain(index, &mut Sets::default())).map(Arc::new).collect();
        World { bases: legacy.base_chains().collect(), chains, sets: Sets::default(), jumps: 0 }
            .exercise(family);
    }
});
