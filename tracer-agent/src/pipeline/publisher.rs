//! The end of the pipeline: the mute list, and then the exporters, the history and the subscribers.

use super::standing::STANDS_FOR;
use crate::exporters::Exporters;
use crate::mute::Mute;
use crate::prelude::*;
use crate::stream::NodeStream;

pub struct Publisher {
    pub mute: Arc<Mute>,
    pub exporters: Arc<Exporters>,
    pub history: Arc<History>,
    pub stream: Arc<NodeStream>,
}

impl Publisher {
    /// With no snapshot, it is a repeat of a failure that has been published.
    pub fn publish(&self, event: Event, attempt: Attempt, snapshot: Option<&Snapshot>) {
        if !self.mutes(&event, &attempt) {
            self.exporters.export(&event);
            match snapshot {
                Some(snapshot) => self.history.record(&event, attempt, snapshot),
                None => self.history.repeat(&event, attempt, STANDS_FOR),
            }
            self.stream.send(event);
        }
    }

    /// Whether the mute list silences the event, which is then only a note for `tail --all`.
    pub fn mutes(&self, event: &Event, attempt: &Attempt) -> bool {
        self.mute.silence(event, attempt).map(|note| self.stream.send(note)).is_some()
    }
}
