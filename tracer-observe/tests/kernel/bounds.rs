//! What the observer must not do: lose count, let one pod blind another, see too much, or leave things behind.

use std::cell::RefCell;
use std::net::UdpSocket;

use aya::programs::{SchedClassifier, TcAttachType};
use socket2::{Domain, Socket, Type};
use tracer_evidence::net::Flow;
use tracer_evidence::net::Protocol::{Tcp, Udp};
use tracer_evidence::packet::{Failure, Watch};
use tracer_observe::{Error, Hooks, MAX_WATCHES, Observer};

use crate::lab::Family::V4;
use crate::lab::{CLIENT, Lab, OTHER, SERVER, Wiring, dial, eventually, local, problems};
use crate::netns::Netns;
use crate::paths::first_drop;

const STORM: u16 = 5000;

fn problem(lab: &Lab, source: &str) -> Option<String> {
    lab.observer.sources().into_iter().find(|it| it.name.to_string() == source).unwrap().problem
}

fn total(failures: &[Failure]) -> u64 {
    failures.iter().map(|failure| failure.count).sum()
}

#[test]
#[ignore = "needs root"]
fn a_storm_is_counted_and_blinds_nobody() {
    weathers_a_storm(Hooks::Tc);
}

#[test]
#[ignore = "needs root"]
fn the_tracepoints_count_a_storm_too() {
    weathers_a_storm(Hooks::Tracepoints);
}

fn weathers_a_storm(hooks: Hooks) {
    let lab = Lab::new(hooks, Wiring::Bridged);
    let (_, warm_up) = dial(&lab.other, Udp, V4.pod(SERVER, 1002));
    first_drop(&lab, warm_up, "before the storm");

    // One failure, over and over, with the address of another pod.
    let forger = lab.other.run(|| Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap());
    forger.set_ip_transparent_v4(true).unwrap();
    forger.bind(&V4.pod(CLIENT, 0).into()).unwrap();
    let target = V4.pod(SERVER, 1001);
    let (_socket, before) = dial(&lab.client, Udp, target);
    first_drop(&lab, before, "before the storm");
    (0..STORM).for_each(|_| assert!(forger.send_to(b"x", &target.into()).is_ok()));
    let from = |netns: &Netns| {
        let origin = local(netns);
        lab.failures(|it| it.attempt.origin == origin && it.attempt.flow.server == target)
    };
    let reports = eventually(|| from(&lab.other), |reports| total(reports) == u64::from(STORM));
    assert!(reports.len() < 100);
    assert_eq!(total(&from(&lab.client)), 1);
    assert_eq!(problem(&lab, "failure events"), None);

    // As many different failures, with another pod's in their midst.
    lab.node.nft("add rule inet lab forward udp dport 10000-20000 drop");
    let sprayer = lab.other.run(|| UdpSocket::bind(V4.pod(OTHER, 0)).unwrap());
    let spray = |ports: std::ops::Range<u16>| {
        ports.for_each(|port| assert!(sprayer.send_to(b"x", V4.pod(SERVER, 10000 + port)).is_ok()));
    };
    let _guard = lab.observer.watch(&[Watch { protocol: Tcp, client: None, server: target }]).unwrap();
    spray(0..STORM / 2);
    let (_socket, amid) = dial(&lab.client, Tcp, target);
    spray(STORM / 2..STORM);
    assert!(lab.await_steps(amid, &["request entered client", "request dropped"]).complete);
    lab.await_failure(amid, |failure| failure.count == 1);
    lab.await_steps(before, &["request entered client", "request dropped"]);
    let losses = problem(&lab, "failure events").unwrap();
    let left_out: u64 = losses.split(' ').find_map(|word| word.parse().ok()).unwrap();
    assert!(losses.ends_with("from other were over its budget"), "{losses}");
    let is_sprayed = |it: &Failure| (10000..20000).contains(&it.attempt.flow.server.port());
    eventually(|| total(&lab.failures(is_sprayed)) + left_out, |&sum| sum == u64::from(STORM));

    // A watch that loses packets says so.
    let _guard = lab.observer.watch(&[Watch { protocol: Udp, client: None, server: target }]).unwrap();
    let silent = Flow { protocol: Udp, client: V4.pod(OTHER, 1), server: target };
    assert!(lab.observer.trace(silent).complete);
    (0..STORM).for_each(|_| assert!(sprayer.send_to(b"x", target).is_ok()));
    assert!(!lab.observer.trace(silent).complete);

    watches_are_limited_and_shared(&lab);
}

/// Together they are over the uplink's budget. Their own nodes count them too, so none may be counted as the uplink's.
#[test]
#[ignore = "needs root"]
fn each_client_beyond_an_uplink_has_its_own_count() {
    const EACH: u16 = 30;
    let lab = Lab::new(Hooks::Tc, Wiring::Routed);
    lab.node.nft("add rule inet lab forward udp dport 10000-20000 drop");
    let clients = (10..110).map(|host| V4.outside(host, 0));
    for client in clients.clone() {
        let socket = lab.outside.run(|| Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap());
        socket.set_ip_transparent_v4(true).unwrap();
        socket.bind(&client.into()).unwrap();
        (0..EACH)
            .for_each(|port| assert!(socket.send_to(b"x", &V4.pod(SERVER, 10000 + port).into()).is_ok()));
        lab.failures(|_| false);
    }
    let unreported = RefCell::new(Vec::new());
    let totals = || {
        let mut unreported = unreported.borrow_mut();
        unreported.extend(lab.observer.unreported());
        let counted = |client| unreported.iter().filter(|it| it.client == client).map(|it| it.others).sum();
        let reported = |client| total(&lab.failures(|it| it.attempt.flow.client.ip() == client));
        let nameless: u64 = counted(None);
        (nameless, Vec::from_iter(clients.clone().map(|it| reported(it.ip()) + counted(Some(it.ip())))))
    };
    eventually(totals, |(nameless, each)| *nameless == 0 && each.iter().all(|it| *it == u64::from(EACH)));
}

fn watches_are_limited_and_shared(lab: &Lab) {
    let watch =
        |port| Watch { protocol: Tcp, client: Some(V4.pod(CLIENT, 0).ip()), server: V4.service(port) };
    let too_many: Vec<_> = (0..=MAX_WATCHES as u16).map(watch).collect();
    assert!(matches!(lab.observer.watch(&too_many), Err(Error::TooManyWatches)));
    let is_watched = || {
        lab.observer.trace(Flow { protocol: Tcp, client: V4.pod(CLIENT, 1), server: V4.service(7) }).complete
    };
    assert!(!is_watched());
    let [first, second] = [(); 2].map(|()| lab.observer.watch(&[watch(7)]).unwrap());
    drop(first);
    assert!(is_watched());
    drop(second);
    assert!(!is_watched());
}

/// The tcx programs on an interface of the node; `None` if the kernel has no tcx.
fn attached(interface: &str) -> Option<usize> {
    let count = |side| SchedClassifier::query_tcx(interface, side).ok().map(|(_, programs)| programs.len());
    [TcAttachType::Ingress, TcAttachType::Egress].into_iter().map(count).sum()
}

#[test]
#[ignore = "needs root"]
fn pods_come_and_go_and_nothing_is_left_behind() {
    let lab = Lab::new(Hooks::Tc, Wiring::Routed);
    let uses_tcx = lab.observer.sources().iter().any(|source| source.name == "tc ingress".into());
    assert_eq!(["client", "other", "uplink"].map(attached), [uses_tcx.then_some(2); 3]);
    assert!(!lab.node.sh("tc qdisc show").contains("clsact"));

    let mut smaller = lab.topology.clone();
    smaller.sandboxes.retain(|sandbox| sandbox.netns != lab.other.id());
    smaller.links.retain(|link| link.name != "other");
    lab.observer.set_topology(&smaller);
    assert_eq!(attached("other").unwrap_or(0), 0);
    let (_socket, unseen) = dial(&lab.other, Tcp, V4.pod(OTHER, 81));
    assert_eq!((lab.count(unseen), lab.observer.trace(unseen).sightings), (0, vec![]));

    lab.node.sh("tc qdisc add dev other ingress");
    lab.observer.set_topology(&lab.topology);
    assert_eq!(problems(&lab.observer), [""; 0]);
    let (_socket, seen) = dial(&lab.other, Tcp, V4.pod(SERVER, 81));
    lab.await_steps(seen, &["request entered other"]);
    lab.await_failure(seen, |failure| failure.attempt.origin == local(&lab.other));

    lab.observer.stop();
    assert_eq!(["client", "server", "other", "uplink"].map(|name| attached(name).unwrap_or(0)), [0; 4]);
    assert!(lab.node.sh("tc qdisc show dev other").contains("qdisc ingress"));
    let (_socket, late) = dial(&lab.client, Tcp, V4.service(81));
    assert_eq!(lab.count(late), 0);
}

#[test]
#[ignore = "needs root"]
fn without_root_it_says_what_to_do() {
    let attempt = || {
        const NOBODY: libc::uid_t = 65534;
        // SAFETY: it takes no pointers. Unlike libc's wrapper, the system call affects only this thread.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, NOBODY, NOBODY, NOBODY) }, 0);
        Observer::start(Hooks::Tc).err()
    };
    // aya probes the kernel's features once for the process, and must do so as root.
    aya::features();
    let error = Netns::new().run(attempt);
    assert!(matches!(error, Some(Error::NotPermitted)), "{error:?}");
}
