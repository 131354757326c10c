//! Merges the repeats of a diagnosed failure into one line every two seconds.

use tracer_history::fingerprint;

use super::diagnoses::Diagnosis;
use super::publisher::Publisher;
use crate::coalescing_queue::CoalescingQueue;
use crate::prelude::*;

/// The queue's turns bound the number of kinds.
const LIMITS: Limits = Limits::every(Duration::from_secs(2));

pub struct Line {
    pub diagnosis: Arc<Diagnosis>,
    /// The newest of the failures that it stands for.
    pub attempt: Attempt,
    pub count: u64,
}

impl Line {
    fn merge(&mut self, other: Self) {
        let count = self.count.saturating_add(other.count);
        if other.attempt.at >= self.attempt.at {
            let earlier = std::mem::replace(self, other).diagnosis;
            if self.diagnosis.snapshot.lock().is_none() {
                self.diagnosis = earlier;
            }
        }
        self.count = count;
    }
}

pub struct Lines {
    waiting: CoalescingQueue<u64, Box<Line>>,
    publisher: Arc<Publisher>,
}

impl Lines {
    pub fn start(publisher: Arc<Publisher>) -> Arc<Self> {
        let lines = Arc::new(Self {
            waiting: CoalescingQueue::<_, Box<Line>>::new(LIMITS, |line, other| line.merge(*other)),
            publisher,
        });
        tokio::spawn(Arc::clone(&lines).run());
        lines
    }

    /// Those of one diagnosis become one line. The first of a kind goes out at once.
    pub fn add(&self, all: impl IntoIterator<Item = Line>) {
        let mut merged = Vec::<Line>::new();
        for line in all.into_iter().filter(|line| line.count > 0) {
            match merged.iter_mut().rfind(|it| Arc::ptr_eq(&it.diagnosis, &line.diagnosis)) {
                Some(like) => like.merge(line),
                None => merged.push(line),
            }
        }
        for line in merged {
            let added = self.waiting.add((), fingerprint::kind(&line.diagnosis.event), Box::new(line));
            added.unwrap_or_else(|line| self.publish(*line));
        }
    }

    /// Publishes the repeats that still wait, for an agent that stops.
    pub fn flush(&self) {
        self.waiting.drain().into_iter().for_each(|line| self.publish(*line));
    }

    async fn run(self: Arc<Self>) {
        loop {
            self.waiting.ready().await;
            self.waiting.pop().into_iter().for_each(|line| self.publish(*line));
            // Many lines may be due at once, and subscribers read on this same thread.
            tokio::task::yield_now().await;
        }
    }

    fn publish(&self, Line { diagnosis, attempt, count }: Line) {
        let event = Event { time: attempt.at, flow: attempt.as_dialled(), count, ..diagnosis.event.clone() };
        self.publisher.publish(event, attempt, diagnosis.snapshot.lock().take().as_ref());
    }
}
