//! One text as a pod's resolv.conf, hosts, host.conf, nsswitch.conf and Corefile, and as its files in /proc and its cgroup.
#![no_main]

use tracer_evidence::net::{NetnsId, Protocol};
use tracer_evidence::probe::ProbeIdentity;
use tracer_fuzz::dns::files::Etc;
use tracer_fuzz::dns::library::Library;
use tracer_fuzz::dns::resolv_conf::ResolvConf;
use tracer_fuzz::dns::{corefile, hosts, nsswitch};
use tracer_fuzz::{Host, cgroup, listener, procfs, sys};
use tracer_model::proxy_variables::{self, LIBRARIES, Request};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    for library in [Library::Glibc, Library::Musl, Library::Go] {
        let conf = ResolvConf::parse(&text, library);
        assert!((1..=3).contains(&conf.servers.len()) && conf.search.len() <= 32, "{conf:?}");
        hosts::lookup(&text, &text, "localhost", library);
    }
    nsswitch::parse(&text);
    corefile::forwarders(&Etc(text.to_string()), "Corefile", "api.example");

    cgroup::folder(&text);
    cgroup::parse(text.lines().next().unwrap_or_default(), &text);
    procfs::TEXT.set(text.into_owned());
    corefile::path(0);
    Library::of_process(0);
    for protocol in [Protocol::Tcp, Protocol::Udp] {
        listener::read(protocol, sys::AF_INET6);
    }
    let variables = Host.environment(&ProbeIdentity::root(NetnsId(1), Some(0)), &[]);
    for (library, host) in itertools::iproduct!(LIBRARIES, ["api.example", "10.0.0.1"]) {
        if let Some((_, proxy)) = library.proxy(&variables, Request { is_https: true, host, port: 443 }) {
            assert!(!proxy_variables::address(proxy).0.contains('@'), "{proxy:?}");
        }
    }
});
