//! How many reports each origin may have in a second.

use tracer_common::hash;
use tracer_common::limits::{
    Budget, CLIENT_FAILURES, NODE_SLOT, QUIET_FAILURES, REMOTE_CLIENTS, WAYS, WIDE_SLOTS,
};
use tracer_common::packet::{Address, TCP};
use tracer_common::tables::ClientAccount;

use crate::fast_path;
use crate::kernel::{add, layout};
use crate::maps::{ACCOUNTS, CLIENT_ACCOUNTS, element};
use crate::work::{Work, fate};

/// The agent reads a client's count within this time, and must find its address beside it.
const HELD_SECONDS: u32 = 4;

/// Takes one event from a slot's budget, if any is left in this second.
#[inline(always)]
pub fn afford(slot: u32, budget: Budget, now: u64) -> bool {
    let Some(account) = element(&ACCOUNTS, slot) else { return false };
    let spending = &mut account.spending[budget as usize];
    if spending.second != fast_path::seconds(now) {
        spending.second = fast_path::seconds(now);
        spending.events = 0;
    }
    let affordable = spending.events < budget.per_second(slot);
    if affordable {
        spending.events += 1;
    }
    affordable
}

/// Pays for a failure that is no repeat. One that cannot be paid for is counted, and gets its fate.
#[inline(never)]
pub fn afford_failure(work: &mut Work) -> bool {
    let (slot, now) = (work.payer, work.event.sighting.at);
    let client = if slot != NODE_SLOT && slot < WIDE_SLOTS { client_account(work) } else { None };
    let Some(client) = client else {
        let is_paid = afford(slot, Budget::Failure, now);
        if let Some(account) = element(&ACCOUNTS, slot).filter(|_| !is_paid) {
            work.fate = fate::OVER_BUDGET;
            add(&mut account.over_budget, work.event.weight.into());
        }
        return is_paid;
    };
    if client.spending.events < CLIENT_FAILURES {
        client.spending.events += 1;
        let is_quiet = client.spending.events <= QUIET_FAILURES;
        if (is_quiet && afford(slot, Budget::Quiet, now)) || afford(slot, Budget::Failure, now) {
            return true;
        }
    }
    // Also when only the uplink's budget is spent: the client's own node may be counting these too.
    work.fate = fate::OVER_CLIENT_BUDGET;
    let is_handshake = work.event.steps.last.protocol == TCP;
    add(if is_handshake { &mut client.handshakes } else { &mut client.others }, work.event.weight.into());
    false
}

/// That of the failure's client, for this second. `None` if other clients hold all that it may take.
#[inline(always)]
fn client_account(work: &mut Work) -> Option<&'static mut ClientAccount> {
    let (address, second) = (work.event.first.client, fast_path::seconds(work.event.sighting.at));
    work.client_account = account_index(&work.event.first.client);
    let account = element(&CLIENT_ACCOUNTS, work.client_account)?;
    if !is_of(account, &address) && second.wrapping_sub(account.spending.second) < HELD_SECONDS {
        return None;
    }
    if account.spending.second != second {
        (account.address, account.slot) = (address, work.payer.into());
        (account.spending.second, account.spending.events) = (second, 0);
    }
    Some(account)
}

/// The client's own, or else the one that has been quiet longest.
#[inline(never)]
fn account_index(address: &Address) -> u32 {
    let start = hash::place(hash::of_address(layout!(hash_seed), address), REMOTE_CLIENTS / WAYS) * WAYS;
    let mut oldest = u64::MAX;
    for way in 0..WAYS {
        let Some(account) = CLIENT_ACCOUNTS.get(start + way) else { break };
        if is_of(account, address) {
            return start + way;
        }
        oldest = oldest.min(u64::from(account.spending.second) << 32 | u64::from(way));
    }
    start + oldest as u32 % WAYS
}

#[inline(always)]
fn is_of(account: &ClientAccount, address: &Address) -> bool {
    (account.address[0] ^ address[0]) | (account.address[1] ^ address[1]) == 0
}
