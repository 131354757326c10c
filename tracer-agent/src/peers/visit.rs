//! One question's turn on a connection to a peer.

use super::Peers;
use super::idle::IdleConnections;
use crate::prelude::*;
use crate::sources::Session;

/// How long a peer may take over one batch. The slowest request, a lookup, takes 6 seconds.
const BATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// An idle connection that takes longer to answer is given up for a new one.
const WAKING_TIMEOUT: Duration = Duration::from_millis(500);

/// Dropping it ends the question's watches and probes on that node.
pub struct Visit {
    node: String,
    /// `None` during a call, so that one which fails or is cancelled leaves no connection with an answer under way.
    channel: Option<Channel>,
    /// Where the connection goes afterwards, unless it must close.
    idle: Option<Arc<IdleConnections>>,
}

impl Peers {
    /// The peer answers as of `moment`, if there is one.
    pub async fn visit(&self, node: &str, moment: Option<Timestamp>) -> Result<Visit> {
        let begin = async |mut channel: Channel| {
            channel.send(&PeerCall::Begin(moment.map(|at| Timestamp::now().duration_since(at)))).await?;
            let idle = channel.expect::<bool>().await?.then(|| Arc::clone(&self.idle));
            anyhow::Ok(Visit { node: node.to_owned(), channel: Some(channel), idle })
        };
        if let Some(channel) = self.idle.take(node)
            && let Ok(Ok(visit)) = timeout(WAKING_TIMEOUT, begin(channel)).await
        {
            return Ok(visit);
        }
        timeout(BATCH_TIMEOUT, begin(self.connect(node).await?)).await.ok().context("it took too long")?
    }
}

impl Visit {
    /// Makes a call that has `count` responses. One that cannot be read fails alone.
    pub async fn call(&mut self, call: &PeerCall, count: usize) -> Result<Vec<Response>> {
        if matches!(call, PeerCall::Gather(requests) if requests.iter().any(Session::is_held_open_by)) {
            self.idle = None;
        }
        self.exchange(BATCH_TIMEOUT, call, async |channel| {
            let mut responses = Vec::new();
            while responses.len() < count {
                responses.push(match channel.expect().await {
                    Err(error @ (ChannelError::Malformed(_) | ChannelError::Crowded(_))) => {
                        Err(Unavailable::Rejected(error.to_string()))
                    }
                    response => response?,
                });
            }
            Ok(responses)
        })
        .await
    }

    pub async fn call_one(&mut self, only: &PeerCall) -> Result<Response> {
        Ok(self.call(only, 1).await?.remove(0))
    }

    /// For each failure, whether the peer has taken it over.
    pub async fn notify(&mut self, notice: Notice, limit: Duration) -> Result<Vec<bool>> {
        self.exchange(limit, &PeerCall::Notice(notice), async |channel| Ok(channel.expect().await?)).await
    }

    /// For a stream, which takes the connection for good.
    pub fn into_stream(mut self) -> Result<Channel> {
        self.take_channel()
    }

    fn take_channel(&mut self) -> Result<Channel> {
        self.channel.take().context("an earlier call was cut short")
    }

    async fn exchange<T>(
        &mut self,
        limit: Duration,
        call: &PeerCall,
        read: impl AsyncFnOnce(&mut Channel) -> Result<T>,
    ) -> Result<T> {
        let mut channel = self.take_channel()?;
        let exchange = async {
            channel.send(call).await?;
            read(&mut channel).await
        };
        let answer = timeout(limit, exchange).await.ok().context("it took too long")??;
        self.channel = Some(channel);
        Ok(answer)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some((idle, channel)) = self.idle.take().zip(self.channel.take()) {
            idle.keep(std::mem::take(&mut self.node), channel);
        }
    }
}
