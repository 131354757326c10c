//! Network namespaces that have no name and vanish with the test.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::thread;

use tracer_evidence::net::NetnsId;

pub struct Netns(File);

impl Netns {
    /// Moves the calling thread into a new namespace.
    pub fn enter_new() -> Self {
        // SAFETY: it takes no pointers, and affects only this thread.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0, "this test needs root");
        let netns = Self(File::open("/proc/thread-self/ns/net").unwrap());
        netns.sh("ip link set lo up; sysctl -qw net.ipv6.conf.default.accept_dad=0 net.ipv4.icmp_ratemask=0");
        netns
    }

    pub fn new() -> Self {
        thread::spawn(Self::enter_new).join().unwrap()
    }

    pub fn id(&self) -> NetnsId {
        NetnsId(self.0.metadata().unwrap().ino())
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    pub fn run<T: Send>(&self, job: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            // SAFETY: the descriptor is open, and the call affects only this thread.
            assert_eq!(unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
            job()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    pub fn sh(&self, script: &str) -> String {
        let output = self.run(|| Command::new("sh").args(["-ec", script]).output().unwrap());
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs `ip` commands, one on each line.
    pub fn ip(&self, commands: &str) {
        self.sh(&format!("ip -batch - <<END\n{commands}\nEND"));
    }

    pub fn nft(&self, rules: &str) {
        self.sh(&format!("nft -f - <<END\n{rules}\nEND"));
    }

    pub fn ifindex(&self, name: &str) -> u32 {
        let name = std::ffi::CString::new(name).unwrap();
        // SAFETY: the name ends with a zero byte and outlives the call.
        self.run(|| unsafe { libc::if_nametoindex(name.as_ptr()) })
    }
}
