use std::ffi::CString;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use tracer_host::Error;

use crate::lab::Space;

const BPF_PROG_LOAD: i32 = 5;
const BPF_OBJ_PIN: i32 = 6;
const BPF_PROG_ATTACH: i32 = 8;
const BPF_PROG_TYPE_SCHED_CLS: u64 = 3;
const BPF_TCX_EGRESS: u32 = 47;

/// A tc program that returns 0.
fn load(name: &str) -> OwnedFd {
    let code: [[u8; 8]; 2] = [[0xb7, 0, 0, 0, 0, 0, 0, 0], [0x95, 0, 0, 0, 0, 0, 0, 0]];
    let mut padded = [0; 8];
    padded[..name.len()].copy_from_slice(name.as_bytes());
    let kind_and_length = BPF_PROG_TYPE_SCHED_CLS | 2 << 32;
    let attr =
        [kind_and_length, code.as_ptr() as u64, c"GPL".as_ptr() as u64, 0, 0, 0, u64::from_ne_bytes(padded)];
    // SAFETY: `attr` has the command's layout, and its pointers outlive the call.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_LOAD, &attr, size_of_val(&attr)) };
    assert!(fd >= 0, "{}", std::io::Error::last_os_error());
    // SAFETY: the descriptor is new.
    unsafe { OwnedFd::from_raw_fd(fd as i32) }
}

fn pin(program: &OwnedFd, path: &str) {
    let path = CString::new(path).unwrap();
    let attr = [path.as_ptr() as u64, program.as_raw_fd() as u64];
    // SAFETY: `attr` has the command's layout, and its pointer outlives the call.
    assert_eq!(unsafe { libc::syscall(libc::SYS_bpf, BPF_OBJ_PIN, &attr, size_of_val(&attr)) }, 0);
}

/// Fails on kernels before 6.6.
fn attach_tcx_egress(index: u32, program: &OwnedFd) -> bool {
    let attr = [index, program.as_raw_fd().cast_unsigned(), BPF_TCX_EGRESS];
    // SAFETY: `attr` has the command's layout, and holds no pointer.
    unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_ATTACH, &attr, size_of_val(&attr)) == 0 }
}

#[test]
#[ignore = "needs root"]
fn lists_other_tools_programs_only() {
    let node = Space::new();
    let _pods = (node.pod(1), node.pod(2));
    let programs = [load("theirs"), load("tracer_x")];
    node.run("tc qdisc add dev veth1 clsact; tc qdisc add dev veth2 ingress");
    node.run("mount -t bpf bpf /mnt");
    for (number, program) in programs.iter().enumerate() {
        pin(program, &format!("/proc/{}/root/mnt/{number}", node.pid()));
        node.run(&format!(
            "for dev in veth1 veth2; do tc filter add dev $dev ingress bpf da pinned /mnt/{number}; done"
        ));
    }
    let host = node.host();
    let index = host.links(node.netns()).unwrap().iter().find(|link| link.name == "veth1").unwrap().index;
    let has_tcx = node.inside(|| programs.iter().all(|program| attach_tcx_egress(index, program)));

    let list = |interface| {
        Vec::from_iter(host.tc_programs(interface).unwrap().into_iter().map(|each| (each.name, each.ingress)))
    };
    let (ingress, egress) = (("theirs".to_owned(), true), ("theirs".to_owned(), false));
    assert_eq!(list("veth2"), std::slice::from_ref(&ingress));
    assert_eq!(list("veth1"), Vec::from_iter([ingress].into_iter().chain(has_tcx.then_some(egress))));
    assert_eq!(list("lo"), []);
    assert!(matches!(host.tc_programs("absent"), Err(Error::NoSuchInterface(_))));
}
