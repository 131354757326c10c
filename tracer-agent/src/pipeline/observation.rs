//! A failure on its way through the agent, and what makes two of them alike.

use std::mem::{Discriminant, discriminant};

use tracer_evidence::closing::Closing;
use tracer_evidence::packet;
use tracer_evidence::stall::{Delay, Sign};
use tracer_model::kernel;
use tracer_observe::Proof;

use crate::prelude::*;

/// Failures of one kind, oldest first.
pub type Batch = Vec<Observation>;

#[derive(Clone, Debug)]
pub struct Observation {
    pub failure: Failure,
    pub proof: Option<Proof>,
    /// Set if another node saw it. The failure's drop is then that node's.
    pub handed_over: Option<HandedOver>,
}

#[derive(Clone, Debug)]
pub struct HandedOver {
    pub site: Site,
    /// How many nodes have passed it on.
    pub hops: u8,
}

/// Who dialled what, and where the node sent it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CallPath {
    /// A pod may claim another's address.
    origin: Origin,
    protocol: Protocol,
    client: IpAddr,
    /// Tells the containers of the host's network apart.
    sender: Option<u64>,
    server: SocketAddr,
    backend: SocketAddr,
}

impl CallPath {
    /// The server as it was dialled, and the backend.
    pub fn destination(&self) -> [SocketAddr; 2] {
        [self.server, self.backend]
    }
}

/// An ending without the measures that differ from one connection to the next.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum EndingKind {
    Icmp(IcmpError),
    Stalled(Sign, Direction, Option<Discriminant<Closing>>),
    Delayed(Direction, Discriminant<Delay>),
    /// It is an error, so it does not share the finding of one that is only a warning.
    SurelyAbandoned,
    Other(Discriminant<Ending>),
}

impl Observation {
    pub fn path(&self) -> CallPath {
        let Failure { attempt, forwarded, .. } = &self.failure;
        CallPath {
            origin: attempt.origin.clone(),
            protocol: attempt.flow.protocol,
            client: attempt.flow.client.ip(),
            sender: attempt.sender.as_ref().map(|sender| sender.mount_ns),
            server: attempt.destination(),
            backend: forwarded.server,
        }
    }

    pub fn ending_kind(&self) -> EndingKind {
        match self.failure.attempt.ending {
            Ending::Icmp(error) => EndingKind::Icmp(error),
            Ending::Stalled(it) if matches!(it.delay, Some(Delay::Abandoned(left)) if left.is_sure()) => {
                EndingKind::SurelyAbandoned
            }
            Ending::Stalled(it) if let Some(delay) = it.delay => {
                EndingKind::Delayed(it.direction, discriminant(&delay))
            }
            Ending::Stalled(it) => {
                EndingKind::Stalled(it.sign, it.direction, it.closing.as_ref().map(discriminant))
            }
            other => EndingKind::Other(discriminant(&other)),
        }
    }

    /// Whether it is a reset, or a failure after a pause. Healthy servers reset connections and close idle ones.
    pub fn is_closing(&self) -> bool {
        let ending = self.failure.attempt.ending;
        ending == Ending::Reset || matches!(ending, Ending::Stalled(stall) if stall.follows_a_pause())
    }

    /// Only a diagnosis makes an error of a closing.
    pub fn severity_undiagnosed(&self) -> Severity {
        if self.is_closing() { Severity::Warning } else { Severity::Error }
    }

    /// Whether another node told of a handshake that this node's kernel is going to count too.
    pub fn is_early_notice(&self) -> bool {
        self.handed_over.is_some()
            && self.failure.is_of_handshake()
            && matches!(self.failure.attempt.origin, Origin::Local(_))
    }
}

/// Whether healthy traffic causes it too.
pub fn is_plainly_routine(failure: &Failure) -> bool {
    failure.attempt.ending == Ending::Accepted || failure.drop.as_ref().is_some_and(kernel::is_routine)
}

pub fn drop_of(failure: &Failure) -> Option<&packet::Drop> {
    if let packet::Event::Dropped(drop) = &failure.drop.as_ref()?.event { Some(drop) } else { None }
}

/// The part of the kernel that dropped it.
pub fn layer(failure: &Failure) -> Option<Layer> {
    drop_of(failure).map(kernel::layer)
}
