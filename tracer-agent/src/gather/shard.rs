//! When one Service breaks for every node, one agent asks the API server for all of them.
//!
//! Each question about pods has an owner. In a large cluster the next agents by rendezvous hashing are its
//! proxies: they alone ask the owner, and everybody else asks one of them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::single_flight::SingleFlight;
use crate::prelude::*;
use crate::sources::{Session, Sources};

/// No further agent is tried after this long.
const SEARCH: Duration = Duration::from_secs(4);
/// How long an agent that did not answer is passed over.
const EJECTION: Duration = Duration::from_secs(30);

pub struct ShardProxy {
    sources: Arc<Sources>,
    ranking_length: usize,
    ejected: Mutex<HashMap<String, Instant>>,
    flights: SingleFlight,
}

impl ShardProxy {
    pub fn new(sources: Arc<Sources>, fan_out: usize) -> Self {
        Self {
            sources,
            ranking_length: 2 * fan_out,
            ejected: Mutex::default(),
            flights: SingleFlight::default(),
        }
    }

    fn is_ejected(&self, node: &str) -> bool {
        self.ejected.lock().get(node).is_some_and(|since| since.elapsed() < EJECTION)
    }

    fn eject(&self, node: &str) {
        let mut ejected = self.ejected.lock();
        ejected.retain(|_, since| since.elapsed() < EJECTION);
        ejected.insert(node.to_owned(), Instant::now());
    }

    /// The owner of `key`, and then its proxies. Empty while the cluster's nodes are not known.
    fn owners(&self, key: &str) -> Vec<String> {
        let cluster = self.sources.node.cluster.as_ref();
        cluster.and_then(|cluster| cluster.owners(key, self.ranking_length).ok()).unwrap_or_default()
    }

    pub async fn answer(&self, session: &Session, request: &Request) -> Response {
        let Some(key) = self.key_of(request) else { return session.answer(request.clone()).await };
        let ranking = self.owners(&key);
        if ranking.len() < self.ranking_length {
            return self.ask_owner(&ranking, request).await;
        }
        if ranking.contains(&self.sources.node.name) {
            return self.flights.get(request, self.ask_owner(&ranking, request)).await;
        }
        self.flights.get(request, self.ask_proxy(ranking, request)).await
    }

    /// Answers as a proxy.
    pub async fn answer_as_proxy(&self, request: &Request) -> Response {
        let ask = async move {
            use Request::{GetPod, ListPods, ListWorkloads, LookupIp};
            if !matches!(request, ListPods(_) | ListWorkloads(_) | GetPod(_) | LookupIp(_)) {
                return Err(Unavailable::Rejected("only requests about pods are proxied".to_owned()));
            }
            let ranking = self.key_of(request).map(|key| self.owners(&key)).unwrap_or_default();
            self.ask_owner(&ranking, request).await
        };
        self.flights.get(request, ask).await
    }

    /// `None` if this agent can answer without the API server.
    fn key_of(&self, request: &Request) -> Option<String> {
        let cluster = self.sources.node.cluster.as_ref()?;
        match request {
            Request::ListPods(ask) => Some(format!("pods/{}", ask.namespace)),
            Request::ListWorkloads(ask) => Some(format!("workloads/{}", ask.namespace)),
            Request::GetPod(ask) => (!cluster.is_local(&ask.name)).then(|| format!("pod/{}", ask.name)),
            Request::LookupIp(ask) => {
                let cached = cluster.holder_cached(ask.address, ask.port).ok()?;
                (!cluster.is_settled(ask.address, &cached)).then(|| format!("address/{}", ask.address))
            }
            _ => None,
        }
    }

    /// Asks the first agent in the ranking that answers, which may be this one.
    async fn ask_owner(&self, ranking: &[String], request: &Request) -> Response {
        let ahead = ranking.split(|node| *node == self.sources.node.name).next().unwrap_or_default();
        match self.ask_first(ahead, &PeerCall::Gather(vec![request.clone()])).await {
            Some(response @ Ok(_)) => response,
            // The owner's own way to the API server may be what is broken.
            _ => Session::new(&self.sources, None).answer(request.clone()).await,
        }
    }

    async fn ask_proxy(&self, mut ranking: Vec<String>, request: &Request) -> Response {
        let own = BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.sources.node.name) as usize;
        let start = own % ranking.len();
        ranking.rotate_left(start);
        match self.ask_first(&ranking, &PeerCall::Proxy(Box::new(request.clone()))).await {
            Some(response) => response,
            // Proxies that are only slow never get here, so their overload cannot turn every node on the server.
            None if ranking.iter().all(|node| self.is_ejected(node)) => {
                Session::new(&self.sources, None).answer(request.clone()).await
            }
            None => Err(Unavailable::SourceDown(
                "the agents that ask the API server about these pods do not answer".to_owned(),
            )),
        }
    }

    async fn ask_first(&self, ranking: &[String], call: &PeerCall) -> Option<Response> {
        let began = Instant::now();
        for node in ranking {
            if began.elapsed() > SEARCH {
                break;
            }
            if !self.is_ejected(node) {
                let ask = async { self.sources.peers.visit(node, None).await?.call_one(call).await };
                match ask.await {
                    Ok(response) => return Some(response),
                    Err(_) => self.eject(node),
                }
            }
        }
        None
    }
}
