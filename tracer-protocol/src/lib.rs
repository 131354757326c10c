//! The messages between commands and their agent, and between agents.
//!
//! Both ends speak the same [`PROTOCOL`]. During a rollout, a peer that does not is a blind spot.

mod channel;
pub mod ends;
pub mod event;
pub mod question;
#[cfg(any(test, feature = "samples"))]
pub mod samples;
mod tail;
mod version;

use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use tracer_evidence::Timestamp;
use tracer_evidence::history::{ObjectFilter, Window};
use tracer_evidence::moment::Site;
use tracer_evidence::packet::{Failure, Source};
use tracer_evidence::question::{Pair, Src};
use tracer_evidence::request::Request;

pub use crate::channel::{Channel, ChannelError, MAX_FRAME_BYTES, MAX_REQUEST_BYTES};
pub use crate::tail::{
    ChildNode, Dropped, Feed, Heartbeat, NodeCursor, Relayed, StreamState, Subscription, Subtree,
};
pub use crate::version::{PROTOCOL, RELEASE};

/// How long an agent gathers evidence for a user's question.
pub const EXPLAIN_DEADLINE: Duration = Duration::from_secs(40);
/// How many such questions an agent works on at once; more wait their turn.
pub const MAX_EXPLAINS: usize = 8;
/// The most requests in one [`PeerCall::Gather`].
pub const MAX_BATCH: usize = 256;

/// What a command asks its agent, over the Unix socket.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    /// Answered by the question, and then by each entry of its evidence.
    Explain(Pair),
    /// Answered as `Explain` is, and so are the next two.
    Review {
        target: Src,
        window: Window,
    },
    Changes {
        concerns: ObjectFilter,
        window: Window,
    },
    Audit {
        namespace: Option<String>,
    },
    /// Answered by a stream of [`Feed`].
    Tail(Subscription),
    /// Answered by an [`AgentStatus`].
    Status,
    /// Passed on to that node's agent, if one is named, and answered by a `Response`.
    Ask {
        node: Option<String>,
        request: Box<Request>,
    },
}

/// What an agent asks another. Watches and probes last until the connection closes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PeerCall {
    /// Answered by one `Response` for each request.
    Gather(Vec<Request>),
    /// Get the answer to a request about pods from the agent that owns it, once for all who ask.
    Proxy(Box<Request>),
    /// A new question begins, about the present or a failure of this long ago. Answered by whether the caller may
    /// keep the connection for another.
    Begin(Option<SignedDuration>),
    /// Answered by whether the callee takes each failure over. One that sees nothing hangs up.
    Notice(Notice),
    /// Answered by a stream of [`Relayed`]. The callee may then be sent new lists of [`ChildNode`]s.
    Tail(Box<Subtree>),
}

/// Failures of connections that came from the callee's node.
#[derive(Debug, Serialize, Deserialize)]
pub struct Notice {
    /// By the clock of the failures' times.
    pub at: Timestamp,
    pub failures: Vec<(Failure, Site)>,
    /// 1 from the node that saw them.
    pub hops: u8,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AgentStatus {
    pub node: String,
    pub version: String,
    pub sources: Vec<Source>,
}
