//! The cluster as it was at the moment of a failure.
//!
//! Every other node may be asking about the same failure, so it also spares the API server.

use super::live::LiveAgents;
use super::shard::ShardProxy;
use crate::prelude::*;

pub struct AtMoment<'a> {
    live: LiveAgents<'a>,
    shards: &'a ShardProxy,
}

impl<'a> AtMoment<'a> {
    pub fn new(live: LiveAgents<'a>, shards: &'a ShardProxy) -> Self {
        Self { live, shards }
    }

    async fn answer_here(&self, request: &Request) -> Response {
        if let Some(node) = self.pods_node(request) {
            let response = self.live.ask(&node, request.clone()).await;
            if !response.as_ref().is_err_and(Unavailable::is_of_the_agent) {
                return response;
            }
        }
        self.live.session.rewind(request, self.shards.answer(&self.live.session, request).await?)
    }

    /// The other node that runs the pod with that address, and so knows it without the API server.
    fn pods_node(&self, request: &Request) -> Option<String> {
        let Request::LookupIp(ask) = request else { return None };
        let holder = self.live.node.cluster.as_ref()?.holder_cached(ask.address, ask.port).ok()?;
        let node = holder.node_name()?;
        (holder.node.is_none() && node != self.live.node.name).then(|| node.to_owned())
    }
}

impl EvidenceSource for AtMoment<'_> {
    async fn answer(&self, node: &str, requests: &[Request]) -> Vec<Response> {
        if node == self.live.node.name {
            join_all(requests.iter().map(|request| self.answer_here(request))).await
        } else {
            self.live.answer(node, requests).await
        }
    }
}
