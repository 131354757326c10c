//! The pieces of iptables' options.

use std::fmt::Display;

use crate::model::Log;
use crate::print::{flag_names, ip_address, prefix_len};

pub fn span<T: Display + PartialEq>(from: T, to: T, separator: char) -> String {
    if from == to { from.to_string() } else { format!("{from}{separator}{to}") }
}

pub fn quoted(text: &str) -> String {
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
        return text.to_owned();
    }
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\'', "\\'"))
}

/// A name that does not end in NUL is a prefix.
pub fn interface(name: &[u8]) -> String {
    match name.iter().position(|&byte| byte == 0) {
        Some(end) => String::from_utf8_lossy(&name[..end]).into_owned(),
        None => format!("{}+", String::from_utf8_lossy(name)),
    }
}

/// `mask` has the full length of an address.
pub fn network(address: &[u8], mask: &[u8]) -> String {
    let ipv6 = mask.len() > 4;
    let mask = prefix_len(mask).map_or_else(|| ip_address(mask, ipv6), |len| len.to_string());
    format!("{}/{mask}", ip_address(address, ipv6))
}

pub fn mark_and_mask(mark: u32, mask: u32) -> String {
    if mask == u32::MAX { format!("{mark:#x}") } else { format!("{mark:#x}/{mask:#x}") }
}

pub fn tcp_flags(mask: u8, flags: u8) -> String {
    let names = |flags: u8| match flags {
        0 => "NONE".to_owned(),
        _ => flag_names("FIN SYN RST PSH ACK URG", flags.into(), ","),
    };
    format!("--tcp-flags {} {}", names(mask), names(flags))
}

/// The kernel's unit for the time between two packets is a second divided by this.
pub const LIMIT_SCALE: u64 = 10_000;

pub fn rate_limit(period: u64, burst: u32) -> String {
    const DEFAULT_BURST: u32 = 5;
    let period = period.max(1);
    // The smallest unit that gives a fair whole number.
    let units =
        [("hour", 3600), ("min", 60), ("sec", 1)].map(|(name, seconds)| (name, seconds * LIMIT_SCALE));
    let fitting = units.into_iter().take_while(|(_, unit)| period <= *unit && unit / period >= unit % period);
    let (name, unit) = fitting.last().unwrap_or(("day", 86_400 * LIMIT_SCALE));
    let burst = if burst == DEFAULT_BURST { String::new() } else { format!(" --limit-burst {burst}") };
    format!("--limit {}/{name}{burst}", unit / period)
}

/// The options of `NFLOG`, each after a space.
pub fn nflog(log: &Log) -> String {
    let prefix = log.prefix.as_deref().filter(|prefix| !prefix.is_empty());
    let options = [
        prefix.map(|prefix| format!(" --nflog-prefix {}", quoted(prefix))),
        log.group.filter(|&group| group != 0).map(|group| format!(" --nflog-group {group}")),
        log.snap_len.map(|len| format!(" --nflog-size {len}")),
        log.threshold.filter(|&count| count != 0).map(|count| format!(" --nflog-threshold {count}")),
    ];
    options.into_iter().flatten().collect()
}
