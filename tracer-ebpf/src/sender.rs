//! Names the process behind a connection that begins in the node's namespace.

use aya_ebpf::helpers::generated::bpf_get_current_task;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_common::layout::ABSENT;
use tracer_common::limits::NODE_SLOT;
use tracer_common::packet::{Sender, TCP};

use crate::kernel::{Socket, layout, mix, read};
use crate::maps::element;
use crate::work::Work;

const CALLER_COUNT: u32 = 4096;

#[repr(C)]
struct Caller {
    socket: u64,
    sender: Sender,
}

/// Who called `connect` on each TCP socket. Its packets may be sent while another process runs.
#[map]
static CALLERS: Array<Caller> = Array::with_max_entries(CALLER_COUNT, 0);

#[inline(always)]
fn caller(socket: Socket) -> Option<&'static mut Caller> {
    element(&CALLERS, mix(0, socket.0) as u32 % CALLER_COUNT)
}

#[inline(always)]
pub fn remember_caller(socket: Socket) {
    if let Some(caller) = caller(socket) {
        caller.socket = socket.0;
        describe(current_task(), &mut caller.sender);
    }
}

/// Fills in the sender of a request, if it is the node's and can be told.
#[inline(never)]
pub fn identify(work: &Work, sender: &mut Sender) {
    if work.source != NODE_SLOT || work.socket.0 == 0 || work.is_reply() {
        return;
    }
    if work.event.first.protocol == TCP {
        if let Some(caller) = caller(work.socket).filter(|caller| caller.socket == work.socket.0) {
            *sender = caller.sender;
        }
    } else {
        of_socket(work.socket, sender);
    }
}

/// Fills in the running process, if it may be the one that sends on this socket.
#[inline(always)]
pub fn of_socket(socket: Socket, sender: &mut Sender) {
    if layout!(sk_cgroup) != ABSENT {
        // A datagram that waited for a neighbour leaves under whichever process was interrupted.
        let task = current_task();
        let cgroup: u64 = read(read(task, layout!(task_cgroups)), layout!(cgroups_default));
        if cgroup == read::<u64>(socket.0, layout!(sk_cgroup)) {
            describe(task, sender);
        }
    }
}

#[inline(always)]
fn current_task() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_current_task() }
}

#[inline(always)]
fn describe(task: u64, sender: &mut Sender) {
    let mount_ns = read(read(task, layout!(task_nsproxy)), layout!(nsproxy_mount));
    sender.command = read(read(task, layout!(task_leader)), layout!(task_comm));
    sender.uid = read(read(task, layout!(task_cred)), layout!(cred_uid));
    sender.mount_ns = read(mount_ns, layout!(mount_inode));
}
