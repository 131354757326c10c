//! Counts the datagrams and SYNs of a drop storm without examining each.
//!
//! Each CPU notes what became of the drops that it examined. Once enough like ones have met the same fate within
//! a *spell* of 16 jiffies, the rest of that spell's are only added to the same counter.

mod headers;
pub mod syns;

use aya_ebpf::helpers::generated::bpf_jiffies64;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};
use aya_ebpf::programs::BtfTracePointContext;
use tracer_common::hash::of_address;
use tracer_common::layout::ABSENT;
use tracer_common::limits::{SIZED_AT_LOAD, SPELL_JIFFIES};
use tracer_common::packet::{Flow, TCP, segment};

use crate::direction::FIRST_EPHEMERAL_PORT;
use crate::fast_path::is_any_watched;
use crate::kernel::{ETHERTYPE_IPV4, ETHERTYPE_IPV6, Skb, add, field, layout, mix, volatile};
use crate::maps::{ACCOUNTS, CLIENT_ACCOUNTS, FOLDS, element};
use crate::notes::{LOOPBACK_IFINDEX, Note};
use crate::work::{Work, fate};
use crate::{conntrack, counted};

/// How many like drops of a spell are examined.
const EXAMINED: u32 = 32;
const TRAILS: usize = 64;
const REASON_ARGUMENT: u32 = 2;
const ANY_PORT: u64 = 0;

#[repr(C)]
struct Trail {
    mark: u64,
    fold_key: u64,
    /// An index of `FOLDS` for a kind, of `CLIENT_ACCOUNTS` for a pair, and of `ACCOUNTS` for a site.
    counter: u32,
    drops: u32,
}

#[repr(C)]
struct Trails {
    /// The marks of the drop at hand: a hash of its spell, place and origin, and one that adds its flow but for
    /// the client's port. The second is 0 if it is no plain datagram or SYN.
    site: u64,
    kind: u64,
    /// A mark between those two, which adds only its addresses.
    pair: u64,
    scratch: u64,
    /// Its flow, and for a SYN that entered with no record: 1, its conntrack entry, and its sequence number.
    flow: Flow,
    is_unrecorded: u32,
    sequence: u32,
    conntrack: u64,
    /// For the half of that entry which is not needed.
    translated: Flow,
    /// The time of the last drop that was examined.
    examined_at: u64,
    /// Repeats of one failure.
    kinds: [Trail; TRAILS],
    /// Failures that were counted for their client beyond an uplink.
    pairs: [Trail; TRAILS],
    /// Failures that were over their origin's budget.
    sites: [Trail; TRAILS],
}

#[map]
static STORM_TRAILS: PerCpuArray<Trails> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Storm {
    spell: u64,
    server_port: u64,
}

/// Each slot's newest storm.
#[map]
static STORMS: Array<Storm> = Array::with_max_entries(SIZED_AT_LOAD, 0);

#[inline(always)]
fn trails() -> Option<&'static mut Trails> {
    // SAFETY: only the drop program uses this CPU's element, and it is made of integers.
    STORM_TRAILS.get_ptr_mut(0).map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
fn spell() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_jiffies64() / SPELL_JIFFIES }
}

/// Whether the drop is part of a storm, and has been counted.
#[inline(always)]
pub fn count(context: &BtfTracePointContext) -> bool {
    let Some(trails) = trails() else { return false };
    trails.kind = 0;
    if layout!(typed_reads) == 0 || is_any_watched() {
        return false;
    }
    trails.mark(context);
    let (site, kind) = (volatile(&trails.site), volatile(&trails.kind));
    let trail = &trails.kinds[kind as usize % TRAILS];
    // A SYN's entry in the table of handshakes must show its drop.
    if kind == 0 || (trails.flow.protocol == TCP && trails.is_unrecorded == 0) {
        return false;
    }
    if trail.is_worn(kind)
        && let Some(fold) = element(&FOLDS, trail.counter).filter(|fold| fold.key == trail.fold_key)
    {
        add(&mut fold.total, trails.weigh());
        return true;
    }
    let pair = volatile(&trails.pair);
    let trail = &trails.pairs[pair as usize % TRAILS];
    if trail.is_worn(pair)
        && let Some(account) = element(&CLIENT_ACCOUNTS, trail.counter)
    {
        let is_syn = trails.flow.protocol == TCP;
        add(if is_syn { &mut account.handshakes } else { &mut account.others }, trails.weigh());
        return true;
    }
    let trail = &trails.sites[site as usize % TRAILS];
    if trail.is_worn(site)
        && let Some(account) = element(&ACCOUNTS, trail.counter)
    {
        add(&mut account.over_budget, trails.weigh());
        return true;
    }
    false
}

/// Notes what became of the drop that [`count`] has just passed over.
#[inline(never)]
pub fn learn(work: &Work) {
    let event = &work.event;
    let is_plain_failure = event.weight == 1 && event.routine == 0 && !work.is_reply() && !work.is_wrapped();
    let Some(trails) = trails().filter(|trails| trails.kind != 0) else { return };
    // A SYN is recorded as it leaves the node.
    let is_syn = work.kind() == segment::SYN && event.steps.left_at == 0 && work.source_ifindex != 0;
    if !is_plain_failure || !(is_syn || work.kind() == segment::DATAGRAM) {
        return;
    }
    trails.examined_at = event.sighting.at;
    let (site, kind, pair) = (trails.site, trails.kind, trails.pair);
    let (trail, mark, counter, server_port) = match work.fate {
        fate::FOLDED => (
            &mut trails.kinds[kind as usize % TRAILS],
            kind,
            event.fold_index,
            event.first.server_port.into(),
        ),
        fate::OVER_BUDGET => (&mut trails.sites[site as usize % TRAILS], site, work.payer, ANY_PORT),
        fate::OVER_CLIENT_BUDGET => {
            (&mut trails.pairs[pair as usize % TRAILS], pair, work.client_account, ANY_PORT)
        }
        _ => return,
    };
    let drops = if trail.mark == mark && trail.counter == counter { trail.drops + 1 } else { 1 };
    *trail = Trail { mark, fold_key: event.fold_key, counter, drops };
    if drops < EXAMINED {
        return;
    }
    if is_syn && let Some(account) = element(&ACCOUNTS, work.source) {
        account.syn_storm_at = event.sighting.at;
        syns::begin(work.source_ifindex, &event.first.client, spell());
    } else if let Some(storm) = element(&STORMS, work.payer) {
        *storm = Storm { spell: spell(), server_port };
    }
}

/// Whether a slot's datagram to this port is counted when it is dropped, so that its ICMP error must not be.
#[inline(never)]
pub fn covers(slot: u32, server_port: u16) -> bool {
    STORMS.get(slot).is_some_and(|storm| {
        spell().wrapping_sub(storm.spell) <= 1
            && (storm.server_port == ANY_PORT || storm.server_port == u64::from(server_port))
    })
}

impl Trail {
    #[inline(always)]
    fn is_worn(&self, mark: u64) -> bool {
        self.mark == mark && self.drops >= EXAMINED
    }
}

impl Trails {
    /// What the drop at hand adds to a count. A connection counts once, however often it tries.
    #[inline(always)]
    fn weigh(&mut self) -> u64 {
        if self.flow.protocol != TCP {
            return 1;
        }
        if self.conntrack != 0 {
            conntrack::tuples(self.conntrack, &mut self.flow, &mut self.translated);
        }
        counted::insert(&self.flow, self.sequence, self.examined_at).into()
    }

    /// The verifier hashes no pointer, but takes whatever comes out of a map for a number.
    #[inline(always)]
    fn number(&mut self, word: u64) -> u64 {
        // SAFETY: it comes from a reference.
        unsafe { core::ptr::write_volatile(&mut self.scratch, word) };
        volatile(&self.scratch)
    }

    #[inline(always)]
    fn mark(&mut self, context: &BtfTracePointContext) {
        let skb: u64 = context.arg(0);
        let reason: u32 = match layout!(drop_reason_argument) {
            REASON_ARGUMENT => context.arg(REASON_ARGUMENT as usize),
            ABSENT => 0,
            _ => return,
        };
        if !matches!(field(skb, layout!(skb_protocol)), ETHERTYPE_IPV4 | ETHERTYPE_IPV6) {
            return;
        }
        let head = self.number(field(skb, layout!(skb_head)));
        let header = head.wrapping_add(field::<u16>(skb, layout!(skb_network_header)).into());
        self.sequence = headers::read_into(&mut self.flow, header);
        let Flow { client, server, client_port, server_port, protocol } = self.flow;
        if protocol == 0 {
            return;
        }
        let addresses = of_address(of_address(layout!(hash_seed), &client), &server);
        let own = if layout!(skb_nfct) == ABSENT { 0 } else { field(skb, layout!(skb_nfct)) };
        let in_ifindex: u32 = field(skb, layout!(skb_iif));
        (self.conntrack, self.is_unrecorded) = (own, 0);
        let (origin, noted) = if in_ifindex <= LOOPBACK_IFINDEX {
            (self.number(field(skb, layout!(skb_sk))), 0)
        } else {
            let note = Note::of(Skb(self.number(skb)));
            self.is_unrecorded = note.is_unrecorded().into();
            let entered = u64::from(in_ifindex) << 32 | u64::from(note.entered().unwrap_or(u32::MAX));
            (entered, if protocol == TCP { 0 } else { note.conntrack() })
        };
        // All that decides whether it is unicast, and a request.
        let bearing = u64::from(field::<u8>(skb, layout!(skb_pkt_type) / 8)) << 5
            | u64::from(client_port / FIRST_EPHEMERAL_PORT) << 4
            | u64::from(server_port / FIRST_EPHEMERAL_PORT) << 3
            | own & conntrack::INFO_BITS;
        let place = self.number(context.arg(1)) ^ u64::from(reason) << 32 ^ u64::from(protocol) << 56;
        let device = self.number(field(skb, layout!(skb_dev))) ^ bearing << 48;
        self.site = mix(mix(mix(layout!(hash_seed) ^ spell(), place), device), origin);
        self.pair = mix(self.site, addresses);
        // NAT can send the datagrams for two addresses to one.
        let dialled = if own == 0 { noted } else { conntrack::dialled(own) };
        self.kind = mix(mix(self.site ^ addresses, dialled), server_port.into());
    }
}
