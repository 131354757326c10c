//! How full the conntrack and neighbour tables are, and who fills them.

use tracer_evidence::capacity::{ConntrackUsage, Fill, Neighbours, PortPool, Refusals};
use tracer_evidence::net::NetnsId;

use crate::conntrack::{self, NFGENMSG_LEN};
use crate::counter::Counter;
use crate::netlink::{Attr, Message, Request, Socket, field};
use crate::{Context, Host, Result, procfs, sys};

/// The kernel lists entries in the order of their hashes, so the first ones are a fair sample.
const MAX_SAMPLED_ENTRIES: usize = 32_768;
/// A pool's entries must all be counted, so more is read for that.
const MAX_SEARCHED_ENTRIES: usize = 524_288;
/// For each namespace.
const MAX_NEIGHBOURS: usize = 16_384;

const GET_STATS_CPU: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8 | 4;
const CTA_STATS_INSERT_FAILED: u16 = 9;
const CTA_STATS_DROP: u16 = 10;

const NDTMSG_LEN: usize = 4;
const NDTA_THRESH3: u16 = 4;
const NDTA_CONFIG: u16 = 5;
const NDTA_STATS: u16 = 7;
const NDMSG_LEN: usize = 12;
// Offsets in `struct ndt_config`, `struct ndt_stats` and `struct ndmsg`.
const CONFIG_ENTRIES: usize = 4;
const STATS_TABLE_FULLS: usize = 80;
const NEIGHBOUR_STATE: usize = 8;

/// These read the agent's own namespace, which is the node's.
impl Host {
    /// `None` while conntrack is not loaded.
    pub fn conntrack_fill(&self) -> Option<Fill> {
        let number = |name| procfs::read(format!("/proc/sys/net/netfilter/{name}"))?.trim().parse().ok();
        Some(Fill { entries: number("nf_conntrack_count")?, limit: number("nf_conntrack_max")? })
    }

    pub fn refusals(&self) -> Result<Refusals> {
        let tables = [self.neighbour_table(sys::AF_INET)?, self.neighbour_table(sys::AF_INET6)?];
        let mut refusals = Refusals { neighbour_overflows: overflows(tables), ..Refusals::default() };
        // Asking would load the module.
        if self.conntrack_fill().is_none() {
            return Ok(refusals);
        }
        let of_cpu = |message: Message<'_>| {
            let counter = |kind| message.attrs(NFGENMSG_LEN).get(kind).and_then(Attr::be32).map(u64::from);
            counter(CTA_STATS_DROP).zip(counter(CTA_STATS_INSERT_FAILED))
        };
        let cpus = self.netfilter()?.dump(&Request::new(GET_STATS_CPU, &[0; NFGENMSG_LEN]), of_cpu);
        for (drops, failed_inserts) in cpus.context("read conntrack's counters")? {
            refusals.conntrack_drops += drops;
            refusals.failed_inserts += failed_inserts;
        }
        Ok(refusals)
    }

    /// Counts the entries of one pool, or else all that have ports.
    pub fn conntrack_census(&self, pool: Option<PortPool>) -> Result<ConntrackUsage> {
        if self.conntrack_fill().is_none() {
            return Ok(ConntrackUsage { complete: true, ..ConntrackUsage::default() });
        }
        let (family, limit) =
            pool.map_or((0, MAX_SAMPLED_ENTRIES), |pool| (sys::family(pool.source), MAX_SEARCHED_ENTRIES));
        let (mut entries, mut clients, mut servers) = (0, Counter::new(), Counter::new());
        let count = |message: Message<'_>| {
            let Some(entry) = conntrack::parse(message) else { return };
            if pool.is_none_or(|pool| pool.holds(entry.translated)) {
                entries += 1;
                clients.add(entry.original.client.ip());
                servers.add(entry.translated.server);
            }
        };
        let request = Request::for_family(conntrack::GET, family, NFGENMSG_LEN);
        let complete = self.netfilter()?.scan(&request, limit, count).context("read the conntrack table")?;
        Ok(ConntrackUsage { entries, clients: clients.largest(), servers: servers.largest(), complete })
    }

    /// `None` if the kernel lacks that IP family. Namespaces that are gone are left out.
    pub fn neighbours(&self, ipv6: bool, namespaces: &[NetnsId]) -> Result<Option<Neighbours>> {
        let family = if ipv6 { sys::AF_INET6 } else { sys::AF_INET };
        let Some((fill, _)) = self.neighbour_table(family)? else { return Ok(None) };
        let request = Request::for_family(libc::RTM_GETNEIGH, family, NDMSG_LEN);
        let mut holders = Counter::new();
        for &netns in namespaces {
            let Ok(socket) = self.netlink(netns, libc::NETLINK_ROUTE) else { continue };
            let count = |message: Message<'_>| {
                // Permanent entries do not count against the limit.
                let state = field(message.payload, NEIGHBOUR_STATE).map(u16::from_ne_bytes);
                if state.is_some_and(|state| state & libc::NUD_PERMANENT == 0) {
                    holders.add(netns);
                }
            };
            socket.scan(&request, MAX_NEIGHBOURS, count).context("list neighbours")?;
        }
        Ok(Some(Neighbours { fill, holders: holders.largest() }))
    }

    /// The limit is a sysctl of the first namespace only, but netlink gives it in any.
    fn neighbour_table(&self, family: u8) -> Result<Option<(Fill, u64)>> {
        let mut table = None;
        let request = Request::new(libc::RTM_GETNEIGHTBL, &[family, 0, 0, 0]);
        // The table comes first, and then each interface's settings.
        let socket = self.netlink(self.node(), libc::NETLINK_ROUTE)?;
        socket.scan(&request, 1, |it| table = parse_table(it)).context("read the neighbour table's size")?;
        Ok(table)
    }

    fn netfilter(&self) -> Result<Socket> {
        self.netlink(self.node(), libc::NETLINK_NETFILTER)
    }
}

fn overflows(tables: [Option<(Fill, u64)>; 2]) -> u64 {
    tables.into_iter().flatten().fold(0, |sum, (_, overflows)| sum.saturating_add(overflows))
}

/// How full it is, and how often it has overflowed.
fn parse_table(message: Message<'_>) -> Option<(Fill, u64)> {
    let attrs = message.attrs(NDTMSG_LEN);
    let entries = u32::from_ne_bytes(field(attrs.get(NDTA_CONFIG)?.value, CONFIG_ENTRIES)?);
    let fill = Fill { entries: entries.into(), limit: attrs.get(NDTA_THRESH3)?.u32()?.into() };
    Some((fill, u64::from_ne_bytes(field(attrs.get(NDTA_STATS)?.value, STATS_TABLE_FULLS)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sum_of_overflows_stops_at_the_largest_number() {
        let table = |overflows| Some((Fill { entries: 0, limit: 1 }, overflows));
        assert_eq!(overflows([table(2), table(3)]), 5);
        assert_eq!(overflows([table(u64::MAX), table(1)]), u64::MAX);
    }
}
