//! Counts the failures that got no report.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use aya::Ebpf;
use itertools::Itertools;
use tracer_common::limits::{LONGEST_JIFFY_NANOS, SPELL_JIFFIES, STRAY_SLOT};
use tracer_common::tables::{Account, ClientAccount};
use tracer_evidence::packet::{Attempt, Failure, Origin};

use crate::mapped::MappedArray;
use crate::slots::SlotTable;
use crate::{Error, decode};

/// How long after the last loss of a kind it is still shown.
const MEMORY_NANOS: u64 = 600_000_000_000;

/// Failures that have been counted, and are in no report.
pub struct Unreported {
    pub origin: Origin,
    /// Set if they are all one client's, beyond an uplink.
    pub client: Option<IpAddr>,
    /// Such a client's TCP handshakes.
    pub handshakes: u64,
    pub others: u64,
}

/// Why failures got no report. The text names the interface that they came by.
#[derive(PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Reason {
    #[strum(to_string = "from {0} were over its budget")]
    OverBudget(String),
    #[strum(to_string = "from {0} were over its budget or their clients'")]
    OverClientsBudgets(String),
    #[strum(to_string = "from {0} found the ring buffer full")]
    RingFull(String),
    #[strum(to_string = "found the agent's queue full")]
    QueueFull,
}

pub struct Losses {
    accounts: MappedArray<Account>,
    /// Each slot's account as it was last read.
    known: Vec<Account>,
    client_accounts: MappedArray<ClientAccount>,
    known_clients: Vec<ClientAccount>,
    pub read_at: u64,
    /// How many have found the agent's queue full since the start.
    pub unqueued: u64,
    /// How many, and when last.
    recent: BTreeMap<Reason, (u64, u64)>,
    /// Those that the agent has not yet been told of, and when the last was.
    untold: HashMap<(Origin, Option<IpAddr>), (Unreported, u64)>,
}

impl Losses {
    pub fn new(ebpf: &mut Ebpf) -> Result<Self, Error> {
        let (accounts, client_accounts) =
            (MappedArray::new(ebpf, "ACCOUNTS")?, MappedArray::new(ebpf, "CLIENT_ACCOUNTS")?);
        Ok(Self {
            known_clients: client_accounts.iter().map(|_| ClientAccount::default()).collect(),
            client_accounts,
            known: accounts.iter().map(|_| Account::default()).collect(),
            accounts,
            read_at: 0,
            unqueued: 0,
            recent: BTreeMap::new(),
            untold: HashMap::new(),
        })
    }

    /// Until when SYNs of this slot may have entered with no record.
    pub fn unrecorded_until(&self, slot: u32) -> u64 {
        let storm = self.accounts.get(slot).map(|account| account.syn_storm_at).filter(|at| *at != 0);
        storm.map_or(0, |at| at + 2 * SPELL_JIFFIES * LONGEST_JIFFY_NANOS)
    }

    /// Since the start: those over their budget, and those that found the ring buffer full.
    pub fn in_kernel(&self) -> (u64, u64) {
        let of_clients: u64 = self.known_clients.iter().map(|it| it.handshakes + it.others).sum();
        let sum = |count: fn(&Account) -> u64| self.known.iter().map(count).sum::<u64>();
        (of_clients + sum(|it| it.over_budget), sum(|it| it.overflowed))
    }

    /// The kernel has reported it, and the agent has no room for it.
    pub fn add_unqueued(&mut self, failure: &Failure, now: u64) {
        let (Attempt { origin, flow, .. }, count) = (&failure.attempt, failure.count);
        let client = matches!(origin, Origin::Remote { .. }).then(|| flow.client.ip());
        let handshakes = if client.is_some() && failure.is_of_handshake() { count } else { 0 };
        let lost = Unreported { origin: origin.clone(), client, handshakes, others: count - handshakes };
        self.unqueued += count;
        self.note(Some(lost), Reason::QueueFull, count, now);
    }

    fn add(&mut self, origin: Option<&Origin>, reason: Reason, others: u64, now: u64) {
        let lost = origin.cloned().map(|origin| Unreported { origin, client: None, handshakes: 0, others });
        self.note(lost, reason, others, now);
    }

    fn note(&mut self, lost: Option<Unreported>, reason: Reason, count: u64, now: u64) {
        let (total, last) = self.recent.entry(reason).or_default();
        (*total, *last) = (*total + count, now);
        let Some(mut lost) = lost else { return };
        let key = (lost.origin.clone(), lost.client);
        if let Some((earlier, _)) = self.untold.get(&key) {
            lost.handshakes += earlier.handshakes;
            lost.others += earlier.others;
        }
        self.untold.insert(key, (lost, now));
    }

    fn update_clients(&mut self, slots: &SlotTable, now: u64) {
        for index in 0..self.known_clients.len() as u32 {
            let Some(account) = self.client_accounts.get(index) else { continue };
            let before = std::mem::replace(&mut self.known_clients[index as usize], account);
            let handshakes = account.handshakes.saturating_sub(before.handshakes);
            let others = account.others.saturating_sub(before.others);
            if handshakes + others > 0 {
                let (slot, client) = (account.slot as u32, Some(decode::address(account.address)));
                let lost = slots.holder(slot).cloned().map(|origin| Unreported {
                    origin,
                    client,
                    handshakes,
                    others,
                });
                let reason = Reason::OverClientsBudgets(slots.describe(slot).to_owned());
                self.note(lost, reason, handshakes + others, now);
            }
        }
    }

    pub fn update(&mut self, slots: &SlotTable, now: u64) {
        self.read_at = now;
        let leases = slots.leases().map(|(origin, lease)| (Some(origin), lease.slot));
        for (origin, slot) in leases.chain([(None, STRAY_SLOT)]) {
            let Some(account) = self.accounts.get(slot) else { continue };
            let before = std::mem::replace(&mut self.known[slot as usize], account);
            let from = || slots.describe(slot).to_owned();
            if account.over_budget > before.over_budget {
                self.add(origin, Reason::OverBudget(from()), account.over_budget - before.over_budget, now);
            }
            if account.overflowed > before.overflowed {
                self.add(origin, Reason::RingFull(from()), account.overflowed - before.overflowed, now);
            }
        }
        self.update_clients(slots, now);
        self.recent.retain(|_, (_, last)| now < *last + MEMORY_NANOS);
        self.untold.retain(|_, (_, last)| now < *last + MEMORY_NANOS);
    }

    pub fn take_untold(&mut self) -> Vec<Unreported> {
        self.untold.drain().map(|(_, (lost, _))| lost).collect()
    }

    /// Each as a clause, such as `12 from pod shop/api found the ring buffer full`.
    pub fn recent(&self) -> Vec<String> {
        // Only the first few are shown. A full buffer can cost any pod a report, so that comes first.
        let all = self.recent.iter().map(|(reason, (count, _))| (reason, *count));
        let is_full = |reason: &Reason| matches!(reason, Reason::RingFull(_) | Reason::QueueFull);
        let sorted = all.sorted_by_key(|(reason, count)| (!is_full(reason), Reverse(*count)));
        sorted.map(|(reason, count)| format!("{count} {reason}")).collect()
    }
}
