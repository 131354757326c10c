//! Sorts addresses as `getaddrinfo` does, by the rules of RFC 6724 that choose between families.

use std::cmp::Reverse;
use std::net::IpAddr;

use tracer_evidence::net::Protocol;

use super::library::Library;
use crate::probe::socket::ClientSocket;

/// Connecting a UDP socket asks for a route and sends nothing, so any port will do.
const ANY_PORT: u16 = 9;

/// Sorts by the routes of the calling thread's namespace.
pub fn sort(addresses: &mut [IpAddr], library: Library) {
    addresses.sort_by_cached_key(|&address| Reverse(rank(address, source_for(address), library)));
}

fn source_for(address: IpAddr) -> Option<IpAddr> {
    Some(ClientSocket::connect(Protocol::Udp, (address, ANY_PORT).into()).ok()?.ok()?.flow.client.ip())
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Loopback,
    Ipv4,
    UniqueLocal,
    Global,
}

/// Higher is tried first: a route, then a source of the same scope and class, then precedence.
fn rank(address: IpAddr, source: Option<IpAddr>, library: Library) -> (bool, bool, bool, u8) {
    let precedence = match (class(address), library) {
        (Class::Loopback, _) => 50,
        // glibc keeps the older table of RFC 3484.
        (Class::Global, _) | (Class::UniqueLocal, Library::Glibc) => 40,
        (Class::Ipv4, _) => 35,
        (Class::UniqueLocal, _) => 3,
    };
    let same_scope = source.map(is_link_local) == Some(is_link_local(address));
    (source.is_some(), same_scope, source.map(class) == Some(class(address)), precedence)
}

fn class(address: IpAddr) -> Class {
    match address {
        IpAddr::V4(_) => Class::Ipv4,
        IpAddr::V6(address) if address.is_loopback() => Class::Loopback,
        IpAddr::V6(address) if address.is_unique_local() => Class::UniqueLocal,
        IpAddr::V6(_) => Class::Global,
    }
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::Library::{Glibc, Musl};
    use super::*;

    #[test]
    fn ipv6_wins_only_with_a_fitting_source() {
        for (address, source, library, wins) in [
            ("2001:db8::1", "2001:db8::2", Musl, true),
            ("2001:db8::1", "none", Glibc, false),
            ("2001:db8::1", "fe80::2", Glibc, false),
            ("2001:db8::1", "fd00::2", Glibc, false),
            ("fd00::1", "fd00::2", Glibc, true),
            ("fd00::1", "fd00::2", Musl, false),
        ] {
            let ipv4 = rank([10, 0, 0, 1].into(), Some([10, 0, 0, 2].into()), library);
            let ipv6 = rank(address.parse().unwrap(), source.parse().ok(), library);
            assert_eq!(ipv6 > ipv4, wins, "{address} from {source} under {library:?}");
        }
    }
}
