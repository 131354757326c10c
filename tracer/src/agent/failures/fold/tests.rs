use tracer_evidence::Timestamp;
use tracer_evidence::net::{Flow, NetnsId};

use super::*;

fn refusal(pod: u64, client_port: u16, server_port: u16) -> Failure {
    let (client, server) = (([10, 0, 0, 1], client_port).into(), ([10, 0, 0, 2], server_port).into());
    let flow = Flow { protocol: Protocol::Tcp, client, server };
    let origin = Origin::Local(NetnsId(pod));
    let attempt = Attempt { at: Timestamp::UNIX_EPOCH, origin, flow, ending: Ending::Refused, sender: None };
    Failure { attempt, count: 1, drop: None }
}

fn counts(folder: &mut Folder, now: Instant) -> Vec<u64> {
    folder.take_due(now, usize::MAX).iter().map(|(failure, _)| failure.count).collect()
}

#[test]
fn the_first_failure_goes_at_once_and_repeats_become_a_count() {
    let (mut folder, start) = (Folder::default(), Instant::now());
    folder.add(start, refusal(1, 40000, 80), Witness::Kernel);
    assert_eq!(counts(&mut folder, start), [1]);
    for port in 40001..40006 {
        folder.add(start, refusal(1, port, 80), Witness::Kernel);
    }
    assert_eq!(counts(&mut folder, start + WINDOW / 2), [0; 0]);
    assert_eq!(counts(&mut folder, start + WINDOW), [5]);
}

#[test]
fn refusals_keep_their_own_count_when_silence_follows() {
    let (mut folder, start) = (Folder::default(), Instant::now());
    for port in 40000..40005 {
        let mut failure = refusal(1, port, 80);
        failure.attempt.ending = if port < 40003 { Ending::Refused } else { Ending::Dropped };
        folder.add(start, failure, Witness::Kernel);
    }
    assert_eq!(counts(&mut folder, start), [3, 2]);
}

#[test]
fn one_connection_counts_once_however_often_it_is_seen() {
    let (mut folder, start) = (Folder::default(), Instant::now());
    folder.add(start, refusal(1, 40000, 80), Witness::Kernel);
    folder.add(start, refusal(1, 40000, 80), Witness::Peer);
    assert_eq!(counts(&mut folder, start), [1]);
    let mut retry = refusal(1, 40000, 80);
    (retry.attempt.at, retry.attempt.ending) = (Timestamp::MAX, Ending::Unanswered);
    folder.add(start + WINDOW, retry, Witness::Kernel);
    assert_eq!(counts(&mut folder, start + 2 * WINDOW), [0; 0]);
}

#[test]
fn the_kernels_count_of_repeats_is_taken_whole() {
    let (mut folder, start) = (Folder::default(), Instant::now());
    let first = refusal(1, 40000, 80);
    folder.add(start, first.clone(), Witness::Kernel);
    folder.add(start, first.clone(), Witness::Peer);
    assert_eq!(counts(&mut folder, start), [1]);
    folder.add(start + WINDOW / 2, Failure { count: 199, ..first }, Witness::Kernel);
    assert_eq!(counts(&mut folder, start + WINDOW), [199]);
}

#[test]
fn each_datagram_counts_and_a_segment_that_is_dropped_again_does_not() {
    for (protocol, total) in [(Protocol::Udp, 3), (Protocol::Tcp, 1)] {
        let (mut folder, start) = (Folder::default(), Instant::now());
        for second in 0..3 {
            let mut failure = refusal(1, 40000, 80);
            failure.attempt.at = Timestamp::from_second(second).unwrap();
            (failure.attempt.flow.protocol, failure.attempt.ending) = (protocol, Ending::Dropped);
            folder.add(start, failure, Witness::Kernel);
        }
        assert_eq!(counts(&mut folder, start), [total]);
    }
}

#[test]
fn kinds_that_only_wait_their_turn_are_no_storm() {
    let (mut folder, start) = (Folder::default(), Instant::now());
    (1..=25).for_each(|port| folder.add(start, refusal(1, 40000, port), Witness::Kernel));
    let first = counts(&mut folder, start).len();
    assert!(folder.sweep(start + WINDOW, Vec::new).is_empty());
    assert_eq!(first + counts(&mut folder, start + WINDOW).len(), 25);
}

#[test]
fn a_pod_that_scans_ports_is_limited_and_counted_and_delays_no_other_pod() {
    let (mut folder, start) = (Folder::default(), Instant::now());
    for port in 1..=1000 {
        folder.add(start, refusal(1, 40000, port), Witness::Kernel);
    }
    assert_eq!(counts(&mut folder, start).len(), BURST as usize);
    folder.add(start, refusal(2, 40000, 80), Witness::Kernel);
    let ready = folder.take_due(start, 1);
    assert_eq!(ready[0].0.attempt.origin, Origin::Local(NetnsId(2)));
    let storms = folder.sweep(start + WINDOW, || vec![(Origin::Local(NetnsId(1)), 7000)]);
    let totals: Vec<_> = storms.iter().map(|storm| (&storm.example.origin, storm.count)).collect();
    assert_eq!(totals, [(&Origin::Local(NetnsId(1)), 8000 - u64::from(BURST))]);
    assert_eq!(counts(&mut folder, start + 2 * WINDOW), [0; 0]);
}

#[test]
fn nothing_is_kept_and_no_timer_runs_once_failures_end() {
    let (mut folder, start) = (Folder::default(), Instant::now());
    folder.add(start, refusal(1, 40000, 80), Witness::Kernel);
    counts(&mut folder, start);
    folder.sweep(start + WINDOW + RETRIES, Vec::new);
    assert!(folder.shares.is_empty());
    assert_eq!(folder.next_due(), None);
}
