//! Tells the node's own devices from those that were moved to another namespace, programs and all.

use tracer_common::limits::NODE_SLOT;

use crate::kernel::{Device, layout, read};
use crate::maps;

/// The address of the node's namespace and its inode, once they are known. It outlives the agent.
static mut NAMESPACE: u64 = 0;
static mut INODE: u32 = 0;

/// The inode of the device's namespace if that is the node's, and else 0.
#[inline(never)]
pub fn netns_of(device: Device) -> u32 {
    let namespace: u64 = read(device.0, layout!(dev_net));
    // SAFETY: each is one word, and whoever writes it writes the same value.
    unsafe {
        if namespace == NAMESPACE && INODE != 0 {
            return INODE;
        }
        let inode = read(namespace, layout!(net_inode));
        if maps::namespace_slot(inode) != Some(NODE_SLOT) {
            return 0;
        }
        (NAMESPACE, INODE) = (namespace, inode);
        inode
    }
}
