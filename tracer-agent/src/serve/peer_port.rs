//! Serves other agents on the peer port.

use super::connection::{IDLE, logged, next, refuse, respond};
use crate::gather::Gatherer;
use crate::pipeline::Inbox;
use crate::prelude::*;
use crate::sources::{Session, Sources};
use crate::tail::{self, Tail};

/// How many other agents are served at once; more wait in the port's queue.
const MAX_CALLERS: usize = 256;

pub struct PeerServer {
    pub sources: Arc<Sources>,
    pub gatherer: Arc<Gatherer>,
    pub tail: Arc<Tail>,
    pub inbox: Arc<Inbox>,
}

impl PeerServer {
    pub async fn run(self) {
        let Some(mut listener) = self.sources.peers.open().await else { return };
        let (server, callers) = (Arc::new(self), Arc::new(Semaphore::new(MAX_CALLERS)));
        while let Ok(permit) = Arc::clone(&callers).acquire_owned().await {
            let served = Arc::clone(&server).serve(listener.accept().await, Arc::clone(&callers));
            let lifetime = server.sources.peers.rotation.max(IDLE);
            tokio::spawn(async move {
                // A certificate is checked only in the handshake, so no connection may outlast its CA for long.
                timeout(lifetime, logged(served)).await.ok();
                drop(permit);
            });
        }
    }

    async fn serve(self: Arc<Self>, mut channel: Channel, callers: Arc<Semaphore>) -> Result<()> {
        let mut session = Session::new(&self.sources, None);
        while let Some(call) = next(&mut channel).await? {
            match call {
                PeerCall::Gather(requests) if requests.len() > MAX_BATCH => {
                    return Err(refuse(&mut channel, format!("a batch may hold {MAX_BATCH} requests")).await);
                }
                PeerCall::Gather(requests) => {
                    let answers = requests
                        .iter()
                        .map(async |request| session.rewind(request, session.answer(request.clone()).await?));
                    for response in join_all(answers).await {
                        respond(&mut channel, &response).await?;
                    }
                }
                PeerCall::Proxy(request) => {
                    respond(&mut channel, &self.gatherer.shards.answer_as_proxy(&request).await).await?;
                }
                PeerCall::Begin(age) => {
                    let moment = age.and_then(|age| Timestamp::now().checked_sub(age).ok());
                    session = Session::new(&self.sources, moment);
                    // Idle connections must not keep other nodes waiting.
                    channel.send(&(callers.available_permits() > MAX_CALLERS / 2)).await?;
                }
                PeerCall::Notice(notice) => channel.send(&self.inbox.take_notice(notice).await?).await?,
                PeerCall::Tail(subtree) => return tail::relay(&self.tail, *subtree, &mut channel).await,
            }
        }
        Ok(())
    }
}
