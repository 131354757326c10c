//! The running agents, as the source of evidence for one question.

use crate::node::LocalNode;
use crate::peers::{Peers, Visit, unreachable};
use crate::prelude::*;
use crate::sources::{Session, Sources};

/// `None` until it is needed. A peer that failed once is not waited for again.
type Connection = Option<Result<Visit, Unavailable>>;

/// Dropping it ends the question's watches and probes on every node.
pub struct LiveAgents<'a> {
    pub node: &'a LocalNode,
    pub session: Session,
    peers: &'a Peers,
    connections: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Connection>>>>,
}

impl<'a> LiveAgents<'a> {
    /// Peers answer as of `moment`, if there is one.
    pub fn new(sources: &'a Arc<Sources>, moment: Option<Timestamp>) -> Self {
        let Sources { node, peers, .. } = &**sources;
        Self { node, session: Session::new(sources, moment), peers, connections: Mutex::default() }
    }

    pub async fn ask(&self, node: &str, request: Request) -> Response {
        self.answer(node, &[request]).await.pop().unwrap_or(Err(Unavailable::NotGathered))
    }

    async fn ask_peer(&self, node: &str, requests: &[Request]) -> Result<Vec<Response>, Unavailable> {
        let connection = Arc::clone(self.connections.lock().entry(node.to_owned()).or_default());
        let mut connection = connection.lock().await;
        let connection = match &mut *connection {
            Some(connection) => connection,
            unopened => unopened.insert(self.open(node).await.map_err(unreachable)),
        };
        let visit = connection.as_mut().map_err(|why| why.clone())?;
        let responses = visit.call(&PeerCall::Gather(requests.to_vec()), requests.len()).await;
        responses.map_err(unreachable).inspect_err(|why| *connection = Err(why.clone()))
    }

    async fn open(&self, node: &str) -> Result<Visit> {
        if let Some(why) = self.node.cluster.as_ref().and_then(|cluster| cluster.why_no_agent(node)) {
            return Err(Unavailable::NoAgent(why.to_string()).into());
        }
        self.peers.visit(node, self.session.moment).await
    }
}

impl EvidenceSource for LiveAgents<'_> {
    async fn answer(&self, node: &str, requests: &[Request]) -> Vec<Response> {
        if node == self.node.name {
            return join_all(requests.iter().map(|request| self.session.answer(request.clone()))).await;
        }
        self.ask_peer(node, requests).await.unwrap_or_else(|why| vec![Err(why); requests.len()])
    }
}
