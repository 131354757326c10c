//! The state of a packet on one path, and how that path ends.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use tracer_evidence::net::{Direction, Flow};
use tracer_evidence::packet::{Drop, Segment};
use tracer_evidence::rules::{Action, Packet, TranslationKind};

use super::conntrack::Tracking;
use super::script::Script;
use super::{Library, Surroundings};
use crate::Error;
use crate::model::{Bits, Chain, ChainKind, Family, Hook, Truth};

/// What held before the packet came, and cannot be read.
#[derive(Clone, Copy)]
pub struct Premise {
    /// A socket or a tc program may have marked it.
    pub mark: u32,
    /// A packet that is sent again finds its NAT in conntrack and meets no NAT rule.
    pub translated_earlier: bool,
}

/// A rule, or with no index a chain's policy.
#[derive(Clone)]
pub struct Spot {
    pub chain: Arc<Chain>,
    pub index: Option<usize>,
    /// The element of a verdict map that it followed.
    pub element: Option<String>,
    pub marked_by: Option<Rc<Trail>>,
}

/// A rule, and the jumps that led to it.
#[derive(Clone)]
pub struct Trail {
    pub via: Vec<Spot>,
    pub spot: Spot,
}

pub struct Translated {
    pub kind: TranslationKind,
    pub to: SocketAddr,
    pub ports: Option<RangeInclusive<u16>>,
    pub by: Trail,
    pub shadowed: Vec<Translated>,
}

pub enum Ending {
    Delivered,
    Sent(String),
    NoRoute,
    Stopped(Trail, Action),
}

/// Why a path goes no further.
pub enum Halt {
    Stopped(Box<Trail>, Action),
    /// IPVS took the packet, and sends it anew.
    Diverted,
    /// The path contradicts the conntrack entry.
    Impossible,
    TooLong,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A packet's or a connection's mark, and the rules that changed it, each with the bits that it changed.
pub struct Mark {
    pub bits: Bits,
    writers: Vec<(u32, Rc<Trail>)>,
}

impl Mark {
    pub fn new(value: u32) -> Self {
        Self { bits: Bits::word(value), writers: Vec::new() }
    }

    pub fn set(&mut self, bits: Bits, by: Trail) {
        let changed = self.bits.as_word() ^ bits.as_word();
        self.writers.push((changed, Rc::new(by)));
        self.writers.iter_mut().rev().skip(1).for_each(|(earlier, _)| *earlier &= !changed);
        self.writers.retain(|(bits, _)| *bits != 0);
        self.bits = bits;
    }

    /// The last rule that changed any of these bits.
    pub fn writer(&self, bits: u32) -> Option<Rc<Trail>> {
        self.writers.iter().rev().find(|(changed, _)| changed & bits != 0).map(|(_, trail)| trail.clone())
    }
}

/// A hook, and the interfaces that the kernel names there.
#[derive(Clone)]
pub struct Place {
    pub hook: Hook,
    pub input: Option<String>,
    pub output: Option<Port>,
}

#[derive(Clone)]
pub enum Port {
    Named(String),
    /// One of a bridge's ports.
    Unknown,
}

/// The bridge ports that br_netfilter records for `physdev`.
#[derive(Clone, Default)]
pub struct BridgePorts {
    pub input: Option<String>,
    pub output: Option<Port>,
}

pub struct Run<'a> {
    pub library: &'a mut dyn Library,
    pub around: &'a dyn Surroundings,
    pub script: &'a mut Script,
    pub packet: &'a Packet,
    pub premise: Premise,
    /// Those of the IPVS virtual server that the flow was sent to.
    pub backends: Option<&'a [SocketAddr]>,

    pub flow: Flow,
    pub mark: Mark,
    /// The mark that routing goes by.
    pub routing_mark: u32,
    pub tracking: Tracking,
    /// Whether it still belongs to the socket that sent it.
    pub owned: bool,
    pub looped: bool,
    pub bridge_ports: BridgePorts,
    pub translations: Vec<Translated>,

    pub place: Place,
    /// The family and kind of the base chain being walked.
    pub family: Family,
    pub kind: ChainKind,
    pub jumps: Vec<Spot>,
    /// The rule that set the mark which the current rule has read.
    pub marked_by: Option<Rc<Trail>>,
}

impl<'a> Run<'a> {
    pub fn new(
        library: &'a mut dyn Library,
        around: &'a dyn Surroundings,
        script: &'a mut Script,
        packet: &'a Packet,
        premise: Premise,
        backends: Option<&'a [SocketAddr]>,
    ) -> Self {
        Self {
            library,
            around,
            script,
            packet,
            premise,
            backends,
            flow: packet.flow,
            mark: Mark::new(premise.mark),
            routing_mark: premise.mark,
            tracking: Tracking::NotYet,
            owned: packet.entered_by.is_none(),
            looped: false,
            bridge_ports: BridgePorts::default(),
            translations: Vec::new(),
            place: Place { hook: Hook::Ingress, input: None, output: None },
            family: Family::Inet,
            kind: ChainKind::Filter,
            jumps: Vec::new(),
            marked_by: None,
        }
    }

    pub fn finish(mut self) -> Result<Outcome, Halt> {
        let ending = match self.travel() {
            Err(Halt::Stopped(trail, action)) => Ending::Stopped(*trail, action),
            other => other?,
        };
        let device = match (self.place.hook, &self.place.output) {
            _ if self.family == Family::Bridge || self.bridge_ports.input.is_some() => None,
            (Hook::Output, _) => None,
            (Hook::Postrouting | Hook::Egress, Some(Port::Named(output))) => Some(output.clone()),
            _ => self.place.input.clone(),
        };
        Ok(Outcome {
            as_recorded: self.is_translated_as_recorded(),
            came_in: self.packet.entered_by.is_none().then_some(self.looped),
            ending,
            flow: self.flow,
            translations: self.translations,
            mark: self.mark.bits,
            device,
        })
    }

    pub fn ipv6(&self) -> bool {
        self.flow.server.is_ipv6()
    }

    pub fn source(&self) -> SocketAddr {
        match (self.packet.segment, self.packet.direction) {
            // NAT rewrites an error's sender along with the packet that it quotes.
            (Segment::Icmp { from, .. }, Direction::Reply) if self.flow.server == self.packet.flow.server => {
                (from, 0).into()
            }
            (Segment::Icmp { from, .. }, Direction::Request)
                if self.flow.client == self.packet.flow.client =>
            {
                (from, 0).into()
            }
            (_, Direction::Request) => self.flow.client,
            (_, Direction::Reply) => self.flow.server,
        }
    }

    pub fn destination(&self) -> SocketAddr {
        if self.packet.direction == Direction::Request { self.flow.server } else { self.flow.client }
    }

    /// The end of the flow that is this packet's source, or its destination.
    pub fn end_mut(&mut self, source: bool) -> &mut SocketAddr {
        if source == (self.packet.direction == Direction::Request) {
            &mut self.flow.client
        } else {
            &mut self.flow.server
        }
    }

    /// One of `answers` ways to go on. With no assumption, it is a load balancer's choice.
    pub fn choose(
        &mut self,
        answers: usize,
        assumption: impl FnOnce() -> Option<String>,
    ) -> Result<usize, Halt> {
        self.script.choose(answers, assumption).ok_or(Halt::TooLong)
    }
}

pub struct Outcome {
    pub ending: Ending,
    pub flow: Flow,
    pub translations: Vec<Translated>,
    /// The device that the packet was on at its end, where that is clear.
    pub device: Option<String>,
    mark: Bits,
    as_recorded: bool,
    /// For a packet of a local socket, whether it has come back in through loopback.
    came_in: Option<bool>,
}

impl Outcome {
    pub fn explains(&self, drop: &Drop) -> bool {
        let Ending::Stopped(_, action) = self.ending else { return false };
        // The process behind a queue may set a mark.
        let marked_alike =
            matches!(action, Action::Queue { .. }) || self.mark.equals(&drop.mark.to_ne_bytes()) != Truth::No;
        let came_in_alike = self.came_in != Some(false) || drop.in_interface.is_none();
        self.as_recorded && marked_alike && came_in_alike
    }

    /// The same for outcomes that differ only in the way there.
    pub fn identity(&self) -> String {
        let rule = |trail: &Trail| {
            let Spot { chain, index, element, .. } = &trail.spot;
            format!("{:?} {:?} {index:?} {element:?}", chain.table, chain.name)
        };
        let ending = match &self.ending {
            Ending::Delivered => "delivered".to_owned(),
            Ending::NoRoute => "no route".to_owned(),
            Ending::Sent(interface) => format!("sent {interface}"),
            Ending::Stopped(trail, action) => format!("{} {action:?}", rule(trail)),
        };
        let translations: Vec<_> = self.translations.iter().map(|each| (each.to, rule(&each.by))).collect();
        format!("{ending} {} {translations:?}", self.flow)
    }
}
