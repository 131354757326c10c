//! What a replay knows, and the diagnosis at the first failure could not.

use jiff::SignedDuration;
use tracer_evidence::change::{Change, Object};
use tracer_evidence::history::shift;
use tracer_evidence::request::{Answer, ListChanges};
use tracer_evidence::snapshot::Snapshot;

use crate::inquiry::{Inquiry, Step};

/// A change may be noted this long after the time that it bears.
const NOTED_WITHIN: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default)]
pub struct Hindsight {
    /// From the first failure of the record to its last.
    pub lasted: SignedDuration,
    /// What has become of the backend since, by its node's clock. Oldest first.
    pub changes: Vec<Change>,
}

impl Hindsight {
    /// Asks the node of the backend in `recorded`, if that holds one.
    pub fn of(inquiry: &Inquiry, recorded: &Snapshot, lasted: SignedDuration) -> Step<Self> {
        let life = recorded.evidence.iter().find_map(|entry| match &entry.answer {
            Ok(Answer::GetLife(life)) => Some((&entry.node, Option::as_ref(life)?)),
            _ => None,
        });
        let Some((node, life)) = life else { return Ok(Self { lasted, changes: Vec::new() }) };
        let since = shift(life.now, -NOTED_WITHIN);
        let changes = inquiry
            .ask_why(node, ListChanges { objects: vec![Object::Pod(life.pod.name.clone())], since })?;
        Ok(Self { lasted, changes: changes.cloned().unwrap_or_default() })
    }
}
