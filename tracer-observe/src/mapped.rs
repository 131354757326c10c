//! One of the kernel's arrays, read with no system call.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::null_mut;

use aya::maps::{Array, IterableMap, MapData};
use aya::{Ebpf, Pod};

use crate::Error;
use crate::programs::take_map;

/// The mapping keeps the map alive.
pub struct MappedArray<T> {
    start: *const T,
    length: usize,
}

// SAFETY: it only reads, from memory that belongs to no thread.
unsafe impl<T: Pod> Send for MappedArray<T> {}

impl<T: Pod> MappedArray<T> {
    /// The map must have the flag `BPF_F_MMAPABLE`.
    pub fn new(ebpf: &mut Ebpf, name: &str) -> Result<Self, Error> {
        // The kernel pads each element to that.
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        let array: Array<MapData, T> = take_map(ebpf, name)?;
        let (length, map) = (array.len() as usize, array.map().fd().as_fd().as_raw_fd());
        // SAFETY: the kernel chooses the address.
        let start = unsafe {
            libc::mmap(null_mut(), length * size_of::<T>(), libc::PROT_READ, libc::MAP_SHARED, map, 0)
        };
        if start == libc::MAP_FAILED {
            return Err(Error::kernel(io::Error::last_os_error()));
        }
        Ok(Self { start: start.cast(), length })
    }

    pub fn iter(&self) -> impl Iterator<Item = T> {
        (0..).map_while(|index| self.get(index))
    }

    pub fn get(&self, index: u32) -> Option<T> {
        let index = index as usize;
        // SAFETY: it lies within the mapping, and any bytes make a `T`. The kernel may be writing it.
        (index < self.length).then(|| unsafe { self.start.add(index).read_volatile() })
    }
}

impl<T> Drop for MappedArray<T> {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping any more.
        unsafe { libc::munmap(self.start.cast_mut().cast(), self.length * size_of::<T>()) };
    }
}
