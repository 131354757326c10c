//! What this node remembers of the changes around it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tracer_evidence::change::Change;
use tracer_evidence::request::ListChanges;

use super::{Agent, lock};

const MAX_CHANGES: usize = 8192;

#[derive(Default)]
pub struct History {
    changes: Mutex<VecDeque<Change>>,
}

impl History {
    pub fn note(&self, change: Change) {
        let mut changes = lock(&self.changes);
        if changes.len() >= MAX_CHANGES {
            changes.pop_front();
        }
        changes.push_back(change);
    }

    /// Oldest first.
    pub fn changes(&self, ask: &ListChanges) -> Vec<Change> {
        let is_asked = |change: &&Change| change.at >= ask.since && ask.objects.contains(&change.object);
        let mut changes: Vec<_> = lock(&self.changes).iter().filter(is_asked).cloned().collect();
        changes.sort_by_key(|change| change.at);
        changes
    }
}

pub async fn follow_cluster(agent: Arc<Agent>, mut changes: Receiver<Change>) {
    loop {
        match changes.recv().await {
            Ok(change) => agent.history.note(change),
            Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => return,
        }
    }
}
