//! What other programs send: the frames of peers and commands, an object of the API server, and a plugin's flow log.
//!
//! The first byte picks what is expected. JSON after it is given its length, since a change to it would leave that wrong.
#![no_main]

use std::io::Cursor;

use futures::FutureExt;
use kube::api::DynamicObject;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{self, AsyncReadExt};
use tracer_cluster::convert::{self, Parsed};
use tracer_evidence::ingress::RouteKind;
use tracer_evidence::request::Response;
use tracer_protocol::{AgentStatus, Channel, ChannelError, Command, PeerCall, Relayed};

/// The bytes come in two parts, and then the other end closes.
fn channel(bytes: &[u8]) -> Channel {
    let (first, second) = bytes.split_at(bytes.len() / 2);
    Channel::new(io::join(Cursor::new(first.to_vec()).chain(Cursor::new(second.to_vec())), io::sink()))
}

fn framed(json: &[u8]) -> Vec<u8> {
    [&(json.len() as u32).to_be_bytes(), json].concat()
}

fn receive<T: Serialize + DeserializeOwned>(mut from: Channel) {
    loop {
        match from.recv::<T>().now_or_never().expect("nothing is left to wait for") {
            // An agent passes messages on, so the next must be able to read what it writes.
            Ok(Some(message)) => {
                let again = framed(&serde_json::to_vec(&message).unwrap());
                channel(&again).expect::<T>().now_or_never().unwrap().unwrap();
            }
            Err(ChannelError::Malformed(_) | ChannelError::Crowded(_)) => {}
            Ok(None) | Err(_) => return,
        }
    }
}

fn object<K: DeserializeOwned, T>(json: &[u8], convert: impl FnOnce(K) -> T) {
    serde_json::from_slice(json).map(|parsed: Parsed<K>| parsed.into_result().map(convert)).ok();
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&expected, data)) = data.split_first() else { return };
    let frames = || if data.starts_with(b"{") { channel(&framed(data)) } else { channel(data) };
    match expected % 16 {
        0 => drop(frames().exchange_versions().now_or_never().unwrap()),
        1 => receive::<Command>(frames().for_requests()),
        2 => receive::<PeerCall>(frames().for_requests()),
        3 => receive::<Response>(frames()),
        4 => receive::<Relayed>(frames()),
        5 => receive::<AgentStatus>(frames()),
        6 => object(data, convert::pod),
        7 => object(data, convert::node),
        8 => object(data, convert::service),
        9 => object(data, convert::slice),
        10 => object(data, |it: DynamicObject| {
            let routes = [RouteKind::Ingress, RouteKind::HttpRoute].map(|kind| convert::route(kind, &it));
            (routes, convert::gateway(&it))
        }),
        _ => {
            for log in tracer_plugins::signatures().iter().filter_map(|it| it.flow_log.as_ref()) {
                (log.read)(data);
            }
        }
    }
});
