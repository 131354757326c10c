//! The kernel programs. They only watch: none changes a packet or its fate.
//!
//! This file holds the entry points. docs/dev/kernel.md describes the maps.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod alerts;
mod budgets;
mod closings;
mod connects;
mod conntrack;
mod counted;
mod direction;
mod dns;
mod drops;
mod edges;
mod fast_path;
mod handshakes;
mod idle_closings;
mod kernel;
mod listeners;
mod maps;
mod meter;
mod node;
mod notes;
mod parse;
mod passage;
mod report;
mod sender;
mod sockets;
mod stalls;
mod storm;
mod tunnels;
mod waits;
mod watch;
mod words;
mod work;

use aya_ebpf::macros::{btf_tracepoint, classifier, fentry, fexit};
use aya_ebpf::programs::{BtfTracePointContext, FEntryContext, FExitContext, TcContext};
use tracer_common::packet::place;

use crate::kernel::{Skb, Socket, argument, first_argument, layout};
use crate::passage::Packet;
use crate::work::{Program, Work};

/// `TC_ACT_UNSPEC`, which is also `TCX_NEXT`: on to the next program, as if this one were not there.
const CARRY_ON: i32 = -1;

#[classifier]
fn tracer_ingress(context: TcContext) -> i32 {
    if fast_path::ingress(&context)
        && let packet = Packet::of_classifier(&context)
        && !storm::syns::spares(&packet)
        && let Some(work) = Work::begin(Program::Ingress)
    {
        passage::observe(work, packet, place::ENTERED);
    }
    CARRY_ON
}

#[classifier]
fn tracer_egress(context: TcContext) -> i32 {
    if fast_path::egress(&context)
        && let Some(work) = Work::begin(Program::Egress)
    {
        passage::observe(work, Packet::of_classifier(&context), place::LEFT);
    }
    CARRY_ON
}

#[btf_tracepoint(function = "netif_receive_skb")]
fn tracer_receive(context: BtfTracePointContext) -> i32 {
    if let Some(packet) = fast_path::receive(&context)
        && !storm::syns::spares(&packet)
        && let Some(work) = Work::begin(Program::Ingress)
    {
        passage::observe(work, packet, place::ENTERED);
    }
    0
}

#[btf_tracepoint(function = "net_dev_queue")]
fn tracer_transmit(context: BtfTracePointContext) -> i32 {
    if let Some(packet) = fast_path::transmit(&context)
        && let Some(work) = Work::begin(Program::Egress)
    {
        passage::observe(work, packet, place::LEFT);
    }
    0
}

#[btf_tracepoint(function = "kfree_skb")]
fn tracer_drop(context: BtfTracePointContext) -> i32 {
    if !storm::count(&context)
        && let Some(work) = examine_drop(&context)
    {
        storm::learn(work);
    }
    0
}

#[inline(always)]
fn examine_drop(context: &BtfTracePointContext) -> Option<&'static Work> {
    let skb = Skb(first_argument(context));
    let reason = kernel::optional_argument(context, layout!(drop_reason_argument));
    let reason = reason.map_or(tracer_common::packet::NO_REASON, |it| it as u32);
    if !drops::is_wanted(reason) || !skb.is_ip() {
        return None;
    }
    let work = Work::begin(Program::Drop)?;
    let receiver = kernel::optional_argument(context, layout!(drop_socket_argument));
    work.event.sighting.drop.location = drops::location(context);
    work.event.sighting.drop.reason = reason;
    drops::observe(work, skb, Socket(receiver.unwrap_or(0)));
    Some(work)
}

#[btf_tracepoint(function = "inet_sock_set_state")]
fn tracer_state(context: BtfTracePointContext) -> i32 {
    sockets::changed_state(Socket(first_argument(&context)), context.arg(1), context.arg(2));
    0
}

#[btf_tracepoint(function = "tcp_retransmit_skb")]
fn tracer_retry(context: BtfTracePointContext) -> i32 {
    sockets::retransmitted(Socket(argument(&context, 0)));
    stalls::retransmitted(Socket(argument(&context, 0)), Skb(argument(&context, 1)));
    0
}

#[btf_tracepoint(function = "tcp_receive_reset")]
fn tracer_reset(context: BtfTracePointContext) -> i32 {
    if !stalls::was_reset(Socket(argument(&context, 0))) {
        sockets::was_reset(Socket(argument(&context, 0)));
    }
    idle_closings::was_reset(Socket(argument(&context, 0)));
    0
}

#[fentry(function = "tcp_v4_pre_connect")]
fn tracer_dial4(context: FEntryContext) -> i32 {
    connects::began(Socket(argument(&context, 0)), argument(&context, 1));
    0
}

#[fexit(function = "tcp_v4_pre_connect")]
fn tracer_dialled4(context: FExitContext) -> i32 {
    connects::ended(Socket(argument(&context, 0)), argument(&context, 1), argument(&context, 3) as i32);
    0
}

#[fentry(function = "tcp_v6_pre_connect")]
fn tracer_dial6(context: FEntryContext) -> i32 {
    connects::began(Socket(argument(&context, 0)), argument(&context, 1));
    0
}

#[fexit(function = "tcp_v6_pre_connect")]
fn tracer_dialled6(context: FExitContext) -> i32 {
    connects::ended(Socket(argument(&context, 0)), argument(&context, 1), argument(&context, 3) as i32);
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses any program that can get here.
    loop {}
}

/// The kernel lends `bpf_probe_read_kernel` only to programs under a licence that suits the GPL.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
