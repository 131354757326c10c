//! Reads rules from the kernel. All of it runs on a thread inside the namespace.

mod legacy;
mod netfilter;
mod nft;
mod snapshot;
mod surroundings;
mod view;

pub use snapshot::Snapshot;
pub use surroundings::Around;
pub use view::Memory;

/// The most bytes of rules and sets that one call reads.
pub const MAX_BYTES: usize = 256 << 20;
