//! Keeps the agent's memory small.

use std::time::Duration;

const TRIM_INTERVAL: Duration = Duration::from_secs(10);

/// Reading BTF, or a large node's rules, takes tens of megabytes for a moment. glibc would keep them.
pub async fn keep_trimming() {
    loop {
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes no pointer, and gives back only what is free.
        tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) });
        tokio::time::sleep(TRIM_INTERVAL).await;
    }
}

/// The start runs much code that never runs again, and the kernel maps more around each page of it. This unmaps the
/// program's read-only parts. They stay in the page cache, and what is needed comes back from there.
pub fn unmap_start_up_code() {
    unsafe extern "C" fn of_program(
        info: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the C library describes an object that is loaded. Nothing can have written to those pages.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            for part in std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into()) {
                let start = ((*info).dlpi_addr + part.p_vaddr) as usize;
                let (first, end) =
                    (start.next_multiple_of(page), (start + part.p_filesz as usize) / page * page);
                if part.p_type == libc::PT_LOAD && part.p_flags & libc::PF_W == 0 && first < end {
                    libc::madvise(first as *mut _, end - first, libc::MADV_DONTNEED);
                }
            }
        }
        // The program comes first, and that is all.
        1
    }
    // SAFETY: the function takes no data.
    unsafe { libc::dl_iterate_phdr(Some(of_program), std::ptr::null_mut()) };
}

/// By default glibc makes 8 arenas for each core, and trims the end of the first alone.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
