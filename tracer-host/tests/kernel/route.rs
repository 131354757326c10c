use tracer_evidence::host::Route;
use tracer_host::{Error, RouteQuery};

use crate::lab::{Space, at};

fn out(interface: &str, gateway: Option<&str>, source: &str, prefix: &str) -> Route {
    let (source, prefix) = (Some(at(source)), Some(at(prefix)));
    Route::Out { interface: interface.into(), gateway: gateway.map(at), source, prefix }
}

fn to(address: &str) -> RouteQuery {
    RouteQuery::to(at(address))
}

#[test]
#[ignore = "needs root"]
fn gives_the_kernels_own_answer() {
    let node = Space::new();
    let pod = node.pod(1);
    node.run(
        "ip route add blackhole 10.5.0.0/16; ip route add prohibit 10.6.0.0/16; ip route add blackhole fd00:5::/32
         ip route add 10.7.0.0/16 via inet6 fd00:1::2",
    );
    let host = node.host();
    for (space, address, expected) in [
        (&pod, "10.3.0.1", out("eth0", Some("10.0.1.1"), "10.0.1.2", "0.0.0.0/0")),
        (&pod, "fd00:3::1", out("eth0", Some("fd00:1::1"), "fd00:1::2", "::/0")),
        (&node, "10.0.1.2", out("veth1", None, "10.0.1.1", "10.0.1.0/24")),
        (&node, "10.7.0.1", out("veth1", Some("fd00:1::2"), "10.0.1.1", "10.7.0.0/16")),
        (&node, "10.0.1.1", Route::Local),
        (&node, "fd00:1::1", Route::Local),
        (&node, "10.0.1.255", Route::Broadcast),
        (&node, "10.5.0.1", Route::Blackhole),
        (&node, "fd00:5::1", Route::Blackhole),
        (&node, "10.6.0.1", Route::Unreachable),
        (&node, "10.3.0.1", Route::Unreachable),
        (&node, "fd00:3::1", Route::Unreachable),
    ] {
        assert_eq!(host.route(space.netns(), to(address)).unwrap(), expected, "{address}");
    }
}

#[test]
#[ignore = "needs root"]
fn heeds_marks_sources_and_the_way_in() {
    let node = Space::new();
    let _pods = (node.pod(1), node.pod(2));
    node.run(
        "ip route add 10.3.0.0/16 via 10.0.2.2 table 7; ip rule add fwmark 7 table 7; ip rule add iif veth1 table 7
         sysctl -qw net.ipv4.conf.all.rp_filter=1",
    );
    let host = node.host();
    let route = |query| host.route(node.netns(), query);
    let arriving = |from: &str, interface: &str, address| RouteQuery {
        from: Some(at(from)),
        in_interface: Some(interface.into()),
        ..to(address)
    };
    let by_rule = out("veth2", Some("10.0.2.2"), "10.0.2.1", "10.3.0.0/16");
    assert_eq!(route(to("10.3.0.1")).unwrap(), Route::Unreachable);
    assert_eq!(route(RouteQuery { mark: 7, ..to("10.3.0.1") }).unwrap(), by_rule);
    assert_eq!(route(RouteQuery { mark: 7, from: Some(at("10.0.1.2")), ..to("10.3.0.1") }).unwrap(), by_rule);
    assert_eq!(route(arriving("10.0.1.2", "veth1", "10.3.0.1")).unwrap(), by_rule);
    let direct = out("veth2", None, "fd00:2::1", "fd00:2::/64");
    assert_eq!(route(arriving("fd00:1::2", "veth1", "fd00:2::2")).unwrap(), direct);

    assert!(matches!(route(arriving("10.0.2.9", "veth1", "10.0.2.2")), Err(Error::SourceRefused { .. })));
    assert!(matches!(route(arriving("10.0.1.2", "absent", "10.0.2.2")), Err(Error::NoSuchInterface(_))));
    assert!(matches!(route(arriving("10.0.1.2", "veth1", "fd00:2::2")), Err(Error::MixedFamilies { .. })));

    node.run("sysctl -qw net.ipv4.ip_forward=0");
    assert_eq!(host.sysctl(node.netns(), "net/ipv4/ip_forward").as_deref(), Some("0"));
    assert_eq!(host.sysctl(node.netns(), "../version"), None);
    assert_eq!(route(arriving("10.0.1.2", "veth1", "10.0.2.2")).unwrap(), Route::Unreachable);
}
