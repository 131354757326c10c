//! What `tail` needs of the history: a node's past lines, and its clock set against the reader's.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::broadcast::Receiver;
use tracer_diagnose::{Skew, describe_gaps};
use tracer_evidence::Timestamp;
use tracer_evidence::history::{Owner, Window, shift};
use tracer_evidence::request::{Ask, ReadClock, Request};
use tracer_peer::Channel;

use crate::agent::Agent;
use crate::protocol::{Call, Feed, Reply, Subscription};

impl Subscription {
    /// For the agent at the other end. One of the first release cannot tell its time, and is taken to be right.
    pub async fn across(mut self, channel: &mut Channel) -> Result<Self> {
        let (request, asked) =
            (serde_json::to_value(Request::from(ReadClock { round: 0 }))?, Timestamp::now());
        channel.send(&Call::Gather(vec![request])).await?;
        let reply: Reply = channel.recv().await?.context("it hung up")?;
        if let Some(read) = reply.as_ref().ok().and_then(ReadClock::unwrap) {
            self.ahead = self.ahead.saturating_add(Skew::new(asked, *read, Timestamp::now()).ahead());
        }
        Ok(self)
    }

    /// The time by the reader's clock.
    pub fn now(&self) -> Timestamp {
        shift(Timestamp::now(), -self.ahead)
    }

    /// Puts a line of this node's on the reader's clock.
    pub fn for_reader(&self, mut feed: Feed) -> Feed {
        if let Feed::Event(event) = &mut feed {
            event.time = shift(event.time, -self.ahead);
        }
        feed
    }
}

impl Agent {
    /// The lines on record, after a remark on each kind of gap, and the lines to come.
    pub(in crate::agent) async fn subscribe(
        self: &Arc<Self>,
        subscription: &Subscription,
    ) -> Result<(Vec<Feed>, Receiver<Feed>)> {
        let live = self.failures.subscribe();
        let Some(since) = subscription.since else { return Ok((Vec::new(), live)) };
        let (window, ahead) = (Window { since, until: subscription.until }, subscription.ahead);
        // Failures are published on this same thread, so none falls between the two or into both.
        let (selection, filter) = (self.history.select(window.shifted(ahead)), subscription.filter.clone());
        let mut events = self.blocking(move |_| Ok(selection.events(&filter))).await?;
        if subscription.filter.dns && self.lookups.is_on {
            let lookups = self.past_lookups(shift(since, ahead)).await.into_iter();
            events.extend(
                lookups
                    .filter(|it| window.shifted(ahead).contains(it.time) && subscription.filter.admits(it)),
            );
        }
        let gaps = self.history.gaps(window.shifted(ahead), |owner| matches!(owner, Owner::Client(_)));
        let seen: Vec<_> =
            gaps.iter().filter(|_| subscription.gaps).map(|gap| (self.node.as_str(), gap, ahead)).collect();
        let remarks = describe_gaps(&seen, window, Timestamp::now()).into_iter().map(Feed::Remark);
        Ok((remarks.chain(events.into_iter().map(|event| Feed::Event(Box::new(event)))).collect(), live))
    }
}
