//! Failures of sockets, queues and links.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use tracer_evidence::net::Protocol::{Tcp, Udp};
use tracer_evidence::net::{Direction, Flow, IcmpError};
use tracer_evidence::packet::{Ending, Failure};

use crate::lab::{Family, Lab, OTHER, SERVER, Wiring, dial, dial_with, eventually, listen, local, steps};
use crate::paths::{assert_cause, first_drop};

pub fn run(lab: &Lab) {
    for family in [Family::V4, Family::V6] {
        println!("{family:?}");
        full_accept_queue(lab, family);
        full_udp_buffer(lab, family);
        datagram_to_closed_port(lab, family);
        unanswered(lab, family);
        reset_by_server(lab, family);
        open_connection_meets_a_rule(lab, family);
        from_the_node(lab, family);
        if lab.wiring == Wiring::Bridged {
            hairpin_off(lab, family);
            dead_neighbour(lab, family);
        }
    }
    dropped_by_tc(lab);
}

fn ends(ending: Ending) -> impl Fn(&Failure) -> bool {
    move |failure| failure.attempt.ending == ending
}

fn full_accept_queue(lab: &Lab, family: Family) {
    let listener = listen(&lab.server, Tcp, family.pod(SERVER, 90));
    listener.listen(0).unwrap();
    let (queued, _) = dial(&lab.client, Tcp, family.service(90));
    eventually(|| queued.peer_addr().is_ok(), |&connected| connected);
    let (_socket, flow) = dial(&lab.client, Tcp, family.service(90));
    let failure = lab.await_failure(flow, |_| true);
    println!("drop: full accept queue, {family:?}: {:?}", failure.drop.map(|drop| drop.event));
    assert!(matches!(failure.attempt.ending, Ending::Unanswered | Ending::Dropped));
    lab.await_steps(flow, &["request entered client", "request left server"]);
}

fn full_udp_buffer(lab: &Lab, family: Family) {
    let listener = listen(&lab.server, Udp, family.pod(SERVER, 91));
    listener.set_recv_buffer_size(1).unwrap();
    let (socket, flow) = dial_with(&lab.client, Udp, family.service(91), &[0; 1000]);
    (0..20).for_each(|_| assert!(socket.send(&[0; 1000]).is_ok()));
    let (drop, site) = first_drop(lab, flow, "full UDP buffer");
    assert_eq!(drop.netns, lab.server.id());
    assert_cause(&site, "SOCKET_RCVBUFF", &["udp_queue_rcv_one_skb", "udpv6_queue_rcv_one_skb"]);
    assert_eq!(lab.await_failure(flow, ends(Ending::Dropped)).attempt.origin, local(&lab.client));
}

fn datagram_to_closed_port(lab: &Lab, family: Family) {
    let (_socket, flow) = dial_with(&lab.client, Udp, family.service(92), b"query");
    lab.await_failure(flow, ends(Ending::Icmp(IcmpError::PortUnreachable)));
    assert_eq!(lab.await_failure(flow, ends(Ending::Dropped)).drop.unwrap().direction, Direction::Request);
    assert_eq!(lab.count(flow), 1);
}

/// The neighbour drops these, unseen: it is no part of the node.
fn unanswered(lab: &Lab, family: Family) {
    let (_patient, flow) = dial(&lab.client, Tcp, family.outside(2, 1001));
    lab.await_failure(flow, ends(Ending::Dropped));
    let (_patient, retried) = dial(&lab.client, Tcp, family.outside(2, 93));
    let (_, abandoned) = dial(&lab.client, Tcp, family.outside(2, 94));
    for flow in [abandoned, retried] {
        assert_eq!(lab.await_failure(flow, ends(Ending::Unanswered)).drop, None);
        assert!(!steps(&lab.observer.trace(flow)).contains(&"request dropped".to_owned()));
    }
    assert_eq!([flow, retried, abandoned].map(|flow| lab.count(flow)), [1; 3]);
}

fn reset_by_server(lab: &Lab, family: Family) {
    let listener = listen(&lab.server, Tcp, family.pod(SERVER, 95));
    let (impatient, quiet) = dial(&lab.client, Tcp, family.service(95));
    let _kept = listener.accept().unwrap();
    impatient.set_linger(Some(Duration::ZERO)).unwrap();
    drop(impatient);
    let (_socket, flow) = dial(&lab.client, Tcp, family.service(95));
    listener.accept().unwrap().0.set_linger(Some(Duration::ZERO)).unwrap();
    assert_eq!(lab.await_failure(flow, ends(Ending::Reset)).attempt.origin, local(&lab.client));
    let clients_own = |it: &Failure| [it.attempt.flow.client, it.attempt.flow.server].contains(&quiet.client);
    assert_eq!(lab.failures(|it| clients_own(it) && ends(Ending::Reset)(it)), []);
}

/// Such a drop is kept, though on an old kernel only its place tells it from the ends of healthy connections.
fn open_connection_meets_a_rule(lab: &Lab, family: Family) {
    let listener = listen(&lab.server, Tcp, family.pod(SERVER, 1005));
    let (socket, flow) = dial(&lab.client, Tcp, family.service(1005));
    let _accepted = listener.accept().unwrap();
    lab.node.nft(&format!("add rule inet lab forward tcp sport {} tcp dport 1005 drop", flow.client.port()));
    socket.send(b"late").unwrap();
    assert_cause(&first_drop(lab, flow, "open connection").1, "NETFILTER_DROP", &["nf_hook_slow"]);
}

fn from_the_node(lab: &Lab, family: Family) {
    let mount_ns = std::fs::metadata("/proc/self/ns/mnt").unwrap().ino();
    let command = std::fs::read_to_string("/proc/self/comm").unwrap();
    let check_sender = |flow: Flow, ending| {
        let attempt = lab.await_failure(flow, ends(ending)).attempt;
        let sender = attempt.sender.unwrap();
        assert_eq!(attempt.origin, local(&lab.node));
        assert_eq!((sender.command.as_str(), sender.uid, sender.mount_ns), (command.trim(), 0, mount_ns));
        assert_eq!(lab.observer.trace(flow).sender, Some(sender));
        assert_eq!(lab.count(flow), 1);
    };
    let loopback: SocketAddr = if family == Family::V4 {
        (Ipv4Addr::LOCALHOST, 96).into()
    } else {
        (Ipv6Addr::LOCALHOST, 96).into()
    };
    for server in [family.pod(SERVER, 96), loopback] {
        let (_socket, flow) = dial(&lab.node, Tcp, server);
        check_sender(flow, Ending::Refused);
    }
    for protocol in [Tcp, Udp] {
        let (_socket, flow) = dial(&lab.node, protocol, family.pod(SERVER, 1001));
        check_sender(flow, Ending::Dropped);
        let (_, site) = first_drop(lab, flow, "netfilter output");
        assert_eq!((site.uid, site.in_interface), (Some(0), None));
    }
}

fn hairpin_off(lab: &Lab, family: Family) {
    let (_socket, flow) = dial(&lab.server, Tcp, family.service(97));
    assert_eq!(first_drop(lab, flow, "hairpin off").0.netns, lab.node.id());
    assert_eq!(lab.await_failure(flow, ends(Ending::Dropped)).attempt.origin, local(&lab.server));
}

fn dead_neighbour(lab: &Lab, family: Family) {
    let (_socket, flow) = dial(&lab.client, Udp, family.outside(9, 98));
    let (_, site) = first_drop(lab, flow, "dead neighbour");
    // Where its last call is no jump, as on arm64, the callback itself shows.
    let places = ["neigh_invalidate", "arp_error_report", "ndisc_error_report"];
    assert!(site.function.as_deref().is_some_and(|it| places.contains(&it)), "{site:?}");
    assert_eq!(lab.await_failure(flow, |it| it.drop.is_some()).attempt.origin, local(&lab.client));
}

/// Another tool's program, which drops everything, keeps its verdict beside ours.
fn dropped_by_tc(lab: &Lab) {
    let listener = listen(&lab.other, Udp, Family::V4.pod(OTHER, 99));
    dial(&lab.client, Udp, Family::V4.pod(OTHER, 99));
    listener.peek_sender().unwrap();
    lab.node.sh("tc qdisc replace dev other clsact; tc filter add dev other egress prio 9 bpf da bytecode '1,6 0 0 2'");
    let (_socket, flow) = dial(&lab.client, Tcp, Family::V4.pod(OTHER, 99));
    let (_, site) = first_drop(lab, flow, "tc program");
    assert_cause(&site, "TC_EGRESS", &["__dev_queue_xmit"]);
    assert_eq!(site.device.as_deref(), Some("other"));
}
