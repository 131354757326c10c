//! What the driver of one of the node's devices says.

use std::collections::BTreeMap;

use crate::netlink::field;
use crate::prelude::*;
use crate::{Context, Error, Host, Result};

const ETHTOOL_GTXCSUM: u32 = 0x16;
const ETHTOOL_GSTRINGS: u32 = 0x1b;
const ETHTOOL_GSTATS: u32 = 0x1d;
const ETHTOOL_GSSET_INFO: u32 = 0x37;
const ETH_SS_STATS: u32 = 1;
const NAME_LEN: usize = 32;
/// The kernel writes as many as there are by then, and a driver may add queues between two calls.
const SPARE_COUNTERS: usize = 16_384;

impl Host {
    /// Whether it offers to fill in the checksums of what it sends.
    pub fn offloads_checksums(&self, interface: &str) -> Result<bool> {
        Ok(field(&self.ethtool(interface, &[ETHTOOL_GTXCSUM], 4)?, 0) != Some([0; 4]))
    }

    /// Those of `ethtool -S`.
    pub fn driver_counters(&self, interface: &str) -> Result<BTreeMap<String, u64>> {
        // The mask of sets has 64 bits, of which the low ones come first.
        let count = self.ethtool(interface, &[ETHTOOL_GSSET_INFO, 0, 1 << ETH_SS_STATS, 0], 4)?;
        let count = field(&count, 0).map_or(0, u32::from_ne_bytes);
        let room = count as usize + SPARE_COUNTERS;
        let names = self.ethtool(interface, &[ETHTOOL_GSTRINGS, ETH_SS_STATS, count], room * NAME_LEN)?;
        let values = self.ethtool(interface, &[ETHTOOL_GSTATS, count], room * size_of::<u64>())?;
        Ok(counters(&names, &values).take(count as usize).collect())
    }

    /// `header` begins with the command, whose answer must fit in `room` bytes after it. Gives those.
    fn ethtool(&self, interface: &str, header: &[u32], room: usize) -> Result<Vec<u8>> {
        if interface.len() >= libc::IFNAMSIZ {
            return Err(Error::NoSuchInterface(interface.to_owned()));
        }
        let mut name = [0; libc::IFNAMSIZ];
        name.iter_mut().zip(interface.bytes()).for_each(|(slot, byte)| *slot = byte as libc::c_char);
        let mut buffer = vec![0_u8; size_of_val(header) + room];
        buffer
            .iter_mut()
            .zip(header.iter().flat_map(|word| word.to_ne_bytes()))
            .for_each(|(slot, byte)| *slot = byte);
        let data = libc::__c_anonymous_ifr_ifru { ifru_data: buffer.as_mut_ptr().cast() };
        let mut request = libc::ifreq { ifr_name: name, ifr_ifru: data };
        // Any socket of the namespace will do.
        let socket = self.rtnetlink(self.node())?;
        // SAFETY: the name ends in a zero, and the buffer is as large as this command's answer and outlives the call.
        if unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) } != 0 {
            return Err(io::Error::last_os_error()).context("ask a device's driver");
        }
        buffer.drain(..size_of_val(header));
        Ok(buffer)
    }
}

pub fn counters(names: &[u8], values: &[u8]) -> impl Iterator<Item = (String, u64)> {
    let names =
        names.chunks(NAME_LEN).map(|name| String::from_utf8_lossy(name).trim_end_matches('\0').to_owned());
    names.zip(values.as_chunks().0.iter().copied().map(u64::from_ne_bytes))
}
