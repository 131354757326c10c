//! Connections to peers that wait for their next question, since a TLS handshake costs more than most questions do.

use tokio::sync::Notify;

use crate::prelude::*;

const KEPT_FOR: Duration = Duration::from_secs(5);
const MAX_IDLE: usize = 32;

#[derive(Default)]
pub struct IdleConnections {
    /// Oldest first.
    all: Mutex<VecDeque<(String, Channel, Instant)>>,
    kept: Notify,
}

impl IdleConnections {
    pub fn take(&self, node: &str) -> Option<Channel> {
        let mut idle = self.all.lock();
        let newest = idle.iter().rposition(|(its, ..)| its == node)?;
        idle.remove(newest).map(|(_, channel, _)| channel)
    }

    pub fn keep(&self, node: String, channel: Channel) {
        let mut idle = self.all.lock();
        if idle.len() >= MAX_IDLE {
            idle.pop_front();
        }
        idle.push_back((node, channel, Instant::now()));
        self.kept.notify_one();
    }

    pub async fn keep_closing(self: Arc<Self>) {
        loop {
            self.kept.notified().await;
            while !self.all.lock().is_empty() {
                sleep(KEPT_FOR / 5).await;
                self.all.lock().retain(|(.., since)| since.elapsed() < KEPT_FOR);
            }
        }
    }
}
