//! Tells the agent when a TCP listener opens or closes.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};
use tracer_common::closing::{LISTENER_EVENTS, LISTENER_RING_BYTES, LISTENER_WINDOW_SHIFT, ListenerEvent};
use tracer_common::hash::of_address;
use tracer_common::limits::{FOLD_NANOS, SIZED_AT_LOAD};

use crate::kernel::{Socket, mix};
use crate::maps::element;
use crate::work::Program;
use crate::{closings, sockets};

#[repr(C)]
struct Allowance {
    last_key: u64,
    last_at: u64,
    window: u32,
    events: u32,
}

#[map]
static LISTENER_ALLOWANCES: Array<Allowance> = Array::with_max_entries(SIZED_AT_LOAD, 0);

#[map]
static LISTENERS: RingBuf = RingBuf::with_byte_size(LISTENER_RING_BYTES, 0);

#[inline(never)]
pub fn changed(socket: Socket, opened: bool) {
    // The socket's own end is described as the client.
    let Some(work) = sockets::examine(socket, Program::State) else { return };
    let (own, at) = (&work.event.first, work.event.sighting.at);
    let Some(allowance) = element(&LISTENER_ALLOWANCES, work.source) else { return };
    let netns = socket.netns();
    let port = u64::from(netns) << 32 | u64::from(own.client_port) << 1 | u64::from(opened);
    let key = mix(of_address(0, &own.client), port);
    // Each worker of a server may have a socket of its own. One that was never bound has no port yet.
    if own.client_port == 0 || (key == allowance.last_key && at < allowance.last_at + FOLD_NANOS) {
        return;
    }
    let window = (at >> LISTENER_WINDOW_SHIFT) as u32;
    if allowance.window != window {
        allowance.window = window;
        allowance.events = 0;
    }
    if allowance.events >= LISTENER_EVENTS {
        return;
    }
    allowance.events += 1;
    allowance.last_key = key;
    allowance.last_at = at;
    let exit = closings::exit_status();
    let Some(mut room) = LISTENERS.reserve::<ListenerEvent>(0) else { return };
    room.write(ListenerEvent {
        at,
        address: own.client,
        netns,
        exit,
        port: own.client_port,
        opened: opened.into(),
        is_last: (allowance.events == LISTENER_EVENTS).into(),
    });
    room.submit(0);
}
