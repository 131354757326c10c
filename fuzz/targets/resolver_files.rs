//! One text as a pod's resolv.conf, hosts, host.conf, nsswitch.conf and Corefile.
#![no_main]

use tracer_fuzz::dns::files::Etc;
use tracer_fuzz::dns::library::Library;
use tracer_fuzz::dns::resolv_conf::ResolvConf;
use tracer_fuzz::dns::{corefile, hosts, nsswitch};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    for library in [Library::Glibc, Library::Musl, Library::Go] {
        let conf = ResolvConf::parse(&text, library);
        assert!((1..=3).contains(&conf.servers.len()) && conf.search.len() <= 32, "{conf:?}");
        hosts::lookup(&text, &text, "localhost", library);
    }
    nsswitch::parse(&text);
    corefile::forwarders(&Etc(text.into_owned()), "Corefile", "api.example");
});
