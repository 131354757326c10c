//! Sends failures to the agent, with repeats folded and within each slot's budget.

use tracer_common::limits::{
    Budget, FAILURE_FOLDS, FOLD_NANOS, FOLDS_PER_SLOT, ROUTINE_FOLDS, TOLD_CONNECTIONS, TOLD_DATAGRAMS, WAYS,
};
use tracer_common::packet::{Sender, TCP, place, segment};
use tracer_common::tables::{Event, Fold, Handshake, ending};

use crate::budgets::{afford, afford_failure};
use crate::kernel::{add, layout, mix};
use crate::maps::{ACCOUNTS, FAILURES, FOLDS, element};
use crate::work::{Work, fate};
use crate::{counted, sender, words};

/// Reports that an attempt failed in this way, unless that is no news. Only its first failure counts.
#[inline(never)]
pub fn attempt(work: &mut Work, entry: &mut Handshake, failure: u8) {
    let reported = entry.reported;
    if failure == ending::UNANSWERED && reported != 0 {
        return;
    }
    if failure != ending::DROPPED || !matches!(entry.ending, ending::REFUSED | ending::ICMP) {
        entry.ending = failure;
    }
    entry.reported |= 1 << failure;
    if entry.reported == reported {
        return;
    }
    describe(&mut work.event, entry);
    work.event.weight = (reported == 0).into();
    counted::insert(&work.event.first, work.event.steps.sequence, work.event.sighting.at);
    // Nobody but its client makes an attempt, so the client pays even when the answer tells of it.
    fold(work, entry.slot);
}

/// Reports the drop that has just begun this attempt. Another CPU may be taking the same entry, so neither the
/// count nor whose it is depends on it.
#[inline(never)]
pub fn first_drop(work: &mut Work, entry: &mut Handshake) {
    (entry.ending, entry.reported) = (ending::DROPPED, 1 << ending::DROPPED);
    let event = &mut work.event;
    describe_way(event, entry);
    (event.started, event.origin) = (event.sighting.at, work.source);
    event.ending = ending::DROPPED.into();
    event.weight = counted::insert(&event.first, event.sighting.sequence, event.sighting.at).into();
    fold(work, work.source);
}

/// Reports the SYN that a socket has sent again. The socket says whose it is, since the entry may be another's by now.
#[inline(never)]
pub fn first_retry(work: &mut Work, entry: &Handshake) {
    let event = &mut work.event;
    describe_way(event, entry);
    (event.started, event.origin, event.steps.sequence) =
        (entry.started, work.source, event.sighting.sequence);
    (event.ending, event.weight) = (ending::UNANSWERED.into(), 1);
    counted::insert(&event.first, event.sighting.sequence, event.sighting.at);
    fold(work, work.source);
}

/// Reports a routine drop that follows an attempt, such as that of the reset that refused it.
#[inline(always)]
pub fn aftermath(work: &mut Work, entry: &Handshake) {
    describe(&mut work.event, entry);
    work.event.ending = ending::DROPPED.into();
    work.event.weight = (entry.reported == 0).into();
    fold(work, work.source);
}

/// Reports a hairpin that worked. It is folded and paid for as routine, so it crowds out no failure.
#[inline(always)]
pub fn hairpin(work: &mut Work, entry: &Handshake) {
    describe(&mut work.event, entry);
    work.event.routine = 1;
    work.event.weight = 1;
    fold(work, entry.slot);
}

/// Reports a failure that belongs to no handshake. The caller has set its origin.
#[inline(never)]
pub fn lone(work: &mut Work, failure: u8) {
    let mut sender = Sender::default();
    sender::identify(work, &mut sender);
    work.event.sender = sender;
    work.event.started = work.event.sighting.at;
    work.event.ending = failure.into();
    work.event.weight = 1;
    fold(work, work.source);
}

#[inline(always)]
fn describe(event: &mut Event, entry: &Handshake) {
    words::copy(&mut event.first, &entry.first);
    describe_way(event, entry);
    (event.started, event.origin, event.ending) = (entry.started, entry.slot, entry.ending.into());
}

#[inline(always)]
fn describe_way(event: &mut Event, entry: &Handshake) {
    let steps = &mut event.steps;
    words::copy(&mut steps.last, &entry.last);
    (steps.left_at, steps.sequence, steps.conntrack_mark) =
        (entry.left_at, entry.sequence, entry.conntrack_mark);
    (steps.answer_entered_at, steps.answer_left_at) = (entry.answer_entered_at, entry.answer_left_at);
    (steps.entry_ifindex, steps.exit_ifindex) = (entry.entry_ifindex, entry.exit_ifindex);
    steps.answer_ifindex = entry.answer_ifindex;
    (steps.awaits_answer, steps.tracked) = (entry.awaits_answer.into(), entry.tracked.into());
    words::copy(&mut event.answer, &entry.answer);
    words::copy(&mut event.sender, &entry.sender);
}

/// Equal for failures that differ only in the client's port.
#[inline(never)]
fn fold_key(event: &Event) -> u64 {
    let (flow, sighting) = (&event.first, &event.sighting);
    let mut key = layout!(hash_seed);
    for word in [flow.client[0], flow.client[1], flow.server[0], flow.server[1]] {
        key = mix(key, word);
    }
    key = mix(key, u64::from(flow.server_port) << 32 | u64::from(flow.protocol));
    // Of a failure that is no attempt's, only conntrack knows the backend.
    for backend in [&event.steps.last, &sighting.conntrack.translated] {
        key = mix(mix(key, backend.server[0]), backend.server[1] ^ u64::from(backend.server_port));
    }
    key = mix(key, u64::from(event.origin) << 32 | u64::from(event.ending));
    key = mix(key, u64::from(event.sender.mount_ns) << 8 | u64::from(event.answer.icmp_code));
    if sighting.place == place::DROPPED {
        key = mix(key, sighting.drop.location);
        key = mix(key, u64::from(sighting.drop.reason) << 32 | u64::from(sighting.netns));
        key = mix(key, u64::from(sighting.reply) << 8 | u64::from(sighting.segment.kind));
    }
    key
}

/// The entry of the slot's fold table that has this key, or else the one that has been quiet longest.
#[inline(never)]
fn fold_index(event: &Event, slot: u32) -> u32 {
    let hash = event.fold_key as u32;
    let bucket = if event.routine == 0 {
        hash % (FAILURE_FOLDS / WAYS)
    } else {
        FAILURE_FOLDS / WAYS + hash % (ROUTINE_FOLDS / WAYS)
    };
    let start = slot * FOLDS_PER_SLOT + bucket * WAYS;
    let mut oldest = u64::MAX;
    for way in 0..WAYS {
        let Some(fold) = FOLDS.get(start + way) else { break };
        if fold.key == event.fold_key {
            return start + way;
        }
        oldest = oldest.min(fold.reported_at & !u64::from(WAYS - 1) | u64::from(way));
    }
    start + oldest as u32 % WAYS
}

/// Whether a repeat gets a report of its own, so that the agent can tell its connection from the others.
#[inline(never)]
fn tells_repeat(work: &Work, fold: &mut Fold) -> bool {
    let event = &work.event;
    let is_same_connection =
        work.kind() == segment::OTHER_TCP && fold.client_port == u32::from(event.first.client_port);
    let most = if event.first.protocol == TCP { TOLD_CONNECTIONS } else { TOLD_DATAGRAMS };
    // A rule sends its refusal first, so the drop that follows is news though it counts nothing.
    let is_news = event.weight != 0 || event.sighting.place == place::DROPPED;
    if event.routine != 0 || !is_news || is_same_connection || fold.told >= most {
        return false;
    }
    fold.told += 1;
    afford(work.payer, Budget::Repeat, event.sighting.at)
}

#[inline(never)]
fn fold(work: &mut Work, slot: u32) {
    work.payer = slot;
    let event = &mut work.event;
    event.fold_key = fold_key(event);
    event.fold_index = fold_index(event, slot);
    let Some(fold) = element(&FOLDS, event.fold_index) else { return };
    let (now, weight) = (event.sighting.at, u64::from(event.weight));
    let is_known = fold.key == event.fold_key;
    let is_repeat = is_known && now < fold.reported_at + FOLD_NANOS;
    if is_repeat && !tells_repeat(work, fold) {
        work.fate = fate::FOLDED;
        return add(&mut fold.total, weight);
    }
    // The report that opens a known kind's next second is free: the size of the table bounds those.
    if !is_known
        && !if work.event.routine == 0 { afford_failure(work) } else { afford(slot, Budget::Routine, now) }
    {
        return;
    }
    let event = &mut work.event;
    let Some(account) = element(&ACCOUNTS, slot) else { return };
    let Some(mut room) = FAILURES.reserve::<Event>(0) else {
        return add(&mut account.overflowed, if event.routine == 0 { weight } else { 0 });
    };
    if !is_repeat {
        (fold.key, fold.reported_at, fold.told) = (event.fold_key, now, 0);
    }
    fold.client_port = event.first.client_port.into();
    event.fold_total = fold.total;
    room.write(*event);
    room.submit(0);
    #[cfg(feature = "debug-log")]
    aya_log_ebpf::debug!((), "slot {}: ending {} on port {}", slot, event.ending, event.first.server_port);
}
