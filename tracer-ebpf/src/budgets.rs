//! How many reports each origin may have in a second.

use tracer_common::limits::{Budget, CLIENT_FAILURES, NODE_SLOT, QUIET_FAILURES, REMOTE_CLIENTS, WIDE_SLOTS};
use tracer_common::packet::TCP;

use crate::fast_path;
use crate::kernel::{add, layout, mix};
use crate::maps::{ACCOUNTS, CLIENT_ACCOUNTS, element};
use crate::work::{Work, fate};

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
    if slot != NODE_SLOT && slot < WIDE_SLOTS {
        let spent = charge_client(work);
        if spent > CLIENT_FAILURES {
            return false;
        }
        if spent != 0 && spent <= QUIET_FAILURES && afford(slot, Budget::Quiet, now) {
            return true;
        }
    }
    if afford(slot, Budget::Failure, now) {
        return true;
    }
    work.fate = fate::OVER_BUDGET;
    if let Some(account) = element(&ACCOUNTS, slot) {
        add(&mut account.over_budget, work.event.weight.into());
    }
    false
}

/// How many failures its client has had in this second, this one included; 0 if another client has the account.
#[inline(always)]
fn charge_client(work: &mut Work) -> u32 {
    let (address, second) = (work.event.first.client, fast_path::seconds(work.event.sighting.at));
    let index = mix(mix(layout!(hash_seed), address[0]), address[1]) as u32 % REMOTE_CLIENTS;
    let Some(account) = element(&CLIENT_ACCOUNTS, index) else { return 0 };
    let is_anothers = (account.address[0] ^ address[0]) | (account.address[1] ^ address[1]) != 0;
    // The agent reads a count within seconds, and must find its owner's address beside it.
    if is_anothers && second.wrapping_sub(account.spending.second) < 4 {
        return 0;
    }
    if account.spending.second != second {
        (account.address, account.slot) = (address, work.payer.into());
        (account.spending.second, account.spending.events) = (second, 0);
    }
    if account.spending.events < CLIENT_FAILURES {
        account.spending.events += 1;
        return account.spending.events;
    }
    (work.fate, work.client_account) = (fate::OVER_CLIENT_BUDGET, index);
    if work.event.steps.last.protocol == TCP {
        add(&mut account.handshakes, work.event.weight.into());
    } else {
        add(&mut account.others, work.event.weight.into());
    }
    CLIENT_FAILURES + 1
}
