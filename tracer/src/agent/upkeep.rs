//! Keeps up with the node's pods and rules, and keeps the heap small.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;
use tracer_host::Changes;
use tracing::{debug, warn};

use super::Agent;

/// How often the node's rules are checked for changes, which bounds the error of "it appeared … ago".
const RULES_INTERVAL: Duration = Duration::from_secs(5);
const TRIM_INTERVAL: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);

/// Held during a scan, so that an older one never replaces a newer.
static SCANNING: Mutex<()> = Mutex::const_new(());

impl Agent {
    pub(super) async fn rescan(self: &Arc<Self>) -> Result<()> {
        let _alone = SCANNING.lock().await;
        self.blocking(|agent| {
            let topology = agent.host.topology()?;
            if let Ok(observer) = &agent.observer {
                observer.set_topology(&topology);
            }
            agent.rules.retain(&Vec::from_iter(topology.sandboxes.iter().map(|sandbox| sandbox.netns)));
            *agent.topology.write().unwrap_or_else(|poisoned| poisoned.into_inner()) = Arc::new(topology);
            Ok(())
        })
        .await
    }
}

pub async fn follow_pods(agent: Arc<Agent>, mut changes: Changes) {
    loop {
        changes.next().await;
        while let Err(error) = agent.rescan().await {
            warn!("{error:#}");
            tokio::time::sleep(RETRY).await;
        }
    }
}

pub async fn follow_rules(agent: Arc<Agent>) {
    loop {
        // A failure here shows again, as a blind spot, in each report that needs the rules.
        let look = |agent: &Agent| {
            let refreshed = agent.rules.refresh(agent.host.node());
            agent.note_rule_edits();
            Ok(refreshed?)
        };
        if let Err(error) = agent.blocking(look).await {
            debug!("{error:#}");
        }
        tokio::time::sleep(RULES_INTERVAL).await;
    }
}

/// Reading BTF, or a large node's rules, takes tens of megabytes for a moment. glibc would keep them.
pub async fn return_memory() {
    loop {
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes no pointer, and gives back only what is free.
        tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) });
        tokio::time::sleep(TRIM_INTERVAL).await;
    }
}

/// By default glibc makes 8 heaps for each core, and trims the end of the first alone.
pub fn keep_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
