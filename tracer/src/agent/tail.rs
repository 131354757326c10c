//! Streams failures: this node's to another agent, and all nodes' to a command.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::OptionFuture;
use serde::de::IgnoredAny;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{interval, sleep, timeout};
use tracer_diagnose::words;
use tracer_evidence::Timestamp;
use tracer_peer::Channel;

use super::Agent;
use super::lookups::TURNED_OFF;
use crate::event::Event;
use crate::protocol::{Call, Feed, Subscription};

/// One `tail` holds a connection to each node, up to this many.
const MAX_NODES: usize = 500;
const QUEUE: usize = 256;
/// How often new nodes are looked for, and silent ones tried again.
const RECHECK: Duration = Duration::from_secs(5);
/// How long a node may take over the failures on its record.
const CATCH_UP: Duration = Duration::from_secs(10);
/// The most past events that are held back to be sorted by time.
const MAX_BACKLOG: usize = 20_000;

/// What comes from one node: part of its feed, or why that broke off.
type News = (String, Result<Feed, String>);

async fn own_feed(agent: Arc<Agent>, subscription: Subscription, out: mpsc::Sender<News>) -> Result<()> {
    let send = async |feed| out.send((agent.node.clone(), Ok(subscription.for_reader(feed)))).await;
    let (past, mut live) = agent.subscribe(&subscription).await?;
    let mut lookups = subscription.filter.dns.then(|| agent.lookups.live.subscribe());
    if subscription.filter.dns && !agent.lookups.is_on {
        send(Feed::Remark(format!("{}: {TURNED_OFF}", agent.node))).await?;
    }
    for feed in past {
        send(feed).await?;
    }
    if let Err(problem) = &agent.observer {
        send(Feed::Blind(problem.clone())).await?;
        return std::future::pending().await;
    }
    let (mut recheck, mut told) = (interval(RECHECK), None::<Vec<String>>);
    loop {
        let received = tokio::select! {
            biased;
            _ = recheck.tick() => {
                let problems: Vec<_> = agent.sources().into_iter().filter_map(|source| source.problem).collect();
                for problem in problems.iter().filter(|problem| !told.iter().flatten().any(|old| old == *problem)) {
                    send(Feed::Remark(format!("{}: {problem}", agent.node))).await?;
                }
                if told.replace(problems).is_none() {
                    send(Feed::CaughtUp).await?;
                }
                continue;
            }
            received = live.recv() => received,
            Some(received) = OptionFuture::from(lookups.as_mut().map(Receiver::recv)) => received,
        };
        match received {
            Ok(Feed::Event(event)) if !subscription.filter.admits(&event) => {}
            Ok(feed) => send(feed).await?,
            Err(RecvError::Lagged(missed)) => {
                send(Feed::Remark(format!(
                    "{}: {missed} lines were skipped because the reader is slow",
                    agent.node
                )))
                .await?;
            }
            Err(RecvError::Closed) => return Ok(()),
        }
    }
}

/// Connects again and again, each time from where the last connection ended.
async fn peer_feed(
    agent: Arc<Agent>,
    node: String,
    mut subscription: Subscription,
    out: mpsc::Sender<News>,
) -> Result<()> {
    loop {
        let mut was_live = false;
        let relay = async {
            let mut channel = agent.connect(&node).await?;
            let theirs = timeout(CATCH_UP, subscription.clone().across(&mut channel)).await;
            channel.send(&Call::Tail(theirs.ok().context("it took too long")??)).await?;
            loop {
                let patience = if was_live { Duration::MAX } else { CATCH_UP };
                let feed = timeout(patience, channel.recv())
                    .await
                    .ok()
                    .context("it took too long")??
                    .context("it hung up")?;
                was_live |= matches!(feed, Feed::CaughtUp | Feed::Blind(_));
                out.send((node.clone(), Ok(feed))).await?;
            }
        };
        let ended: Result<()> = relay.await;
        if was_live {
            subscription.since = Some(Timestamp::now());
        }
        out.send((node.clone(), Err(ended.err().map(|error| format!("{error:#}")).unwrap_or_default())))
            .await?;
        sleep(RECHECK).await;
    }
}

pub async fn this_node(agent: &Arc<Agent>, subscription: Subscription, channel: &mut Channel) -> Result<()> {
    let (out, mut news) = mpsc::channel(QUEUE);
    let mut feeds = JoinSet::new();
    feeds.spawn(own_feed(Arc::clone(agent), subscription, out));
    loop {
        tokio::select! {
            Some((_, Ok(feed))) = news.recv() => channel.send(&feed).await?,
            _ = channel.recv::<IgnoredAny>() => return Ok(()),
        }
    }
}

pub async fn whole_cluster(
    agent: &Arc<Agent>,
    subscription: Subscription,
    channel: &mut Channel,
) -> Result<()> {
    let (out, mut news) = mpsc::channel(QUEUE);
    let mut feeds = JoinSet::new();
    let mut running: HashMap<String, AbortHandle> = HashMap::new();
    let mut merger = Merger { backlog: Some(Vec::new()), ..Merger::default() };
    let mut recheck = interval(RECHECK);
    loop {
        tokio::select! {
            _ = recheck.tick() => {
                let nodes = merger.set_nodes(agent);
                running.extract_if(|node, _| !nodes.contains(node)).for_each(|(_, feed)| feed.abort());
                while feeds.try_join_next().is_some() {}
                for node in nodes {
                    let (agent, subscription, out) = (Arc::clone(agent), subscription.clone(), out.clone());
                    running.entry(node.clone()).or_insert_with(|| match node == agent.node {
                        true => feeds.spawn(own_feed(agent, subscription, out)),
                        false => feeds.spawn(peer_feed(agent, node, subscription, out)),
                    });
                }
            }
            Some(news) = news.recv() => merger.take(news),
            _ = channel.recv::<IgnoredAny>() => return Ok(()),
        }
        for feed in merger.ready() {
            channel.send(&feed).await?;
        }
    }
}

/// Puts the nodes' past failures in order of time, and tracks which nodes are heard.
#[derive(Default)]
struct Merger {
    /// `None` until a node has caught up or failed.
    nodes: BTreeMap<String, Option<Result<(), String>>>,
    /// Or why the cluster's nodes are not known.
    total: Option<Result<usize, String>>,
    /// `None` once every node has had its first say.
    backlog: Option<Vec<Event>>,
    coverage: String,
    outbox: Vec<Feed>,
}

impl Merger {
    fn set_nodes(&mut self, agent: &Agent) -> Vec<String> {
        let known = agent.cluster.as_ref().map_or(Ok(Vec::new()), |cluster| cluster.nodes());
        let others = known.iter().flatten().map(|node| node.name.clone()).filter(|name| *name != agent.node);
        let mut names: Vec<_> = [agent.node.clone()].into_iter().chain(others).collect();
        self.total = Some(known.map(|_| names.len()).map_err(|error| error.to_string()));
        names.truncate(MAX_NODES);
        self.nodes = names.iter().map(|name| (name.clone(), self.nodes.remove(name).flatten())).collect();
        names
    }

    fn take(&mut self, (node, news): News) {
        match (news, &mut self.backlog, self.nodes.get_mut(&node)) {
            (_, _, None) => {}
            (Err(reason) | Ok(Feed::Blind(reason)), _, Some(state)) => *state = Some(Err(reason)),
            (Ok(Feed::CaughtUp), _, Some(state)) => *state = Some(Ok(())),
            (Ok(Feed::Event(event)), Some(backlog), _) if backlog.len() < MAX_BACKLOG => backlog.push(*event),
            (Ok(feed), ..) => self.outbox.push(feed),
        }
    }

    fn ready(&mut self) -> Vec<Feed> {
        if self.nodes.values().all(Option::is_some) {
            let coverage = self.coverage();
            if coverage != self.coverage {
                self.outbox.push(Feed::Remark(coverage.clone()));
                self.coverage = coverage;
            }
            if let Some(mut backlog) = self.backlog.take() {
                backlog.sort_by_key(|event| event.time);
                self.outbox.extend(
                    backlog.into_iter().map(|event| Feed::Event(Box::new(event))).chain([Feed::CaughtUp]),
                );
            }
        }
        std::mem::take(&mut self.outbox)
    }

    fn coverage(&self) -> String {
        let silent: Vec<_> = self
            .nodes
            .iter()
            .filter_map(|(node, state)| Some((node, state.as_ref()?.as_ref().err()?)))
            .collect();
        let mut text = match &self.total {
            Some(Ok(total)) => {
                format!("watching {} of {}", self.nodes.len() - silent.len(), words::count(*total, "node"))
            }
            Some(Err(why)) => format!("watching this node only: {why}"),
            None => String::new(),
        };
        if let Some((_, reason)) = silent.first() {
            text += &format!("; not {} ({reason})", words::list(silent.iter().map(|(node, _)| node)));
        }
        text
    }
}
