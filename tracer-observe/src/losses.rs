//! Counts the failures that got no report.

use std::collections::BTreeMap;

use aya::maps::{Array, MapData};
use tracer_common::limits::SLOTS;
use tracer_common::tables::Account;

use crate::roster::Roster;

/// How long after the last loss of a kind it is still shown.
const MEMORY_NANOS: u64 = 600_000_000_000;

pub struct Losses {
    accounts: Array<MapData, Account>,
    /// Each slot's account as it was last read.
    known: Vec<Account>,
    pub read_at: u64,
    /// By what happened to them: how many, and when last.
    recent: BTreeMap<String, (u64, u64)>,
}

impl Losses {
    pub fn new(accounts: Array<MapData, Account>) -> Self {
        Self {
            accounts,
            known: vec![Account::default(); SLOTS as usize],
            read_at: 0,
            recent: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, fate: String, count: u64, now: u64) {
        if count > 0 {
            let (total, last) = self.recent.entry(fate).or_default();
            (*total, *last) = (*total + count, now);
        }
    }

    pub fn update(&mut self, roster: &Roster, now: u64) {
        self.read_at = now;
        for slot in 0..SLOTS {
            let Ok(account) = self.accounts.get(&slot, 0) else { continue };
            let before = std::mem::replace(&mut self.known[slot as usize], account);
            let over_budget = account.over_budget.saturating_sub(before.over_budget);
            if over_budget > 0 {
                self.add(format!("from {} were over its budget", roster.describe(slot)), over_budget, now);
            }
            self.add(
                "found the ring buffer full".into(),
                account.overflowed.saturating_sub(before.overflowed),
                now,
            );
        }
        self.recent.retain(|_, (_, last)| now < *last + MEMORY_NANOS);
    }

    /// Each as a clause, such as `12 found the ring buffer full`.
    pub fn recent(&self) -> Vec<String> {
        self.recent.iter().map(|(fate, (count, _))| format!("{count} {fate}")).collect()
    }
}
