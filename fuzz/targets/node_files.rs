//! One text as the node's counters, tables and processes in /proc, its kernel symbols, CNI configuration, hosts and nscd.conf.
#![no_main]

extern crate self as aya;

#[path = "../src/node/mod.rs"]
mod node;

#[path = "../../tracer-agent/src/sources/survey/cni.rs"]
mod cni;

use node::*;
use tracer_evidence::net::{Flow, Protocol};
use tracer_fuzz::symbols::Symbols;

/// It has no address, so its scan goes on to the table of packet sockets.
fn veth() -> Vec<link::Interface> {
    kernel::REPLIES.set(include_bytes!("../seeds/replies/veth").to_vec());
    link::interfaces(&mut Host::default().rtnetlink(POD).unwrap(), None).unwrap()
}

thread_local!(static INTERFACES: Vec<link::Interface> = veth());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (host, text) = (Host::default(), String::from_utf8_lossy(data));
    procfs::TEXT.set(text.to_string());
    INTERFACES.with(|interfaces| host.own_stack(POD, interfaces, false));
    assert!(host.drop_counters().unwrap().values().all(|count| *count > 0));
    host.listen_drops(POD).unwrap();
    host.conntrack_fill();
    host.port_use(POD, Protocol::Tcp).ok();
    let [client, server] = [([10, 0, 0, 1], 40000), ([10, 0, 0, 2], 80)].map(Into::into);
    host.ipvs_choice(Flow { protocol: Protocol::Tcp, client, server });
    host.processes(NODE);
    tracer_fuzz::dns::hosts::lines_for(&text, server.ip());
    dns::nscd::behind_socket(&dns::files::Etc, NODE);

    let symbols = Symbols::parse(data);
    for name in [0, 1 << 63, u64::MAX].into_iter().filter_map(|address| symbols.look_up(address)) {
        assert!(text.contains(&name) && !name.contains(['.', '\n']), "{name:?}");
    }

    let (_, config) = host.cni_config().unwrap().unwrap();
    let settings = cni::settings(&config);
    assert!(settings.len() <= 128 && settings.values().all(|it| it.chars().count() <= 128), "{settings:?}");
});
