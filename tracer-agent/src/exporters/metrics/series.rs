//! The series of failures: capped, shared out among clients, and forgotten when they fall silent.

use crate::prelude::*;

const MAX_SERIES: usize = 500;
const MAX_FOR_A_CLIENT: usize = 50;
const SLOT_SECONDS: u64 = 30;
/// The present slot and five minutes before it.
const RECENT_SLOTS: usize = 11;
/// 15 minutes.
const EXPIRY_SLOTS: u64 = 30;
/// Stands for both ends once a cap is met.
const OVERFLOW: &str = "other";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct SeriesKey {
    src: String,
    dst: String,
    code: String,
    target: String,
}

#[derive(Default)]
struct Series {
    total: u64,
    /// Newest first, from `last_slot` back.
    slots: [u64; RECENT_SLOTS],
    last_slot: u64,
}

pub struct Sample {
    pub labels: Vec<(&'static str, String)>,
    pub total: u64,
    /// `increase()` cannot see a series' first failures, so alerts use this.
    pub recent: u64,
}

pub struct AllSeries {
    start: Instant,
    /// The slot in which the silent ones were last forgotten.
    expired_in: u64,
    all: BTreeMap<SeriesKey, Series>,
    /// Not the sums of the others, which would fall whenever one of those ends.
    by_code: BTreeMap<String, Series>,
}

impl AllSeries {
    pub fn new(start: Instant) -> Self {
        Self { start, expired_in: 0, all: BTreeMap::new(), by_code: BTreeMap::new() }
    }

    pub fn add(&mut self, now: Instant, event: &Event) {
        let slot = self.slot(now);
        let unnamed_server = if event.is_lookup() { "dns" } else { "outside" };
        let mut labels = SeriesKey {
            src: event.client().unwrap_or_else(|| "outside".to_owned()),
            dst: event.server().unwrap_or_else(|| unnamed_server.to_owned()),
            code: event.code.clone(),
            target: event.target(),
        };
        if !self.all.contains_key(&labels) {
            self.expire(slot);
            let of = |src: &str| {
                let first = SeriesKey { src: src.to_owned(), ..SeriesKey::default() };
                self.all.range(first..).take_while(|(known, _)| known.src == src).count()
            };
            if self.all.len() - of(OVERFLOW) >= MAX_SERIES || of(&labels.src) >= MAX_FOR_A_CLIENT {
                labels =
                    SeriesKey { src: OVERFLOW.into(), dst: OVERFLOW.into(), target: String::new(), ..labels };
            }
        }
        self.all.entry(labels).or_default().add(slot, event.count);
        self.by_code.entry(event.code.clone()).or_default().add(slot, event.count);
    }

    /// With no label but the code.
    pub fn anonymous_samples(&self, now: Instant) -> Vec<Sample> {
        let slot = self.slot(now);
        self.by_code.iter().map(|(code, series)| series.sample(slot, vec![("code", code.clone())])).collect()
    }

    /// The overflow series have `node` as their target.
    pub fn samples(&mut self, now: Instant, node: &str) -> Vec<Sample> {
        let slot = self.slot(now);
        self.expire(slot);
        let sample = |(labels, series): (&SeriesKey, &Series)| {
            let SeriesKey { src, dst, code, target } = labels.clone();
            let target = if target.is_empty() { format!("node/{node}") } else { target };
            let namespace = target.split('/').collect_tuple().map_or("", |(first, _, _)| first).to_owned();
            let labels = vec![
                ("code", code),
                ("src", src),
                ("dst", dst),
                ("target", target),
                ("target_namespace", namespace),
            ];
            series.sample(slot, labels)
        };
        self.all.iter().map(sample).collect()
    }

    fn slot(&self, now: Instant) -> u64 {
        (now - self.start).as_secs() / SLOT_SECONDS
    }

    fn expire(&mut self, slot: u64) {
        if std::mem::replace(&mut self.expired_in, slot) != slot {
            self.all.retain(|_, series| slot <= series.last_slot + EXPIRY_SLOTS);
        }
    }
}

impl Series {
    fn add(&mut self, slot: u64, count: u64) {
        let passed = self.age(slot);
        self.slots.rotate_right(passed);
        self.slots[..passed].fill(0);
        self.slots[0] = self.slots[0].saturating_add(count);
        self.total = self.total.saturating_add(count);
        self.last_slot = slot;
    }

    fn sample(&self, slot: u64, labels: Vec<(&'static str, String)>) -> Sample {
        Sample { labels, total: self.total, recent: self.slots[..RECENT_SLOTS - self.age(slot)].iter().sum() }
    }

    /// How many of its slots are no longer recent.
    fn age(&self, slot: u64) -> usize {
        slot.saturating_sub(self.last_slot).min(RECENT_SLOTS as u64) as usize
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tracer_evidence::cluster::Name;
    use tracer_protocol::samples::refusal;

    use super::*;

    #[test]
    fn failures_are_recent_for_five_minutes_and_their_series_ends_after_fifteen() {
        let start = Instant::now();
        let (mut all, at) = (AllSeries::new(start), |minutes| start + Duration::from_mins(minutes));
        all.add(at(0), &Event { count: 7, ..refusal() });
        all.add(at(3), &refusal());
        let mut values = |minutes| all.samples(at(minutes), "n").pop().map(|it| (it.total, it.recent));
        let expected = [Some((8, 8)), Some((8, 1)), Some((8, 0)), Some((8, 0)), None];
        assert_eq!([5, 6, 9, 18, 19].map(&mut values), expected);
        let anonymous = all.anonymous_samples(at(19)).remove(0);
        assert_eq!((anonymous.labels, anonymous.total), (vec![("code", refusal().code)], 8));
    }

    #[test]
    fn what_passes_a_cap_is_still_counted_and_one_client_cannot_fill_the_table() {
        let now = Instant::now();
        let mut all = AllSeries::new(now);
        let mut scan = |client: usize| {
            for service in 0..100 {
                let mut event = refusal();
                event.parties.src_workload = Some(format!("shop/deploy/{client}"));
                event.parties.service = Some(Name::new("data", service.to_string()));
                all.add(now, &event);
            }
            all.samples(now, "node1")
        };
        assert_eq!(scan(0).len(), MAX_FOR_A_CLIENT + 1);
        assert_eq!(scan(1).len(), 2 * MAX_FOR_A_CLIENT + 1);
        (2..19).for_each(|client| drop(scan(client)));
        let samples = scan(19);
        assert_eq!((samples.len(), samples.iter().map(|it| it.total).sum()), (MAX_SERIES + 1, 2000_u64));
        assert!(samples[0].labels.contains(&("target", "node/node1".to_owned())));
    }
}
