//! A namespace's rules as they are during one call, and what is kept between calls.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rustix::net::AddressFamily;
use tracer_evidence::rules::{Inventory, RuleCount};
use tracer_limit::TokenBucket;

use super::cpu::{CpuBudgets, thread_time};
use super::generations::{Generations, Version};
use super::netfilter::Netfilter;
use super::past::SavedRuleset;
use super::{Snapshot, legacy, nft};
use crate::Error;
use crate::ages::{Ages, Fingerprint};
use crate::decode::legacy::{Info, LegacyTable};
use crate::edits::Edits;
use crate::eval::RulesetReader;
use crate::model::{BaseChain, Chain, Elements, IpSet, Set, Table};
use crate::owner::Owners;
use crate::prelude::*;

/// How often a call starts again because the rules changed under it.
const ATTEMPTS: usize = 8;
/// After a refresh that read rules, the next waits this many times as long as that one took.
const BACKOFF_FACTOR: u32 = 200;
/// The longest such wait. It is also how often legacy tables are read although their sizes are the same.
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// Legacy tables up to this size are read at every refresh.
const SMALL_TABLES: usize = 64 << 10;

/// A set with more elements is read only when a packet needs it.
const MAX_KEPT_ELEMENTS: usize = 16_384;

/// Why the rules are read between refreshes. Each has its own part of a core.
#[derive(Clone, Copy)]
pub enum Trigger {
    Change,
    Drop,
}

pub type Named<T> = HashMap<(Arc<Table>, String), Arc<T>>;

/// nftables at one generation.
#[derive(Default)]
struct Generation {
    number: Option<u32>,
    snapshot: Arc<Snapshot>,
    /// The per-Service chains that packets have needed.
    chains: Named<Chain>,
    elements: Named<Elements>,
}

#[derive(Default)]
pub struct RulesetCache {
    owners: Owners,
    /// Tells this namespace from a later one with the same inode.
    cookie: [u8; 8],
    nft: Generation,
    nft_ages: Ages,
    legacy_ages: Ages,
    nft_edits: Edits,
    legacy_edits: Edits,
    /// What the legacy tables looked like when they were last read.
    legacy_seen: Option<(Vec<Info>, Instant)>,
    next_refresh: Option<Instant>,
    generations: Generations<Arc<SavedRuleset>>,
    huge_sets: HashSet<(Arc<Table>, String)>,
    budgets: CpuBudgets,
}

impl RulesetCache {
    pub fn new(owners: Owners) -> Self {
        Self { owners, ..Self::default() }
    }

    /// Runs `work` on rules that did not change from its start to its end.
    pub fn with_view<T>(&mut self, mut work: impl FnMut(&mut View) -> Result<T, Error>) -> Result<T, Error> {
        self.check_identity();
        for _ in 0..ATTEMPTS {
            let mut netfilter = Netfilter::open()?;
            let (began, number) = (Timestamp::now(), netfilter.generation()?);
            let result = self
                .update_nft(&mut netfilter, number)
                .and_then(|()| work(&mut View::new(self, &mut netfilter, began)?));
            if netfilter.generation()? == number && !matches!(result, Err(Error::Changing)) {
                return result;
            }
        }
        Err(Error::Changing)
    }

    /// Looks for new rules, unless the last look was so costly that the next is not due yet.
    pub fn refresh(&mut self) -> Result<(), Error> {
        let (start, before) = (Instant::now(), thread_time());
        if self.next_refresh.is_some_and(|until| start < until) {
            return Ok(());
        }
        self.check_identity();
        let (began, mut netfilter) = (Timestamp::now(), Netfilter::open()?);
        let result = netfilter.generation().and_then(|number| self.update_nft(&mut netfilter, number));
        let infos: Vec<_> = legacy::tables().iter().filter_map(|table| legacy::info(table).ok()).collect();
        let is_large = infos.iter().map(Info::size).sum::<usize>() > SMALL_TABLES;
        let is_same =
            self.legacy_seen.as_ref().is_some_and(|(seen, at)| *seen == infos && at.elapsed() < MAX_BACKOFF);
        let is_due = result.is_ok() && !(is_large && is_same);
        let result = if is_due { View::new(self, &mut netfilter, began).map(drop) } else { result };

        self.next_refresh =
            Some(start + (thread_time().saturating_sub(before) * BACKOFF_FACTOR).min(MAX_BACKOFF));
        match result {
            Err(Error::Changing) => Ok(()),
            other => other,
        }
    }

    /// Keeps the rules as they are now, or only their number if such looks have cost too much lately.
    pub fn capture(&mut self, trigger: Trigger) -> Result<(), Error> {
        let (start, before) = (Instant::now(), thread_time());
        if !self.budget(trigger).has_token(start) {
            self.check_identity();
            self.generations.note(Netfilter::open()?.generation()?, Timestamp::now());
            return Ok(());
        }
        let captured = self.with_view(|_| Ok(()));
        self.budget(trigger).take_time(start, thread_time().saturating_sub(before));
        captured
    }

    fn budget(&mut self, trigger: Trigger) -> &mut TokenBucket {
        match trigger {
            Trigger::Change => &mut self.budgets.changes,
            Trigger::Drop => &mut self.budgets.drops,
        }
    }

    pub fn generation_at(&self, at: Timestamp) -> u64 {
        self.generations.number(at)
    }

    pub fn take_edits(&mut self) -> Vec<(Timestamp, What)> {
        [self.nft_edits.take(), self.legacy_edits.take()].concat()
    }

    fn check_identity(&mut self) {
        let mut cookie = [0; 8];
        let asked = legacy::socket(AddressFamily::INET).and_then(|socket| {
            legacy::socket_option(&socket, libc::SOL_SOCKET, libc::SO_NETNS_COOKIE, &mut cookie)
        });
        if asked.is_ok() && cookie != self.cookie {
            *self = Self { cookie, ..Self::new(self.owners) };
        }
    }

    fn update_nft(&mut self, netfilter: &mut Netfilter, number: Option<u32>) -> Result<(), Error> {
        if number == self.nft.number {
            self.nft_ages.confirm(Timestamp::now());
            return Ok(());
        }
        let since = self.generations.note(number, Timestamp::now());
        self.nft = Generation::default();
        let (snapshot, present) = nft::snapshot(self.owners, netfilter)?;
        let elements = self.read_sets(netfilter);
        if netfilter.generation()? != number {
            return Err(Error::Changing);
        }
        self.nft_ages.update(present.into_iter(), since);
        self.nft_edits.update(self.owners, &snapshot, since);
        self.nft = Generation { number, snapshot: Arc::new(snapshot), elements, ..Generation::default() };
        Ok(())
    }

    /// A set that cannot be read fails the call that needs it, and no other.
    fn read_sets(&mut self, netfilter: &mut Netfilter) -> Named<Elements> {
        let (mut read, known_huge) = (Named::new(), std::mem::take(&mut self.huge_sets));
        for (table, set) in netfilter.named_sets().into_iter().filter(|(_, set)| !set.is_volatile()) {
            let key = (table, set.name.clone());
            match (!known_huge.contains(&key)).then(|| netfilter.elements(&key.0, &set)) {
                Some(Ok(elements)) if elements.sorted.len() <= MAX_KEPT_ELEMENTS => {
                    read.insert(key, Arc::new(elements));
                }
                Some(Err(Error::Changing)) => {}
                _ => _ = self.huge_sets.insert(key),
            }
        }
        read
    }

    fn keep(&mut self, version: Version, legacy: &Arc<Snapshot>, began: Timestamp) {
        if !self.generations.confirm(version, began) {
            let kept = SavedRuleset {
                nft: self.nft.snapshot.clone(),
                legacy: legacy.clone(),
                elements: self.nft.elements.clone(),
                appeared: self.nft_ages.dated().chain(self.legacy_ages.dated()).collect(),
            };
            self.generations.add(version, Timestamp::now(), kept.size(), Arc::new(kept));
        }
    }
}

pub struct View<'a> {
    cache: &'a mut RulesetCache,
    netfilter: &'a mut Netfilter,
    bases: Arc<[BaseChain]>,
    /// Legacy tables and ipsets announce no change, so each call reads them anew.
    legacy_tables: Vec<LegacyTable>,
    legacy: Arc<Snapshot>,
    legacy_chains: Named<Chain>,
    ipsets: HashMap<String, Option<Arc<IpSet>>>,
    volatile: Named<Elements>,
}

impl<'a> View<'a> {
    /// `began` is from just before nftables' generation was read.
    fn new(
        cache: &'a mut RulesetCache,
        netfilter: &'a mut Netfilter,
        began: Timestamp,
    ) -> Result<Self, Error> {
        let (mut infos, mut legacy_tables) = (Vec::new(), Vec::new());
        for table in legacy::tables() {
            let read = legacy::info(&table)
                .and_then(|info| Ok((legacy::read_table(&table, &info, netfilter)?, info)));
            match read {
                Ok((table, info)) => {
                    legacy_tables.push(table);
                    infos.push(info);
                }
                Err(error @ Error::Read { .. }) => netfilter.problems.push(error.to_string()),
                Err(error) => return Err(error),
            }
        }
        let (legacy, present) = legacy::snapshot(cache.owners, &legacy_tables, netfilter);
        let (legacy, hash) = (Arc::new(legacy), (!present.is_empty()).then(|| Fingerprint::of(&present).0));
        cache.legacy_ages.update(present.into_iter(), Timestamp::now());
        cache.legacy_edits.update(cache.owners, &legacy, Timestamp::now());
        cache.legacy_seen = Some((infos, Instant::now()));
        cache.keep(Version { nft: cache.nft.number, legacy: hash }, &legacy, began);
        let bases = cache.nft.snapshot.bases.iter().chain(&legacy.bases).cloned().collect();
        let (legacy_chains, ipsets, volatile) = Default::default();
        Ok(Self { cache, netfilter, bases, legacy_tables, legacy, legacy_chains, ipsets, volatile })
    }

    pub(super) fn generations(&self) -> &Generations<Arc<SavedRuleset>> {
        &self.cache.generations
    }

    pub fn inventory(&self) -> Inventory {
        let snapshots = [&self.cache.nft.snapshot, &self.legacy];
        let counts = snapshots.iter().flat_map(|snapshot| &snapshot.counts);
        let counts = counts
            .map(|((backend, owner), &rules)| RuleCount { backend: *backend, owner: owner.clone(), rules })
            .collect();
        let problems = self.cache.nft.snapshot.problems.iter().chain(&self.netfilter.problems);
        Inventory { counts, unreadable: problems.cloned().sorted().dedup().collect() }
    }

    /// The tables and names of all chains, the per-Service ones too.
    pub fn chain_names(&mut self) -> Result<Vec<(Arc<Table>, String)>, Error> {
        let mut names = Vec::new();
        if self.cache.nft.number.is_some() {
            for (table, headers) in nft::list_chains(self.netfilter)? {
                names.extend(headers.into_iter().map(|(name, _)| (table.clone(), name)));
            }
        }
        for legacy in &self.legacy_tables {
            names.extend(legacy.chain_names().map(|name| (legacy.table.clone(), name.to_owned())));
        }
        Ok(names)
    }

    fn read_chain(&mut self, table: &Arc<Table>, name: &str) -> Result<Chain, Error> {
        let Some(legacy) = self.legacy_tables.iter().find(|legacy| legacy.table == *table) else {
            return nft::chain(self.netfilter, table, name);
        };
        let index = legacy.chain_names().position(|each| each == name).ok_or(Error::Changing)?;
        legacy.chain(index, &mut self.netfilter.references(table)).ok_or(Error::Changing)
    }

    fn chains_read(&mut self, table: &Table) -> &mut Named<Chain> {
        let is_legacy = table.backend == Backend::IptablesLegacy;
        if is_legacy { &mut self.legacy_chains } else { &mut self.cache.nft.chains }
    }
}

impl RulesetReader for View<'_> {
    fn owners(&self) -> Owners {
        self.cache.owners
    }

    fn base_chains(&self) -> Arc<[BaseChain]> {
        self.bases.clone()
    }

    fn chain(&mut self, table: &Arc<Table>, name: &str) -> Result<Arc<Chain>, Error> {
        let snapshots = [&self.cache.nft.snapshot, &self.legacy];
        if let Some(chain) = snapshots.iter().find_map(|snapshot| snapshot.chain(table, name)) {
            return Ok(chain);
        }
        let key = (table.clone(), name.to_owned());
        if let Some(chain) = self.chains_read(table).get(&key) {
            return Ok(chain.clone());
        }
        let chain = Arc::new(self.read_chain(table, name)?);
        self.chains_read(table).insert(key, chain.clone());
        Ok(chain)
    }

    fn elements(&mut self, table: &Arc<Table>, set: &Set) -> Result<Arc<Elements>, Error> {
        let known = if set.is_volatile() { &mut self.volatile } else { &mut self.cache.nft.elements };
        let key = (table.clone(), set.name.clone());
        if let Some(elements) = known.get(&key) {
            return Ok(elements.clone());
        }
        let elements = Arc::new(self.netfilter.elements(table, set)?);
        known.insert(key, elements.clone());
        Ok(elements)
    }

    fn ipset(&mut self, name: &str) -> Option<Arc<IpSet>> {
        let read = || self.netfilter.ipset(name).ok().map(Arc::new);
        self.ipsets.entry(name.to_owned()).or_insert_with(read).clone()
    }

    fn appeared(&self, fingerprint: Fingerprint) -> Option<Timestamp> {
        self.cache.nft_ages.appeared(fingerprint).or_else(|| self.cache.legacy_ages.appeared(fingerprint))
    }
}
