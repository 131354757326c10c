//! What is known of one back end's rules at one moment.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tracer_evidence::rules::{Backend, Owner};

use crate::ages::Fingerprint;
use crate::model::{BaseChain, Chain, Table};
use crate::owner;

/// Every chain but kube-proxy's per-Service ones, which are most of a large cluster's rules.
#[derive(Default)]
pub struct Snapshot {
    pub bases: Vec<BaseChain>,
    pub chains: HashMap<Arc<Table>, HashMap<String, Arc<Chain>>>,
    /// The number of rules, in which a per-Service chain counts as one.
    pub holdings: BTreeMap<(Backend, Owner), u32>,
    pub problems: Vec<String>,
}

impl Snapshot {
    /// Adds a table. `per_service` has the chains that were not read; `present` gets what has an age.
    pub(super) fn add(&mut self, table: &Arc<Table>, parts: TableParts, present: &mut Vec<Fingerprint>) {
        let TableParts { bases, chains, per_service } = parts;
        let manager = owner::manager(chains.iter().map(|chain| chain.name.as_str()));
        let mut count = |owner, rules: usize| {
            *self.holdings.entry((table.backend, owner)).or_default() += rules as u32;
        };
        if !per_service.is_empty() {
            count(Owner::KubeProxy, per_service.len());
        }
        present.extend(per_service);
        for chain in &chains {
            (0..chain.rules.len()).for_each(|index| count(owner::of_rule(chain, index, manager), 1));
            present.extend(chain.rules.iter().map(|rule| Fingerprint::of_rule(table, &chain.name, rule)));
        }
        present.extend(
            bases.iter().filter(|base| base.drops).map(|base| Fingerprint::of_chain(table, &base.name)),
        );
        self.bases.extend(bases.into_iter().map(|base| BaseChain { manager, ..base }));
        let by_name = chains.into_iter().map(|chain| (chain.name.clone(), Arc::new(chain)));
        self.chains.insert(table.clone(), by_name.collect());
    }

    pub fn chain(&self, table: &Table, name: &str) -> Option<Arc<Chain>> {
        self.chains.get(table)?.get(name).cloned()
    }
}

#[derive(Default)]
pub(super) struct TableParts {
    pub bases: Vec<BaseChain>,
    pub chains: Vec<Chain>,
    pub per_service: Vec<Fingerprint>,
}
