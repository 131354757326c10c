//! Takes the applications' DNS lookups to the metrics and to `tail --dns`, and has the failed ones diagnosed.

mod throttle;

use std::os::fd::OwnedFd;

use tokio::io::unix::AsyncFd;
use tracer_plugins::dataplane::Dataplane;

use self::throttle::LookupThrottle;
use super::publisher::Publisher;
use super::workloads::with_workloads;
use crate::gather::Gatherer;
use crate::losses::Loss;
use crate::node::LocalNode;
use crate::prelude::*;
use crate::sources::Edges;
use crate::sources::lookups::callers::Callers;
use crate::sources::lookups::{Lookups, lines};

/// Packets are read in batches this far apart.
const TICK: Duration = Duration::from_millis(100);
/// With no traffic, old lookups are still forgotten this often.
const IDLE_TICK: Duration = Duration::from_secs(60);
/// For how long it is known whether replies can be seen.
const BYPASS_KEPT: Duration = Duration::from_secs(5);
/// How many diagnoses run at once.
const MAX_DIAGNOSES: usize = 4;

pub struct LookupReporter {
    pub node: Arc<LocalNode>,
    pub gatherer: Arc<Gatherer>,
    pub publisher: Arc<Publisher>,
    pub edges: Arc<Edges>,
}

impl LookupReporter {
    /// Starts the capture of DNS packets, unless it is turned off or the kernel programs do not run.
    pub fn start(self, lookups: Arc<Lookups>) {
        let (Ok(()), Ok(observer)) = (lookups.ensure_on(), &self.node.observer) else { return };
        let readiness = observer.capture_dns();
        tokio::spawn(async move {
            let run = async { Arc::new(self).run(&lookups, readiness?).await };
            run.await.inspect_err(|error| lookups.give_up(error))
        });
    }

    async fn run(self: Arc<Self>, lookups: &Arc<Lookups>, readiness: AsyncFd<OwnedFd>) -> Result<()> {
        let (mut callers, mut throttle) = (Callers::default(), LookupThrottle::new());
        let (stream, turns) = (&self.publisher.stream, Arc::new(Semaphore::new(MAX_DIAGNOSES)));
        let mut bypass = None;
        loop {
            let (finished, is_busy) = lookups.blocking(|lookups| Ok(lookups.take_finished())).await?;
            lookups.read_search_lists();
            let is_blind =
                finished.iter().any(SeenLookup::is_silent) && self.misses_replies(&mut bypass).await;
            for lookup in finished {
                if is_blind && lookup.is_silent() {
                    Loss::UnseenReply.add(1);
                    continue;
                }
                self.publisher.exporters.metrics.count_lookup(&lookup);
                self.edges.note_lookup(&lookup);
                let (is_shown, is_notable) = (stream.wants_lookups(), throttle.is_notable(&lookup));
                if !is_shown && !is_notable {
                    continue;
                }
                let Some(caller) = callers.of(&self.node, &lookup).await else {
                    Loss::UndiagnosedLookup.add(is_notable.into());
                    continue;
                };
                if is_shown {
                    stream.send_lookup(lines::plain(&self.node.name, caller, &lookup));
                }
                // A resolver's misses are its clients' search lists at work.
                if is_notable && !caller.is_resolver(&lookup) {
                    throttle.add(Instant::now(), lookup);
                }
            }
            while let Ok(turn) = Arc::clone(&turns).try_acquire_owned()
                && let Some((lookup, count)) = throttle.pop(Instant::now())
            {
                let reporter = Arc::clone(&self);
                tokio::spawn(async move {
                    reporter.report(lookup, count).await;
                    drop(turn);
                });
            }
            if let Some(count) = throttle.take_left_out(Instant::now()) {
                Loss::UndiagnosedLookup.add(count);
                stream.warn(&format!(
                    "{count} failed lookups were not diagnosed, as too many names came at once"
                ));
            }
            if !is_busy
                && !throttle.is_busy()
                && let Ok(ready) = timeout(IDLE_TICK, readiness.readable()).await
            {
                ready?.clear_ready();
            }
            sleep(TICK).await;
        }
    }

    /// Whether the node's plugin may hand replies straight to pods. `known` holds the last answer, and its time.
    async fn misses_replies(&self, known: &mut Option<(Instant, bool)>) -> bool {
        if let Some((_, answer)) = known.filter(|(at, _)| at.elapsed() < BYPASS_KEPT) {
            return answer;
        }
        let described = self.gatherer.ask(&self.node.name, Describe {}.into()).await;
        let state = described.as_ref().ok().and_then(Describe::unwrap);
        known.insert((Instant::now(), state.is_some_and(|state| Dataplane { state }.bypasses_veths()))).1
    }

    async fn report(&self, lookup: SeenLookup, count: u64) {
        let Some(attempt) = lookup.attempt() else { return };
        let snapshot = self.gatherer.gather(Subject::Lookup(lookup)).await;
        let Ok(mut report) = tracer_diagnose::diagnose(&snapshot) else { return };
        // A lookup that worked is here for its warning, which must not be passed over as a success.
        report.attempts.iter_mut().for_each(|attempt| attempt.verdict = Verdict::Unknown);
        let failure = Failure::of(attempt, count);
        if let Some(event) = Event::of(report, &failure, &self.node.name) {
            self.publisher.publish(with_workloads(event, &snapshot), failure.attempt, Some(&snapshot));
        }
    }
}
