use std::time::Duration;

use tokio::time::timeout;
use tracer_evidence::host::{OwnStack, Role, Topology};
use tracer_host::{Changes, Error, Host};

use crate::lab::{Space, at};

fn role(topology: &Topology, name: &str) -> Option<Role> {
    topology.links.iter().find(|link| link.name == name).map(|link| link.role)
}

/// Scans as the agent does, until `done` holds.
async fn scan_until(host: &Host, changes: &mut Changes, done: impl Fn(&Topology) -> bool) {
    loop {
        timeout(Duration::from_secs(60), changes.next()).await.expect("a change went unnoticed");
        if done(&host.topology().unwrap()) {
            return;
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_node_sees_its_own_pods_only() {
    let (fabric, node, neighbour, router) = (Space::new(), Space::new(), Space::new(), Space::new());
    fabric.wire("to-node", &node);
    fabric.wire("to-neighbour", &neighbour);
    fabric.run(
        "ip link add lan up type bridge; ip link set to-node master lan; ip addr add 10.9.0.1/24 dev lan",
    );
    node.run("ip addr add 10.9.0.2/24 dev eth0");
    node.wire("wan", &router);
    router.run("ip addr add 10.8.0.1/24 dev eth0");
    node.run(
        "ip addr add 10.8.0.2/24 dev wan; ip route add default via 10.8.0.1; ip link add cni0 type bridge",
    );
    let (pod, stranger) = (node.pod(1), neighbour.pod(2));

    let host = node.host();
    let topology = host.topology().unwrap();
    assert_eq!(Vec::from_iter(topology.sandboxes.iter().map(|each| each.netns)), [node.netns(), pod.netns()]);
    assert_eq!(topology.sandboxes[1].addresses, [at::<std::net::IpAddr>("10.0.1.2"), at("fd00:1::2")]);
    assert_eq!(topology.sandboxes[1].veths, ["veth1"]);
    let roles = ["veth1", "eth0", "wan", "cni0", "lo"].map(|name| role(&topology, name).unwrap());
    assert_eq!(roles, [Role::Pod(pod.netns()), Role::Uplink, Role::Uplink, Role::Other, Role::Other]);
    assert_eq!(topology.unresolved, [""; 0]);

    assert_eq!(host.sandbox_of(pod.pid()).unwrap(), topology.sandboxes[1]);
    assert!(matches!(host.sandbox_of(stranger.pid()), Err(Error::NotWired(_))));
    assert!(matches!(host.sandbox_of(u32::MAX), Err(Error::NoSuchProcess(_))));
    let inside = host.links(pod.netns()).unwrap();
    assert_eq!(
        Vec::from_iter(inside.iter().map(|link| (link.name.as_str(), link.up))).last(),
        Some(&("eth0", true))
    );
}

#[tokio::test]
#[ignore = "needs root"]
async fn follows_a_pod_from_its_veth_to_its_end() {
    let (node, pod) = (Space::new(), Space::new());
    let (host, netns) = (node.host(), pod.netns());
    let changes = &mut host.changes().unwrap();
    node.wire("veth1", &pod);
    scan_until(&host, changes, |topology| topology.unresolved == ["veth1"]).await;
    pod.run("ip addr add 10.0.1.2/24 dev eth0");
    scan_until(&host, changes, |topology| role(topology, "veth1") == Some(Role::Pod(netns))).await;

    // The remembered path dies with the first process, and another leads there.
    let heir = pod.spawn("", "cat");
    drop(pod);
    assert_eq!(host.sysctl(netns, "net/ipv4/conf/eth0/accept_local").as_deref(), Some("0"));
    drop(heir);
    scan_until(&host, changes, |topology| role(topology, "veth1").is_none()).await;
}

#[test]
#[ignore = "needs root"]
fn finds_a_namespace_that_has_a_name_and_no_process() {
    let node = Space::new();
    node.run(
        "mount -t tmpfs run /run; ip netns add blue; ip netns add island
         ip link add veth1 up type veth peer name eth0 netns blue; ip -n blue addr add 10.0.1.2/24 dev eth0",
    );
    let mounts = std::fs::File::open(format!("/proc/{}/ns/mnt", node.pid())).unwrap();
    node.inside(|| {
        // A thread can change its mount namespace only once it has a root and a directory of its own.
        // SAFETY: this unshares no descriptor table.
        unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FS) }.unwrap();
        rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(&mounts), None).unwrap();
        let host = Host::new().unwrap();
        let blue = host.named_netns("blue").unwrap();
        assert_eq!((blue.name.as_deref(), &blue.veths[..]), (Some("blue"), &["veth1".to_owned()][..]));
        assert!(host.netns_names().contains(&"island".to_owned()));
        assert!(matches!(host.named_netns("island"), Err(Error::NotWired(_))));
        assert!(matches!(host.named_netns("../blue"), Err(Error::NoSuchNetns(_))));
    });
}

#[test]
#[ignore = "needs root"]
fn a_pod_that_has_lost_its_addresses_has_a_stack_of_its_own_only_with_a_macvtap() {
    let node = Space::new();
    let (pod, host) = (node.pod(1), node.host());
    let own_stack = || host.topology().unwrap().sandboxes.last().filter(|it| !it.is_node).unwrap().own_stack;
    pod.run("ip address flush dev eth0");
    assert_eq!(own_stack(), None);
    pod.run("ip link add tap0 link eth0 type macvtap");
    assert_eq!(own_stack(), Some(OwnStack::VirtualMachine));
}

#[test]
#[ignore = "needs root"]
fn a_scan_stands_until_an_interface_changes() {
    let node = Space::new();
    let (_pod, host) = (node.pod(1), node.host());
    let mtu = || host.links(node.netns()).unwrap().iter().find(|link| link.name == "veth1").unwrap().mtu;
    assert_eq!(mtu(), 1500);
    node.run("ip link set veth1 mtu 1400");
    assert_eq!(mtu(), 1400);

    // Nothing is announced of a node with no interface but its loopback.
    let quiet = Space::new();
    let host = quiet.host();
    assert!(std::sync::Arc::ptr_eq(&host.scan().unwrap(), &host.scan().unwrap()));
}
