//! The namespace under test: two plain interfaces and a bridge with two ports.
//!
//! The far ends of its veths are in a second namespace, which sends raw frames and answers nothing.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::{self, AddressFamily, SendFlags, SocketType, ipproto};
use tracer_evidence::net::{Direction, Flow};
use tracer_evidence::rules::Packet;

use super::dice::host;
use super::wire;
use crate::support::{in_new_namespace, run};

/// Where a flow can start: the interface, and the sender's network and number.
pub const ENTRANCES: [(Option<&str>, u8, u8); 7] = [
    (None, 1, 1),
    (None, 3, 1),
    (Some("eth1"), 1, 2),
    (Some("eth1"), 1, 3),
    (Some("eth2"), 2, 2),
    (Some("port2"), 3, 2),
    (Some("port3"), 3, 3),
];
pub const USERS: [u32; 2] = [0, 1337];
pub const VETHS: [&str; 4] = ["eth1", "eth2", "port2", "port3"];
/// The index of the far end of the first veth.
const FAR_INDEX: usize = 100;

/// Host 1 of each network is the namespace itself.
fn hardware(net: u8, number: u8) -> [u8; 6] {
    [2, 0, 0, 0, net, number]
}

fn hardware_text(net: u8, number: u8) -> String {
    hardware(net, number).map(|byte| format!("{byte:02x}")).join(":")
}

/// Whether a reply to this flow could really be sent from there.
pub fn can_send(by: Option<&str>, flow: Flow) -> bool {
    let is_own = |end: SocketAddr| (1..=3).any(|net| end.ip() == host(end.is_ipv6(), net, 1));
    is_own(flow.server) == by.is_none() && !flow.server.ip().is_loopback()
}

pub struct Network {
    outside: OwnedFd,
    /// By user, then IPv4 and IPv6.
    inside: [[OwnedFd; 2]; 2],
}

impl Network {
    pub fn new() -> Self {
        for (setting, value) in [
            ("ipv4/ip_forward", "1"),
            ("ipv4/conf/all/rp_filter", "0"),
            ("ipv4/conf/default/rp_filter", "0"),
            ("ipv6/conf/all/forwarding", "1"),
            ("ipv6/conf/default/accept_dad", "0"),
        ] {
            fs::write(format!("/proc/sys/net/{setting}"), value).unwrap();
        }
        let near = File::open("/proc/thread-self/ns/net").unwrap();
        let outside = in_new_namespace(|| {
            let near = format!("/proc/{}/fd/{}", std::process::id(), near.as_raw_fd());
            let veth = |(nth, name)| {
                let (far, own) = (FAR_INDEX + nth, 10 + nth);
                format!("link add far{nth} index {far} up type veth peer {name} index {own} netns {near}\n")
            };
            run("ip -batch -", &VETHS.iter().enumerate().map(veth).collect::<String>());
            net::socket(AddressFamily::PACKET, SocketType::RAW, None).unwrap()
        });
        configure();
        let inside = USERS.map(|uid| {
            // SAFETY: it takes no pointer, and changes only this thread's user for files.
            let as_user = |uid| unsafe { libc::setfsuid(uid) };
            as_user(uid);
            let sockets = [AddressFamily::INET, AddressFamily::INET6]
                .map(|family| net::socket(family, SocketType::RAW, Some(ipproto::RAW)));
            as_user(0);
            sockets.map(Result::unwrap)
        });
        Self { outside, inside }
    }

    pub fn send(&self, packet: &Packet) {
        let flow = if packet.direction == Direction::Request { packet.flow } else { packet.flow.reversed() };
        let (bytes, ipv6) = (wire::packet(flow, packet.segment), flow.server.is_ipv6());
        let Some(veth) = VETHS.iter().position(|&name| Some(name) == packet.entered_by.as_deref()) else {
            let socket = &self.inside[usize::from(packet.uid != Some(0))][usize::from(ipv6)];
            // A rule's drop comes back as an error.
            let _ = net::sendto(socket, &bytes, SendFlags::empty(), &SocketAddr::new(flow.server.ip(), 0));
            return;
        };
        let (net, number) = [(1, 2), (2, 2), (3, 2), (3, 3)][veth];
        let neighbour =
            [2, 3].into_iter().find(|&other| net == 3 && flow.server.ip() == host(ipv6, net, other));
        let ether_type = if ipv6 { [0x86, 0xdd] } else { [0x08, 0x00] };
        let frame = [&hardware(net, neighbour.unwrap_or(1))[..], &hardware(net, number), &ether_type, &bytes]
            .concat();
        let to = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: u16::from_ne_bytes(ether_type),
            sll_ifindex: (FAR_INDEX + veth) as i32,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        let (socket, to_len) = (self.outside.as_raw_fd(), size_of_val(&to) as u32);
        // SAFETY: both pointers are valid for the lengths that go with them.
        let sent = unsafe {
            libc::sendto(socket, frame.as_ptr().cast(), frame.len(), 0, (&raw const to).cast(), to_len)
        };
        assert!(sent > 0, "cannot send a frame: {}", std::io::Error::last_os_error());
    }
}

fn configure() {
    let mut script = String::from("link set lo up\nlink add br0 type bridge mcast_snooping 0\n");
    for (net, name) in [(1, "eth1"), (2, "eth2"), (3, "br0")] {
        script += &format!("link set {name} address {} up\n", hardware_text(net, 1));
        for (ipv6, prefix) in [(false, 24), (true, 64)] {
            script += &format!("address add {}/{prefix} dev {name}\n", host(ipv6, net, 1));
            for number in [2, 3] {
                script += &format!(
                    "neighbour add {} lladdr {} dev {name}\n",
                    host(ipv6, net, number),
                    hardware_text(net, number)
                );
            }
        }
    }
    for ipv6 in [false, true] {
        script += &format!("route add default via {}\n", host(ipv6, 2, 2));
        // Marked packets for network 9 take another way.
        script += &format!(
            "route add {}/{} via {} table 7\n",
            host(ipv6, 9, 0),
            if ipv6 { 64 } else { 24 },
            host(ipv6, 1, 2)
        );
    }
    script +=
        "link set port2 master br0 up\nlink set port3 master br0 up\nrule add fwmark 0x100/0x100 table 7\n";
    run("ip -batch -", &script);
    run("ip -6 rule add fwmark 0x100/0x100 table 7", "");
    let port = |number| {
        let address = hardware_text(3, number);
        format!("link set dev port{number} hairpin on\nfdb add {address} dev port{number} master static\n")
    };
    run("bridge -batch -", &(port(2) + &port(3)));
}
