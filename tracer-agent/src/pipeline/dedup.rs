//! Remembers the TCP connections that have been counted, so that none is counted twice.

use super::observation::Observation;
use crate::prelude::*;

/// For each origin.
const MAX_CONNECTIONS: usize = 256;
/// TCP's longest pause between two tries is 120 seconds.
const REMEMBERED: Duration = Duration::from_secs(130);

/// A handshake's sequence number tells it from a later one on the same ports.
type Connection = (Flow, Option<u32>);

struct CountedConnection {
    connection: Connection,
    severity: Severity,
    /// Another node told of it, and this node's kernel has not yet.
    is_early: bool,
    seen: Instant,
}

/// Each origin's newest come last.
#[derive(Default)]
pub struct Deduplicator(HashMap<Origin, VecDeque<CountedConnection>>);

/// Each datagram counts, and connections that got no port all have the same flow.
fn connection(failure: &Failure) -> Option<Connection> {
    let flow = failure.attempt.flow;
    (flow.protocol == Protocol::Tcp
        && !failure.attempt.ending.is_before_any_packet()
        && !failure.is_remainder)
        .then(|| (flow, failure.is_of_handshake().then_some(failure.sequence)))
}

impl Deduplicator {
    /// Whether nothing that a diagnosis could find would add to the count.
    pub fn is_settled(&mut self, now: Instant, seen: &Observation) -> bool {
        seen.failure.count == 1 && self.recall(now, seen).is_some_and(|mark| mark.severity == Severity::Error)
    }

    /// How many of the failures that it stands for are new, and counts them. An error outranks an earlier warning.
    pub fn add(&mut self, now: Instant, seen: &Observation, severity: Severity) -> u64 {
        let failure = &seen.failure;
        let Some(connection) = connection(failure) else {
            let Attempt { origin, flow, .. } = &failure.attempt;
            return match failure.is_of_handshake() {
                true => self.without_early(origin, Some(flow.server), failure.count),
                false => failure.count,
            };
        };
        if let Some(mark) = self.recall(now, seen) {
            let is_news = severity < mark.severity;
            mark.severity = mark.severity.min(severity);
            return failure.count.saturating_sub((!is_news).into());
        }
        let marks = self.0.entry(failure.attempt.origin.clone()).or_default();
        if marks.len() >= MAX_CONNECTIONS {
            marks.pop_front();
        }
        let is_early = seen.is_early_notice();
        marks.push_back(CountedConnection { connection, severity, is_early, seen: now });
        failure.count
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, marks| marks.back().is_some_and(|newest| now - newest.seen < REMEMBERED));
    }

    fn recall(&mut self, now: Instant, seen: &Observation) -> Option<&mut CountedConnection> {
        let (wanted, marks) = (connection(&seen.failure)?, self.0.get_mut(&seen.failure.attempt.origin)?);
        // The port alone tells most apart, and each failure makes this search.
        let port = wanted.0.client.port();
        let is_it =
            |mark: &CountedConnection| mark.connection.0.client.port() == port && mark.connection == wanted;
        let mark = marks.remove(marks.iter().position(is_it)?)?;
        if now - mark.seen >= REMEMBERED {
            return None;
        }
        let is_early = mark.is_early && seen.handed_over.is_some();
        marks.push_back(CountedConnection { seen: now, is_early, ..mark });
        marks.back_mut()
    }

    /// A count of nameless failures may hold those that another node has told of. This takes those out of it. If
    /// it did not hold them, they are counted when they come, so the total is right either way.
    pub fn without_early(&mut self, origin: &Origin, server: Option<SocketAddr>, mut count: u64) -> u64 {
        if let Some(marks) = self.0.get_mut(origin) {
            marks.retain(|mark| {
                let is_taken =
                    mark.is_early && count > 0 && server.is_none_or(|it| it == mark.connection.0.server);
                count -= u64::from(is_taken);
                !is_taken
            });
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use tracer_evidence::moment::Site;

    use super::super::observation::HandedOver;
    use super::super::queue::tests::refusal;
    use super::*;

    fn changed(port: u16, change: impl FnOnce(&mut Observation)) -> Observation {
        let mut seen = refusal(1, port, 80);
        change(&mut seen);
        seen
    }

    fn handed_over(port: u16) -> Observation {
        changed(port, |seen| seen.handed_over = Some(HandedOver { site: Site::NoDrop, hops: 1 }))
    }

    fn total(all: impl IntoIterator<Item = Observation>) -> u64 {
        let (mut dedup, now) = (Deduplicator::default(), Instant::now());
        all.into_iter().map(|seen| dedup.add(now, &seen, Severity::Error)).sum()
    }

    #[test]
    fn a_connection_counts_once_whoever_saw_it_and_a_later_one_on_its_port_counts_too() {
        assert_eq!(
            total([handed_over(1), refusal(1, 1, 80), handed_over(1), refusal(1, 2, 80), handed_over(2)]),
            2
        );
        assert_eq!(total([refusal(1, 1, 80), changed(1, |seen| seen.failure.sequence = 7)]), 2);
    }

    #[test]
    fn each_datagram_counts() {
        let datagram = || changed(1, |seen| seen.failure.attempt.flow.protocol = Protocol::Udp);
        assert_eq!(total([datagram(), datagram(), datagram()]), 3);
    }

    #[test]
    fn the_total_is_right_whether_or_not_a_count_holds_what_was_told_early() {
        let rest = |count| changed(9, |it| (it.failure.count, it.failure.is_remainder) = (count, true));
        assert_eq!(total([handed_over(1), rest(10)]), 10);
        assert_eq!(total([handed_over(1), rest(9), refusal(1, 1, 80)]), 10);
    }

    #[test]
    fn a_warning_is_not_repeated_and_does_not_hide_an_error() {
        let (mut dedup, now) = (Deduplicator::default(), Instant::now());
        let reset = changed(1, |seen| seen.failure.attempt.ending = Ending::Reset);
        let severities = [Severity::Warning, Severity::Warning, Severity::Error, Severity::Warning];
        assert_eq!(severities.map(|severity| dedup.add(now, &reset, severity)), [1, 0, 1, 0]);
        assert!(dedup.is_settled(now, &reset) && !dedup.is_settled(now + REMEMBERED, &reset));
    }
}
