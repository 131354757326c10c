//! The layouts of the events and maps that the kernel programs share with the agent.
//!
//! Every type is `repr(C)`, has no hidden padding, and is valid for any bytes. That is why kinds are
//! integer constants and not enums.

#![no_std]

pub mod closing;
pub mod dns;
pub mod edges;
pub mod hash;
pub mod layout;
pub mod limits;
pub mod meter;
pub mod packet;
pub mod stall;
pub mod tables;

#[cfg(feature = "user")]
mod user {
    use crate::{dns, edges, layout, meter, packet, tables};

    macro_rules! plain_data {
        ($($name:ty),*) => {$(
            // SAFETY: it is `repr(C)` and made of integers alone, with no hidden padding.
            unsafe impl aya::Pod for $name {}
        )*};
    }

    plain_data!(
        dns::Allowance,
        edges::EdgeCount,
        layout::ConntrackLayout,
        layout::Layout,
        meter::PathTotals,
        packet::Flow,
        tables::Account,
        tables::ClientAccount,
        tables::Event,
        tables::Fold,
        tables::Handshake,
        tables::Interface,
        tables::Ports,
        tables::Settings,
        tables::Translation
    );
}
