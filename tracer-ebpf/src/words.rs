//! Clears and copies records by words. Left to itself, the compiler calls routines that go byte by byte.

/// Gives the record, all zeros.
///
/// # Safety
/// The pointer must be valid and the record unshared for `'a`, and zeros must make a `T`.
#[inline(always)]
pub unsafe fn clear<'a, T>(record: *mut T) -> &'a mut T {
    const { assert!(align_of::<T>() == 8) };
    // SAFETY: the size of a type is a multiple of its alignment. The caller vouches for the rest.
    unsafe {
        (0..size_of::<T>() / 8).for_each(|index| record.cast::<u64>().add(index).write_volatile(0));
        &mut *record
    }
}

#[inline(always)]
pub fn copy<T: Copy>(to: &mut T, from: &T) {
    // SAFETY: a mutable reference overlaps no other.
    unsafe { core::ptr::copy_nonoverlapping(from, to, 1) }
}
