//! The packet counters of the legacy rules and policies that stop packets.
//!
//! It reads the tables by itself, so that a mistake in the engine's decoder cannot hide behind it.

use std::collections::BTreeMap;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use tracer_host::netlink::{Attr, field};

use super::oracle::RuleId;

const HOOKS: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];

fn word(bytes: &[u8], at: usize) -> usize {
    u32::from_ne_bytes(field(bytes, at).unwrap()) as usize
}

fn text(value: &[u8]) -> String {
    Attr { kind: 0, value }.string()
}

fn ask(ipv6: bool, option: i32, table: &str, size: usize, len: usize) -> Vec<u8> {
    let (any, level) = if ipv6 { ("[::]:0", libc::IPPROTO_IPV6) } else { ("0.0.0.0:0", libc::IPPROTO_IP) };
    let (socket, mut buffer, mut len) = (UdpSocket::bind(any).unwrap(), vec![0; len], len as u32);
    buffer[..table.len()].copy_from_slice(table.as_bytes());
    buffer[32..36].copy_from_slice(&(size as u32).to_ne_bytes());
    // SAFETY: the buffer is `len` bytes long.
    let status =
        unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, buffer.as_mut_ptr().cast(), &mut len) };
    assert_eq!(status, 0);
    buffer
}

/// Each counter is the sum over both families, of which a packet has only one.
pub fn stops() -> BTreeMap<RuleId, u64> {
    let mut stops = BTreeMap::new();
    for (ipv6, names, offsets, counter) in
        [(false, "ip_tables_names", 88, 96), (true, "ip6_tables_names", 140, 152)]
    {
        for table in
            std::fs::read_to_string(format!("/proc/thread-self/net/{names}")).unwrap_or_default().lines()
        {
            let info = ask(ipv6, 64, table, 0, 84);
            let hook_at = |list, at| {
                (0..5).find(|hook| word(&info, 32) >> hook & 1 == 1 && word(&info, list + 4 * hook) == at)
            };
            let entries = &ask(ipv6, 65, table, word(&info, 80), 40 + word(&info, 80))[40..];
            let (mut at, mut chain, mut position) = (0, String::new(), 0);
            while at < entries.len() {
                let short = |offset| usize::from(u16::from_ne_bytes(field(entries, at + offset).unwrap()));
                let target = &entries[at + short(offsets)..];
                if let Some(hook) = hook_at(36, at) {
                    (chain, position) = (HOOKS[hook].to_owned(), 0);
                }
                position += 1;
                match text(&target[2..31]).as_str() {
                    "ERROR" => (chain, position) = (text(&target[32..]), 0),
                    name if name == "REJECT" || name.is_empty() && word(target, 32) == u32::MAX as usize => {
                        let rule =
                            (table.to_owned(), chain.clone(), hook_at(56, at).is_none().then_some(position));
                        *stops.entry(rule).or_default() +=
                            u64::from_ne_bytes(field(entries, at + counter).unwrap());
                    }
                    _ => {}
                }
                at += short(offsets + 2);
            }
        }
    }
    stops
}
