//! Compares every rule's text with what its own tool prints.

use std::collections::BTreeMap;

use tracer_evidence::rules::Backend;

use super::{Node, run};

/// The rules of each chain, by family, table and chain.
type Listing = BTreeMap<(String, String, String), Vec<String>>;

/// A back end's own commands.
#[derive(Clone, Copy, PartialEq)]
pub struct Tool(pub Backend);

impl Tool {
    fn iptables(self, ipv6: bool, command: &str) -> String {
        let flavour = if self.0 == Backend::IptablesLegacy { "legacy" } else { "nft" };
        format!("ip{}tables-{flavour}-{command}", if ipv6 { "6" } else { "" })
    }

    pub fn load(self, ipv6: bool, rules: &str) {
        match self.0 {
            Backend::Nftables => run("nft -f -", rules),
            _ => run(&self.iptables(ipv6, "restore"), rules),
        };
    }

    fn listing(self) -> Listing {
        let mut listing = Listing::new();
        let mut add = |family: &str, table: &str, chain: &str, rule: &str| {
            listing.entry((family.into(), table.into(), chain.into())).or_default().push(rule.into());
        };
        if self.0 == Backend::Nftables {
            let (mut table, mut chain) = (["", ""], "");
            for line in run("nft --stateless --handle list ruleset", "").lines() {
                match line.split_whitespace().collect::<Vec<_>>()[..] {
                    ["table", family, name, ..] => table = [family, name],
                    ["chain", name, ..] => chain = name,
                    _ => match line.strip_prefix("\t\t").and_then(|rule| rule.rsplit_once(" # handle ")) {
                        Some((rule, _)) => add(table[0], table[1], chain, rule),
                        None => continue,
                    },
                }
            }
            return listing;
        }
        for (family, ipv6) in [("ip", false), ("ip6", true)] {
            let mut table = "";
            for line in run(&self.iptables(ipv6, "save"), "").lines() {
                table = line.strip_prefix('*').unwrap_or(table);
                if line.starts_with("-A ") {
                    add(family, table, line.split(' ').nth(1).unwrap(), line);
                }
            }
        }
        listing
    }

    /// Returns how many rules were compared. nft also lists the tables of iptables-nft, which are left out.
    pub fn assert_prints_alike(self, node: &Node) -> usize {
        let (mut ours, mut theirs) = (Listing::new(), self.listing());
        for rule in node.rules.listing(node.host.node()).unwrap() {
            let chain = (rule.family, rule.table, rule.chain);
            if rule.backend == self.0 {
                ours.entry(chain).or_default().push(rule.text);
            } else if (self.0, rule.backend) == (Backend::Nftables, Backend::IptablesNft) {
                theirs.remove(&chain);
            }
        }
        let lengths = |listing: &Listing| {
            Vec::from_iter(listing.iter().map(|(chain, rules)| (chain.clone(), rules.len())))
        };
        assert_eq!(lengths(&ours), lengths(&theirs));
        let pairs = ours.values().flatten().zip(theirs.values().flatten());
        let differing = pairs.filter(|(ours, theirs)| ours != theirs);
        let report: String =
            differing.map(|(ours, theirs)| format!("\n  ours: {ours}\ntheirs: {theirs}")).collect();
        assert!(report.is_empty(), "rules print differently:{report}");
        ours.values().map(Vec::len).sum()
    }
}
