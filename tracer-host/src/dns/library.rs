//! Which C library's resolver an application uses.

use super::files::Etc;
use crate::procfs;

const MAX_MAPS_BYTES: u64 = 1 << 20;
const MUSL_LOADERS: [&str; 2] = ["/lib/ld-musl-x86_64.so.1", "/lib/ld-musl-aarch64.so.1"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// Also stands for static programs, such as Go's, whose resolvers copy it.
    Glibc,
    Musl,
}

impl Library {
    /// What the process has loaded decides, since an image may hold both.
    pub fn of_process(pid: u32) -> Option<Self> {
        procfs::lines(&format!("/proc/{pid}/maps"), MAX_MAPS_BYTES).ok()?.find_map(|mapping| {
            let file = mapping.rsplit('/').next()?;
            let musl = file.starts_with("ld-musl-").then_some(Self::Musl);
            musl.or((file.starts_with("libc.so.6") || file.starts_with("libc-2.")).then_some(Self::Glibc))
        })
    }

    pub fn of_root(etc: &Etc) -> Self {
        let musl = MUSL_LOADERS.iter().any(|path| etc.root_has(path)) && !etc.root_has("/etc/ld.so.cache");
        if musl { Self::Musl } else { Self::Glibc }
    }
}
