//! The messages between commands and their agent, and between agents.
//!
//! Agents of two releases talk during a rolling upgrade, so variants and fields are only ever added.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use tracer_evidence::Timestamp;
use tracer_evidence::history::{Concerns, Window};
use tracer_evidence::packet::{Failure, Source};
use tracer_evidence::question::{Pair, Src};
use tracer_evidence::request::{Answer, Request};

use crate::event::{Event, Filter};

/// What a command asks its agent, over the Unix socket.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    /// Answered by the question, and then by each entry of its evidence.
    Explain(Pair),
    /// Answered as `Explain` is, and so is the next.
    Review {
        target: Src,
        window: Window,
    },
    Changes {
        concerns: Concerns,
        window: Window,
    },
    /// Answered by a stream of [`Feed`].
    Tail(Subscription),
    /// Answered by a [`Status`].
    Status,
    /// Passed on to that node's agent, if one is named, and answered by a [`Reply`].
    Ask {
        node: Option<String>,
        request: Box<Request>,
    },
}

/// What an agent asks another. Watches and probes last until the connection closes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    /// Answered by one [`Reply`] for each request. They stay untyped so that one unknown request fails alone.
    Gather(Vec<serde_json::Value>),
    /// The caller dropped a packet that came from the callee's node, which reports it.
    Notice(Box<Failure>),
    /// Answered by a stream of [`Feed`] about the callee's node alone.
    Tail(Subscription),
}

pub type Reply = Result<Answer, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Subscription {
    pub filter: Filter,
    /// Begin with the failures on record since then.
    pub since: Option<Timestamp>,
    #[serde(default)]
    pub until: Option<Timestamp>,
    /// Say which times the record does not cover.
    #[serde(default)]
    pub gaps: bool,
    /// How far the callee's clock is ahead of the reader's, by which all times go.
    #[serde(default)]
    pub ahead: SignedDuration,
    pub follow: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Feed {
    Event(Box<Event>),
    /// All that was on record has been sent.
    CaughtUp,
    /// In place of `CaughtUp`: why the node sees no failures at all.
    Blind(String),
    /// A sentence about the stream itself: how many nodes it covers, or what it missed.
    Remark(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub node: String,
    pub version: String,
    pub sources: Vec<Source>,
}
