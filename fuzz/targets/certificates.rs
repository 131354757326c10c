//! A server's chain of certificates in DER, and a pod's environment and CA bundles.
#![no_main]

extern crate self as aya;

#[path = "../src/node/mod.rs"]
mod node;

use std::sync::LazyLock;

use node::http::certificate::examine;
use node::http::trust::{Process, Stores};
use node::*;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::CertificateDer;

/// It stands between the certificates of a chain.
const SEPARATOR: &[u8] = b"NEXT";

#[expect(deprecated, reason = "the agent uses ring too")]
static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| rustls::crypto::ring::default_provider().signature_verification_algorithms);

/// With the CA of the seeds' chains.
static TRUSTED: LazyLock<Stores> = LazyLock::new(|| {
    let mut stores = stores(include_bytes!("../seeds/certificates/bundle"));
    stores.read.truncate(1);
    stores
});

fn stores(text: &[u8]) -> Stores {
    procfs::TEXT.set(String::from_utf8_lossy(text).into_owned());
    Stores::find(&dns::files::Etc, &Process::read(0))
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let end = data.windows(SEPARATOR.len()).position(|it| it == SEPARATOR).unwrap_or(data.len());
    let chain = Vec::from_iter(data.get(end + SEPARATOR.len()..).map(CertificateDer::from));
    let sound = &include_bytes!("../seeds/certificates/leaf")[..];
    let given = stores(data);
    for (own, stores, name) in [
        (&data[..end], &*TRUSTED, "api.example"),
        (&data[..end], &given, "10.0.0.2"),
        (sound, &given, "api.example"),
    ] {
        if let Ok(found) = examine(&own.into(), &chain, &name.try_into().unwrap(), stores, *ALGORITHMS) {
            // It goes to peers, so they must be able to read it.
            let sent = serde_json::to_vec(&found).unwrap();
            assert_eq!(found, serde_json::from_slice(&sent).unwrap());
        }
    }
});
