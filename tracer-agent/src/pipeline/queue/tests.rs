use tracer_evidence::Timestamp;
use tracer_evidence::net::{Flow, NetnsId, Protocol};
use tracer_evidence::packet::Failure;

use super::*;

pub fn refusal(pod: u64, client_port: u16, server_port: u16) -> Observation {
    let (client, server) = (([10, 0, 0, 1], client_port).into(), ([10, 0, 0, 2], server_port).into());
    let flow = Flow { protocol: Protocol::Tcp, client, server };
    let origin = Origin::Local(NetnsId(pod));
    let attempt = Attempt::new(Timestamp::UNIX_EPOCH, origin, flow, Ending::Refused);
    Observation { failure: Failure::of(attempt, 1), proof: None, handed_over: None }
}

fn counts(queue: &mut FairQueue, now: Instant) -> Vec<u64> {
    let total = |batch: &Batch| batch.iter().map(|seen| seen.failure.count).sum();
    let mut counts: Vec<_> =
        queue.take_due(now, usize::MAX, &mut Budget::new(Duration::ZERO)).iter().map(total).collect();
    counts.sort();
    counts
}

#[test]
fn the_first_failure_goes_at_once_and_repeats_go_together() {
    let (mut queue, start) = (FairQueue::default(), Instant::now());
    queue.add(start, refusal(1, 40000, 80), false);
    assert_eq!(counts(&mut queue, start), [1]);
    (40001..41001).for_each(|port| queue.add(start, refusal(1, port, 80), false));
    assert_eq!(counts(&mut queue, start + INTERVAL / 2), [0; 0]);
    let batch = &queue.take_due(start + INTERVAL, 1, &mut Budget::new(Duration::ZERO))[0];
    assert_eq!((batch.len(), batch.iter().map(|seen| seen.failure.count).sum()), (MAX_WAITING, 1000));
}

#[test]
fn each_backend_and_each_ending_is_a_kind_of_its_own() {
    let (mut queue, start) = (FairQueue::default(), Instant::now());
    for port in 40000..40006 {
        let mut seen = refusal(1, port, 80);
        match port {
            40000 => seen.failure.forwarded.server.set_port(8080),
            40001 | 40002 => seen.failure.attempt.ending = Ending::Dropped,
            _ => {}
        }
        queue.add(start, seen, false);
    }
    assert_eq!(counts(&mut queue, start), [1, 2, 3]);
}

#[test]
fn each_failure_gets_its_own_time_to_be_answered() {
    let (mut queue, start) = (FairQueue::default(), Instant::now());
    for (port, at) in [(40000, start), (40001, start + GRACE / 2)] {
        let mut seen = refusal(1, port, 80);
        seen.failure.attempt.ending = Ending::Unanswered;
        queue.add(at, seen, false);
    }
    let turns = [GRACE / 2, GRACE, GRACE + INTERVAL].map(|after| counts(&mut queue, start + after));
    assert_eq!(turns, [vec![], vec![1], vec![1]]);
}

#[test]
fn kinds_that_only_wait_their_turn_are_no_storm() {
    let (mut queue, start) = (FairQueue::default(), Instant::now());
    (1..=25).for_each(|port| queue.add(start, refusal(1, 40000, port), false));
    let first = counts(&mut queue, start).len();
    assert!(queue.sweep(start + SWEEP, Vec::new, |_| true).is_empty());
    assert_eq!(first + counts(&mut queue, start + SWEEP).len(), 25);
}

#[test]
fn a_pod_that_scans_ports_is_limited_and_counted_and_delays_no_other_pod() {
    let (mut queue, start) = (FairQueue::default(), Instant::now());
    (1..=1000).for_each(|port| queue.add(start, refusal(1, 40000, port), false));
    assert_eq!(counts(&mut queue, start).len(), TURNS.burst as usize);
    queue.add(start, refusal(2, 40000, 80), false);
    assert_eq!(
        queue.take_due(start, 1, &mut Budget::new(Duration::ZERO))[0][0].failure.attempt.origin,
        Origin::Local(NetnsId(2))
    );
    let origin = Origin::Local(NetnsId(1));
    let unreported = Unreported { origin: origin.clone(), client: None, handshakes: 0, others: 7000 };
    let storms = queue.sweep(start + SWEEP, || vec![unreported], |_| true);
    let totals: Vec<_> = storms.iter().map(|it| (&it.example.origin, it.handshakes + it.others)).collect();
    assert_eq!(totals, [(&origin, 8000 - u64::from(TURNS.burst))]);
    assert_eq!(counts(&mut queue, start + 2 * SWEEP), [0; 0]);
}

#[test]
fn another_nodes_pods_do_not_share_their_turns() {
    let (mut queue, start) = (FairQueue::default(), Instant::now());
    let remote = |client: u8, port| {
        let mut seen = refusal(0, 40000, port);
        seen.failure.attempt.origin = Origin::Remote { interface: "eth0".to_owned() };
        seen.failure.attempt.flow.client.set_ip([10, 0, 1, client].into());
        seen
    };
    (1..=1000).for_each(|port| queue.add(start, remote(1, port), true));
    counts(&mut queue, start);
    queue.add(start, remote(2, 80), true);
    assert_eq!(counts(&mut queue, start), [1]);

    // What the uplink itself lost is nobody's. A member's stays its own, even if none of its failures was reported.
    let origin = remote(1, 80).failure.attempt.origin;
    let [unheard, outsider] = [[10, 0, 1, 3], [192, 0, 2, 1]].map(IpAddr::from);
    let lost = [(None, 7), (Some(unheard), 8), (Some(outsider), 9)].map(|(client, others)| Unreported {
        origin: origin.clone(),
        client,
        handshakes: 0,
        others,
    });
    let storms = queue.sweep(start + SWEEP, || lost.into(), |client| client != outsider);
    let counts = Vec::from_iter(storms.iter().take(3).map(|storm| (storm.member, storm.others)));
    assert_eq!(counts, [(None, 7), (Some(unheard), 8), (None, 9)]);
}

#[test]
fn nothing_is_kept_and_no_timer_runs_once_failures_end() {
    let (mut queue, start) = (FairQueue::default(), Instant::now());
    queue.add(start, refusal(1, 40000, 80), false);
    counts(&mut queue, start);
    queue.sweep(start + INTERVAL + LINGER, Vec::new, |_| true);
    assert!(queue.shares.is_empty());
    assert_eq!(queue.next_due(), None);
}

#[test]
fn scarce_turns_go_to_each_destination_and_then_to_the_calls_that_have_had_none() {
    let (mut queue, start) = (FairQueue::default(), Instant::now());
    let mut round = |second: u32, limit| {
        let now = start + INTERVAL * 10 * second;
        (1..=20).for_each(|pod| queue.add(now, refusal(pod, 40000, 80), false));
        queue.add(now, refusal(1, 40000, 81), false);
        let batches = queue.take_due(now, limit, &mut Budget::new(Duration::ZERO));
        Vec::from_iter(batches.iter().map(|batch| batch[0].path()))
    };
    let first = round(0, 2);
    assert_eq!(Vec::from_iter(first.iter().map(|it| it.destination()[0].port()).sorted()), [80, 81]);
    assert_eq!(first.into_iter().chain(round(1, 10)).chain(round(2, 11)).unique().count(), 21);
}

#[test]
fn what_has_waited_too_long_is_given_up_whole_and_can_be_counted() {
    let (mut queue, start) = (FairQueue::default(), Instant::now());
    queue.add(start, refusal(1, 40000, 80), false);
    queue.add(start + PATIENCE / 2, refusal(1, 40001, 80), false);
    queue.add(start + PATIENCE / 2, refusal(1, 40000, 81), false);
    assert!(queue.take_overdue(start + PATIENCE / 2).is_empty());
    let overdue = queue.take_overdue(start + PATIENCE);
    assert_eq!(overdue.len(), 2);
    overdue.iter().for_each(|seen| queue.count(start + PATIENCE, seen, false));
    // That is no storm of the pod's own making, so its other failures keep their place.
    assert_eq!(queue.sweep(start + PATIENCE, Vec::new, |_| true)[0].handshakes, 2);
    assert_eq!(counts(&mut queue, start + PATIENCE), [1]);
}

#[test]
fn resets_that_are_only_counted_are_no_errors() {
    let (mut queue, start) = (FairQueue::default(), Instant::now());
    for (port, ending) in [(1, Ending::Reset), (2, Ending::Refused), (3, Ending::Reset)] {
        let mut seen = refusal(1, port, 80);
        seen.failure.attempt.ending = ending;
        queue.add(start, seen, false);
    }
    let later = start + RESET_DELAY + PATIENCE;
    queue.take_overdue(later).iter().for_each(|seen| queue.count(later, seen, false));
    let storms = queue.sweep(later, Vec::new, |_| true);
    let totals = storms.iter().map(|it| (it.severity, it.handshakes + it.others)).sorted();
    assert_eq!(Vec::from_iter(totals), [(Severity::Error, 1), (Severity::Warning, 2)]);
}
