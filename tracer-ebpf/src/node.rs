//! Tells the node's own devices from those of other namespaces, to which they may be moved, programs and all.

use tracer_common::limits::NODE_SLOT;

use crate::kernel::Device;
use crate::maps;

/// That of the node's namespace, once it is known. The namespace outlives the agent.
static mut INODE: u32 = 0;

#[inline(always)]
pub fn has_inode(netns: u32) -> bool {
    // SAFETY: it is one word, and whoever writes it writes the same value.
    unsafe {
        if INODE == 0 && maps::namespace_slot(netns) == Some(NODE_SLOT) {
            INODE = netns;
        }
        netns == INODE && netns != 0
    }
}

/// The inode of the device's namespace if that is the node's, and else 0.
#[inline(always)]
pub fn netns_of(device: Device) -> u32 {
    let netns = device.netns();
    if has_inode(netns) { netns } else { 0 }
}
