//! Gets evidence from any node.

mod live;
mod moment;
mod rounds;
mod shard;
mod single_flight;

use tracer_protocol::EXPLAIN_DEADLINE;

use self::live::LiveAgents;
use self::moment::AtMoment;
use self::rounds::gather;
use self::shard::ShardProxy;
use crate::prelude::*;
use crate::sources::{Session, Sources};

const FAILURE_DEADLINE: Duration = Duration::from_secs(15);

pub struct Gatherer {
    sources: Arc<Sources>,
    pub shards: ShardProxy,
}

impl Gatherer {
    pub fn new(sources: Arc<Sources>, fan_out: usize) -> Self {
        Self { shards: ShardProxy::new(sources.clone(), fan_out), sources }
    }

    pub async fn gather(&self, subject: Subject) -> Snapshot {
        let moment = match &subject {
            Subject::Failure(attempt) => Some(attempt.at),
            Subject::Lookup(lookup) => Some(lookup.at),
            _ => None,
        };
        let empty = self.sources.node.empty_snapshot(subject, Timestamp::now());
        let live = LiveAgents::new(&self.sources, moment);
        match moment {
            Some(_) => gather(&AtMoment::new(live, &self.shards), empty, FAILURE_DEADLINE).await,
            None => gather(&live, empty, EXPLAIN_DEADLINE).await,
        }
    }

    /// One request to one node, outside any question.
    pub async fn ask(&self, node: &str, request: Request) -> Response {
        LiveAgents::new(&self.sources, None).ask(node, request).await
    }

    /// Whose an address is. A pod's own node knows that without the API server.
    pub async fn holder(self: Arc<Self>, address: IpAddr) -> Option<IpOwner> {
        let (request, node) = (LookupIp { address, port: 0 }.into(), &self.sources.node);
        let cached = node.cluster.as_ref()?.holder_cached(address, 0).ok()?;
        let of_its_node = match cached.node_name() {
            Some(its) => self.ask(its, Request::clone(&request)).await.ok(),
            None => None,
        };
        let answer = match of_its_node {
            Some(answer) => answer,
            None => self.ask_via_owner(&request).await.ok()?,
        };
        LookupIp::unwrap(&answer).cloned()
    }

    /// One request to this node, which leaves questions for the API server to their owner.
    pub async fn ask_via_owner(&self, request: &Request) -> Response {
        self.shards.answer(&Session::new(&self.sources, None), request).await
    }
}
