//! A namespace made of decoded rules, which are printed and then given packets.

use std::sync::Arc;

use jiff::Timestamp;
use tracer_evidence::net::{Direction, Flow, Protocol};
use tracer_evidence::packet::Segment;
use tracer_evidence::rules::Packet;

use crate::ages::Fingerprint;
use crate::all_local::AllLocal;
use crate::decode::{References, ipset, nft_set};
use crate::eval::{self, RulesetReader};
use crate::model::{BaseChain, Chain, Elements, Family, IpSet, Set, Table};
use crate::netlink::Attrs;
use crate::owner::Owners;
use crate::{Error, print};

/// The kernel refuses a loop of jumps. In one, the evaluator's own bound takes longer than an input may.
const MAX_JUMPS: usize = 10_000;

/// The kernel's answers about a set and an ipset, which stand for all that the rules name.
#[derive(Clone, Default)]
pub struct Sets<'a> {
    pub header: Attrs<'a>,
    pub elements: Attrs<'a>,
    pub ipset: Attrs<'a>,
}

impl Sets<'_> {
    fn elements_of(&self, set: &Set) -> Arc<Elements> {
        Arc::new(nft_set::elements(set, [self.elements.clone()].into_iter()))
    }
}

impl References for Sets<'_> {
    fn set(&mut self, _: &str) -> Option<Arc<Set>> {
        let set = nft_set::header(&self.header)?;
        Some(Arc::new(Set { inline: set.is_anonymous().then(|| self.elements_of(&set)), ..set }))
    }

    fn ipset_name(&mut self, _: u16) -> Option<String> {
        Some("members".into())
    }
}

pub struct World<'a> {
    pub bases: Arc<[BaseChain]>,
    pub chains: Vec<Arc<Chain>>,
    pub sets: Sets<'a>,
    pub jumps: usize,
}

impl World<'_> {
    pub fn exercise(&mut self, family: Family) {
        for chain in &self.chains {
            for (index, rule) in chain.rules.iter().enumerate() {
                print::rule(chain, rule, &[]);
                self.owners().of_rule(chain, index, None);
            }
        }
        let ends = if family == Family::Ip6 {
            ["[fd00::1]:9", "[fd00::2]:80"]
        } else {
            ["10.0.0.1:9", "10.0.0.2:80"]
        };
        let [client, server] = ends.map(|end| end.parse().expect("it is an address"));
        for (protocol, segment, entered_by) in
            [(Protocol::Tcp, Segment::Syn, Some("eth0".to_owned())), (Protocol::Udp, Segment::Datagram, None)]
        {
            let (flow, direction) = (Flow { protocol, client, server }, Direction::Request);
            let packet = Packet {
                flow,
                direction,
                segment,
                entered_by,
                uid: Some(0),
                gid: None,
                conntrack: None,
                dropped: None,
            };
            eval::evaluate(self, &AllLocal, &packet).expect("nothing here can fail to be read");
        }
    }
}

impl RulesetReader for World<'_> {
    fn owners(&self) -> Owners {
        Owners(tracer_plugins::signatures())
    }

    fn base_chains(&self) -> Arc<[BaseChain]> {
        self.bases.clone()
    }

    /// The kernel lets no rule name a chain that is missing, so here such a chain is empty.
    fn chain(&mut self, table: &Arc<Table>, name: &str) -> Result<Arc<Chain>, Error> {
        let empty = || Arc::new(Chain { table: table.clone(), name: name.to_owned(), rules: Vec::new() });
        self.jumps += 1;
        let found = self.chains.iter().find(|chain| chain.name == name && self.jumps <= MAX_JUMPS);
        Ok(found.cloned().unwrap_or_else(empty))
    }

    fn elements(&mut self, _: &Arc<Table>, set: &Set) -> Result<Arc<Elements>, Error> {
        Ok(self.sets.elements_of(set))
    }

    fn ipset(&mut self, _: &str) -> Option<Arc<IpSet>> {
        Some(Arc::new(ipset::decode([self.sets.ipset.clone()].into_iter())))
    }

    fn appeared(&self, _: Fingerprint) -> Option<Timestamp> {
        None
    }
}
