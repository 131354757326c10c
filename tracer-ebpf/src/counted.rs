//! The TCP connections that have been counted as failed. Their attempts may be forgotten by the time they retry.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_common::hash::{mix, of_address, place};
use tracer_common::packet::{Flow, TCP};

use crate::fast_path::seconds;
use crate::kernel::layout;
use crate::maps::element;

const BUCKETS: u32 = 8192;
/// Where a tag has the second in which it was written.
const TIME_BITS: u64 = 0xff;

/// Its newest tag comes first.
type Bucket = [u64; 4];

/// All slots share it, so a storm can make another pod's connection count twice.
#[map]
static COUNTED: Array<Bucket> = Array::with_max_entries(BUCKETS, 0);

/// The connection's bucket and its tag. A scanner may keep its port and its sequence number.
#[inline(always)]
fn locate(flow: &Flow, sequence: u32) -> Option<(&'static mut Bucket, u64)> {
    let ends = of_address(of_address(layout!(hash_seed), &flow.client), &flow.server);
    // Linux hands out even ports first. So a whole range of them to one server fits, and a scan stays in the cache.
    let index =
        (place(ends, BUCKETS) + u32::from(flow.client_port / 2) + u32::from(flow.server_port)) % BUCKETS;
    let tag = mix(
        ends,
        u64::from(sequence) << 32 | u64::from(flow.server_port) << 16 | u64::from(flow.client_port),
    );
    Some((element(&COUNTED, index)?, tag & !TIME_BITS))
}

/// It has no branch, each of which would cost the verifier a path.
#[inline(always)]
fn holds(bucket: &Bucket, tag: u64) -> bool {
    let is_same = |held: u64| ((held ^ tag) >> TIME_BITS.count_ones()).wrapping_sub(1);
    (is_same(bucket[0]) | is_same(bucket[1]) | is_same(bucket[2]) | is_same(bucket[3])) >> 63 != 0
}

#[inline(always)]
pub fn contains(flow: &Flow, sequence: u32) -> bool {
    flow.protocol == TCP && locate(flow, sequence).is_some_and(|(bucket, tag)| holds(bucket, tag))
}

/// Whether it had not been counted. Each datagram counts.
#[inline(never)]
pub fn insert(flow: &Flow, sequence: u32, now: u64) -> bool {
    let Some((bucket, tag)) = locate(flow, sequence).filter(|_| flow.protocol == TCP) else { return true };
    let is_new = !holds(bucket, tag);
    if is_new {
        *bucket = [tag | u64::from(seconds(now)) & TIME_BITS, bucket[0], bucket[1], bucket[2]];
    }
    is_new
}

/// Whether it has been counted, or others may have pushed it out within that many seconds.
#[inline(never)]
pub fn may_contain(flow: &Flow, sequence: u32, now: u64, within: u32) -> bool {
    locate(flow, sequence).is_some_and(|(bucket, tag)| {
        let age = u64::from(seconds(now)).wrapping_sub(bucket[3]) & TIME_BITS;
        holds(bucket, tag) || (bucket[3] != 0 && age <= within.into())
    })
}
