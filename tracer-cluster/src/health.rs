//! Which parts of the index can be trusted, and what ails the others.

use std::collections::{BTreeMap, BTreeSet};

use tracer_evidence::Timestamp;
use tracer_evidence::packet::Source;

use crate::error::{Error, Result};

const SOURCE: &str = "kubernetes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feed {
    Pods,
    Services,
    Slices,
    Nodes,
    Policies,
    Namespaces,
    Discovery,
}

impl Feed {
    pub const ALL: [Self; 7] = [
        Self::Pods,
        Self::Services,
        Self::Slices,
        Self::Nodes,
        Self::Policies,
        Self::Namespaces,
        Self::Discovery,
    ];

    /// As RBAC names it.
    pub fn resource(self) -> &'static str {
        match self {
            Self::Pods => "pods",
            Self::Services => "services",
            Self::Slices => "endpointslices",
            Self::Nodes => "nodes",
            Self::Policies => "networkpolicies",
            Self::Namespaces => "namespaces",
            Self::Discovery => "/apis",
        }
    }
}

/// A time for which a watch could not be resumed. A new list has made up for it, but not change by change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lapse {
    pub resource: &'static str,
    pub from: Timestamp,
    pub to: Timestamp,
}

#[derive(Default)]
pub struct Health {
    listed: BTreeSet<Feed>,
    problems: BTreeMap<Feed, Error>,
    lapses: BTreeMap<Feed, Lapse>,
}

impl Health {
    pub fn set_listed(&mut self, feed: Feed) {
        self.listed.insert(feed);
    }

    pub fn set_problem(&mut self, feed: Feed, problem: Option<Error>) {
        let Some(problem) = problem else {
            if self.problems.remove(&feed).is_some() && self.problems.is_empty() {
                tracing::info!("the cluster can be read again");
            }
            return;
        };
        if !self.problems.values().any(|known| *known == problem) {
            tracing::warn!("{problem}");
        }
        self.problems.insert(feed, problem);
    }

    pub fn note_lapse(&mut self, feed: Feed, from: Timestamp, to: Timestamp) {
        let resource = feed.resource();
        tracing::info!("listed {resource} again, as their watch could not be resumed from {from:.0}");
        self.lapses.insert(feed, Lapse { resource, from, to });
    }

    pub fn lapses(&self) -> Vec<Lapse> {
        self.lapses.values().copied().collect()
    }

    pub fn is_synced(&self) -> bool {
        Feed::ALL.iter().all(|feed| self.listed.contains(feed))
    }

    /// Fails if one of the feeds was never read whole, since then nothing can be called missing.
    pub fn require(&self, feeds: &[Feed]) -> Result<()> {
        match feeds.iter().find(|feed| !self.listed.contains(feed)) {
            Some(feed) => Err(self.problems.get(feed).cloned().unwrap_or(Error::NotSynced(feed.resource()))),
            None => Ok(()),
        }
    }

    /// One source for the API server as a whole, and one more for each resource with a trouble of its own.
    pub fn sources(&self) -> Vec<Source> {
        let mut whole = Source { name: SOURCE.to_owned(), problem: None };
        let mut parts = Vec::new();
        for (feed, problem) in &self.problems {
            if matches!(problem, Error::Unreachable { .. } | Error::Unauthorized) {
                whole.problem.get_or_insert_with(|| problem.to_string());
            } else {
                let name = format!("{SOURCE} {}", feed.resource());
                parts.push(Source { name, problem: Some(problem.to_string()) });
            }
        }
        let is_starting = |feed: &&Feed| !self.listed.contains(feed) && !self.problems.contains_key(feed);
        if let Some(feed) = Feed::ALL.iter().find(is_starting) {
            whole.problem.get_or_insert_with(|| Error::NotSynced(feed.resource()).to_string());
        }
        parts.insert(0, whole);
        parts
    }
}
