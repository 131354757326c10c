//! What objects of one kind were before each of their recent changes.

use std::collections::VecDeque;

use crate::prelude::*;

pub const MAX_ENTRIES: usize = 1024;
const KEPT_SECONDS: i64 = 120;

struct Entry<T> {
    at: Timestamp,
    name: Name,
    /// `None` if it did not exist.
    before: Option<T>,
}

pub struct Journal<T> {
    /// Oldest first.
    entries: VecDeque<Entry<T>>,
    /// The time of the newest change that is forgotten.
    pub horizon: Timestamp,
}

impl<T> Default for Journal<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), horizon: Timestamp::MIN }
    }
}

impl<T> Journal<T> {
    /// `now` is `None` during the first list, whose objects are not changes.
    pub fn note(&mut self, now: Option<Timestamp>, name: &Name, before: Option<T>) {
        let Some(at) = now else { return };
        self.entries.push_back(Entry { at, name: name.clone(), before });
        while let Some(oldest) = self.entries.front()
            && (self.entries.len() > MAX_ENTRIES || at.as_second() - oldest.at.as_second() > KEPT_SECONDS)
        {
            self.horizon = oldest.at;
            self.entries.pop_front();
        }
    }

    /// The changes after that time, oldest first, each with what it replaced.
    pub fn since(&self, at: Timestamp) -> impl Iterator<Item = (Timestamp, &Name, Option<&T>)> {
        let later = self.entries.range(self.entries.partition_point(|entry| entry.at <= at)..);
        later.map(|entry| (entry.at, &entry.name, entry.before.as_ref()))
    }

    /// The time of the newest change by then.
    pub fn last_by(&self, at: Timestamp) -> Timestamp {
        let earlier = self.entries.partition_point(|entry| entry.at <= at).checked_sub(1);
        earlier.map_or(self.horizon, |last| self.entries[last].at)
    }

    /// The object as it was then, given what it is now.
    pub fn at<'a>(&'a self, at: Timestamp, name: &Name, present: Option<&'a T>) -> Option<&'a T> {
        self.since(at).find(|(_, changed, _)| *changed == name).map_or(present, |(.., before)| before)
    }

    /// The objects that have changed since then, and had a version that is wanted.
    pub fn changed_since(&self, at: Timestamp, wanted: impl Fn(&T) -> bool) -> impl Iterator<Item = &Name> {
        self.since(at).filter(move |(.., before)| before.is_some_and(&wanted)).map(|(_, name, _)| name)
    }
}
