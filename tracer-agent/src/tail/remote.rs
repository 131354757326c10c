//! The stream of another agent, which may relay others.

use std::convert::Infallible;

use tokio::sync::watch;
use tracer_diagnose::Skew;

use super::update::{Update, UpdateSender};
use crate::peers::{Peers, Visit, unreachable};
use crate::prelude::*;

/// An agent that sends no heartbeat for this long is taken to hang.
const SILENCE: Duration = Duration::from_secs(10);
const HANGS: &str = "its heartbeats have stopped";

pub struct RemoteStream {
    pub peers: Arc<Peers>,
    pub head: String,
    pub fan_out: usize,
    pub children: watch::Receiver<Vec<ChildNode>>,
}

impl RemoteStream {
    pub async fn run(mut self, subscription: Subscription, out: UpdateSender) -> Result<()> {
        let Err(error) = self.forward(subscription, &out).await;
        out.send(Update::Lost(unreachable(error))).await
    }

    async fn forward(&mut self, subscription: Subscription, out: &UpdateSender) -> Result<Infallible> {
        let mut visit = self.peers.visit(&self.head, None).await?;
        let subscription = with_clock_skew(subscription, &mut visit).await?;
        let mut channel = visit.into_stream()?;
        let children = self.children.borrow_and_update().clone();
        let call = PeerCall::Tail(Box::new(Subtree { subscription, fan_out: self.fan_out, children }));
        timeout(SILENCE, channel.send(&call)).await.ok().context(HANGS)??;
        loop {
            tokio::select! {
                message = timeout(SILENCE, channel.expect()) => {
                    out.send(Update::Relayed(message.ok().context(HANGS)??)).await?;
                }
                changed = self.children.changed() => {
                    changed?;
                    let children = self.children.borrow_and_update().clone();
                    timeout(SILENCE, channel.send(&children)).await.ok().context(HANGS)??;
                }
            }
        }
    }
}

/// Adds how far the peer's clock is ahead of this node's.
async fn with_clock_skew(subscription: Subscription, visit: &mut Visit) -> Result<Subscription> {
    let asked = Timestamp::now();
    let answer = visit.call_one(&PeerCall::Gather(vec![ReadClock { round: 0 }.into()])).await??;
    let read = *ReadClock::unwrap(&answer).ok_or(Unavailable::WrongAnswer)?;
    let ahead = subscription.ahead.saturating_add(Skew::new(asked, read, Timestamp::now()).ahead());
    Ok(Subscription { ahead, ..subscription })
}
