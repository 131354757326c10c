//! Turns the running totals of the kernel's aggregation table into counts.
//!
//! The kernel reports a failure and its first repeats, and for the rest of a second only adds to a total. That
//! is picked up by the next report from that entry, or by a reading once the second is over.

use std::collections::HashMap;

use tracer_common::limits::{FOLD_NANOS, LONGEST_JIFFY_NANOS, SPELL_JIFFIES};
use tracer_common::tables::{Event, Fold};

/// Outlasts the time in which a storm's drops are added with no look at the clock.
const GRACE_NANOS: u64 = (SPELL_JIFFIES + 4) * LONGEST_JIFFY_NANOS;

/// A report and the number of failures that it stands for.
pub struct CountedEvent {
    pub event: Event,
    pub count: u64,
    /// Whether the count is of like failures that followed the report.
    pub is_remainder: bool,
}

#[derive(Default)]
pub struct RepeatCounts {
    /// How much of each entry's total has been passed on.
    counted: HashMap<u32, u64>,
    /// The newest report of each entry that may still be counting.
    open: HashMap<u32, Event>,
}

impl RepeatCounts {
    pub fn report(&mut self, event: Event) -> impl Iterator<Item = CountedEvent> + use<> {
        let earlier = self.open.insert(event.fold_index, event).unwrap_or(event);
        let own = CountedEvent { event, count: event.weight.into(), is_remainder: false };
        self.remainder(earlier, event.fold_total).into_iter().chain([own])
    }

    fn remainder(&mut self, event: Event, total: u64) -> Option<CountedEvent> {
        let counted = self.counted.entry(event.fold_index).or_default();
        let count = total.saturating_sub(*counted);
        *counted += count;
        (count > 0).then_some(CountedEvent { event, count, is_remainder: true })
    }

    /// Whether a sweep may still find something.
    pub fn is_counting(&self) -> bool {
        !self.open.is_empty()
    }

    /// Collects the repeats of the entries whose second is over.
    pub fn sweep(&mut self, now: u64, read: impl Fn(u32) -> Option<Fold>) -> Vec<CountedEvent> {
        let is_due = |event: &Event| event.sighting.at + FOLD_NANOS + GRACE_NANOS <= now;
        // An entry with a newer report is settled when that arrives.
        let total = |event: &Event| {
            let fold = read(event.fold_index).filter(|fold| fold.reported_at <= event.sighting.at)?;
            Some((event.fold_index, fold.total))
        };
        let totals: Vec<_> = self.open.values().filter(|event| is_due(event)).filter_map(total).collect();
        let close = |(index, total)| self.open.remove(&index).and_then(|event| self.remainder(event, total));
        totals.into_iter().filter_map(close).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(repeats: &mut RepeatCounts, fold_key: u64, fold_total: u64) -> Vec<(u64, u64)> {
        let event = Event { fold_key, fold_total, weight: 1, ..Event::default() };
        repeats.report(event).map(|counted| (counted.event.fold_key, counted.count)).collect()
    }

    #[test]
    fn repeats_go_to_the_failure_that_had_them() {
        let mut repeats = RepeatCounts::default();
        assert_eq!(report(&mut repeats, 7, 0), [(7, 1)]);
        assert_eq!(report(&mut repeats, 7, 8), [(7, 8), (7, 1)]);
        assert_eq!(report(&mut repeats, 8, 12), [(7, 4), (8, 1)]);
    }

    #[test]
    fn the_last_repeats_are_read_once_after_their_second() {
        let mut repeats = RepeatCounts::default();
        report(&mut repeats, 7, 0);
        let mut sweep = |now| -> Vec<_> {
            let all = repeats.sweep(now, |_| Some(Fold { key: 7, total: 5, ..Fold::default() }));
            all.iter().map(|counted| counted.count).collect()
        };
        assert_eq!(
            [sweep(FOLD_NANOS / 2), sweep(2 * FOLD_NANOS), sweep(3 * FOLD_NANOS)],
            [vec![], vec![5], vec![]]
        );
    }
}
