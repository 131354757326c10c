use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use tracer_evidence::net::Protocol;
use tracer_evidence::signature::{Kind, Signature};

use crate::lab::{Space, USER};

#[test]
#[ignore = "needs root"]
fn knows_a_pods_processes_by_their_mounts() {
    let (node, kubelet) = (Space::new(), tempfile::tempdir().unwrap());
    let uid = std::fs::read_to_string("/proc/sys/kernel/random/uuid").unwrap().trim().to_owned();
    let folder = format!("{}/pods/{uid}", kubelet.path().display());
    let container = |name: &str| {
        let setup = format!(
            "mkdir -p {folder}/containers/{name}; cd {folder}; touch etc-hosts log containers/{name}/1f
             mount --bind etc-hosts /etc/hosts; mount --bind containers/{name}/1f log"
        );
        node.spawn(&setup, &format!("setpriv --reuid {USER} --regid 77 --clear-groups cat"))
    };
    let (first, second) = (container("app"), container("sidecar"));
    let bystander = node.spawn(&format!("mount --bind {folder} {folder}"), "cat");

    let host = node.host();
    let found = host.pod_processes(&uid);
    let found =
        Vec::from_iter(found.iter().map(|each| (each.pid, each.container.as_deref(), each.uid, each.gid)));
    assert_eq!(found, [(first.pid(), Some("app"), USER, 77), (second.pid(), Some("sidecar"), USER, 77)]);
    assert_ne!(host.process(bystander.pid()).unwrap().pod_uid, Some(uid));
    let all = Vec::from_iter(host.processes(node.netns()).iter().map(|each| each.pid));
    assert_eq!(all, [node.pid(), first.pid(), second.pid(), bystander.pid()]);
}

#[test]
#[ignore = "needs root"]
fn sees_this_nodes_daemons_and_whether_they_are_stopped() {
    let (node, neighbour, folder) = (Space::new(), Space::new(), tempfile::tempdir().unwrap());
    let program = folder.path().join("kube-network-policies").display().to_string();
    node.run(&format!("cp $(command -v cat) {program}"));
    let (daemon, _other) = (node.spawn("", &program), neighbour.spawn("", &program));
    let host = node.host();
    let signature =
        Signature { processes: &["kube-network-policies"], ..Signature::new("a", "A", Kind::PolicyEngine) };
    let daemons = || {
        Vec::from_iter(
            host.daemons(&[&signature], std::time::Duration::MAX)
                .into_iter()
                .map(|each| (each.command, each.pid, each.stopped)),
        )
    };
    assert_eq!(daemons(), [("kube-network-policies".into(), daemon.pid(), false)]);
    let pid = daemon.pid();
    node.run(&format!(
        "kill -STOP {pid}; timeout 30 sh -c 'until grep -q stopped /proc/{pid}/status; do :; done'"
    ));
    assert_eq!(daemons(), [("kube-network-policies".into(), pid, true)]);
    let next = node.spawn("", &program);
    assert_eq!(daemons()[1], ("kube-network-policies".into(), next.pid(), false));
}

#[test]
#[ignore = "needs root"]
fn lists_listeners_with_their_queues_and_owners() {
    let node = Space::new();
    let pod = node.pod(1);
    let (_sockets, mut owner) = pod.inside(|| {
        let tcp = TcpListener::bind("127.0.0.1:80").unwrap();
        rustix::net::listen(&tcp, 5).unwrap();
        let waiting = TcpStream::connect("127.0.0.1:80").unwrap();
        let (udp, client) = (UdpSocket::bind("[::]:53").unwrap(), UdpSocket::bind("[::]:0").unwrap());
        rustix::net::sockopt::set_socket_recv_buffer_size(&udp, 4096).unwrap();
        client.connect("[::1]:53").unwrap();
        (0..20).for_each(|_| assert_eq!(client.send(&[0; 1000]).unwrap(), 1000));
        let v6_only = TcpListener::bind("[fd00:1::2]:81").unwrap();
        let owner = Command::new("cat").stdin(Stdio::piped()).stdout(OwnedFd::from(tcp)).spawn().unwrap();
        ((waiting, udp, client, v6_only), owner)
    });
    let listeners = node.host().listeners(pod.netns()).unwrap();
    owner.wait().unwrap();

    let summary =
        Vec::from_iter(listeners.iter().map(|each| (each.protocol, each.address.to_string(), each.v6_only)));
    let expected = [
        (Protocol::Tcp, "127.0.0.1:80".to_owned(), false),
        (Protocol::Tcp, "[fd00:1::2]:81".to_owned(), true),
        (Protocol::Udp, "[::]:53".to_owned(), false),
    ];
    assert_eq!(summary, expected);
    let (tcp, udp) = (&listeners[0], &listeners[2]);
    assert_eq!((tcp.queued, tcp.limit, tcp.process.as_ref().unwrap().pid), (1, 5, owner.id()));
    assert!(udp.limit == 8192 && udp.queued > 4096 && udp.drops > 0, "{udp:?}");
}
