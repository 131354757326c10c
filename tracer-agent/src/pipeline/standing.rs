//! The last diagnosis of each call, which stands for its failures while the agent has no time for new ones.
//!
//! It stands only while this node sees those fail in the same way, under the same rules and Service, and while new
//! diagnoses keep finding the same cause at that backend.

use tracer_findings::general::cause_unknown;

use super::diagnoses::{Conditions, Diagnosis};
use super::observation::{CallPath, Observation};
use crate::prelude::*;

pub const STANDS_FOR: Duration = Duration::from_mins(5);
/// Its cause must have been found this lately, for any client.
const FOUND_WITHIN: Duration = Duration::from_secs(4);
const MAX_STANDING: usize = 4096;

/// A server, its backend, and a fault with no word of its client.
type Cause = ([SocketAddr; 2], Vec<String>);

struct Standing {
    conditions: Conditions,
    cause: Cause,
    made: Instant,
    diagnosis: Arc<Diagnosis>,
}

#[derive(Default)]
pub struct StandingDiagnoses {
    /// One call may fail in several ways at once.
    by_path: HashMap<CallPath, Vec<Standing>>,
    found: HashMap<Cause, Instant>,
}

impl StandingDiagnoses {
    pub fn add(&mut self, now: Instant, seen: &Observation, conditions: Conditions, event: &Event) {
        // That is no answer, and the last one may hold still.
        if event.is(cause_unknown::CODE) {
            return;
        }
        let (path, (code, key, quote)) = (seen.path(), event.fault());
        if self.by_path.len() >= MAX_STANDING && !self.by_path.contains_key(&path) {
            return;
        }
        let words =
            key.iter().map(String::as_str).filter(|part| *part != event.src).chain([code]).chain(quote);
        let backend = event.parties.backend_pod.as_ref().map(ToString::to_string);
        let cause = (path.destination(), words.map(str::to_owned).chain(backend).collect());
        self.found.insert(Cause::clone(&cause), now);
        let all = self.by_path.entry(path).or_default();
        // Any that could stand for the same failures is outdated.
        all.retain(|old| old.cause == cause && old.conditions.ending_kind != conditions.ending_kind);
        let diagnosis = Arc::new(Diagnosis { event: event.clone(), snapshot: Mutex::default() });
        all.push(Standing { conditions, cause, made: now, diagnosis });
    }

    pub fn has_call_of(&self, seen: &Observation) -> bool {
        self.by_path.contains_key(&seen.path())
    }

    /// `conditions` are as this node sees them, without asking another.
    pub fn get(&self, now: Instant, seen: &Observation, conditions: &Conditions) -> Option<Arc<Diagnosis>> {
        let fits = |it: &&Standing| match (&conditions.site.site, &it.conditions.site) {
            // Another node's drop shows here only by its ending.
            (Site::NoDrop, then) if !then.is_here => {
                let is_timeout = it.diagnosis.event.verdict == Verdict::Timeout;
                it.conditions.service == conditions.service
                    && (it.conditions.ending_kind == conditions.ending_kind
                        || (is_timeout && seen.failure.attempt.ending == Ending::Unanswered))
            }
            _ => it.conditions.is_like(conditions),
        };
        let standing = self.by_path.get(&seen.path())?.iter().rfind(fits)?;
        let is_found = self.found.get(&standing.cause).is_some_and(|at| now - *at < FOUND_WITHIN);
        (is_found && now - standing.made < STANDS_FOR).then(|| Arc::clone(&standing.diagnosis))
    }

    pub fn expire(&mut self, now: Instant) {
        self.found.retain(|_, at| now - *at < FOUND_WITHIN);
        self.by_path.retain(|_, all| {
            all.retain(|it| now - it.made < STANDS_FOR);
            !all.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use tracer_findings::general::{failure_storm, packet_dropped};

    use super::super::queue::tests::refusal;
    use super::super::sites::NodeSite;
    use super::*;

    fn conditions(seen: &Observation, generation: u64) -> Conditions {
        let (netns, direction) = (NetnsId(1), Direction::Request);
        let site = DropSite { netns, direction, reason: None, function: None, generation };
        Conditions {
            site: NodeSite::here(Site::Dropped(site)),
            ending_kind: seen.ending_kind(),
            service: None,
        }
    }

    #[test]
    fn a_diagnosis_stands_for_its_own_call_and_rules_while_its_cause_keeps_being_found() {
        let (mut all, start) = (StandingDiagnoses::default(), Instant::now());
        let [first, second, third] = [1, 2, 3].map(|pod| refusal(pod, 40000, 80));
        let [one, other] = [packet_dropped::routine(None), failure_storm::of(None)]
            .map(|finding| Event::new(finding, Timestamp::UNIX_EPOCH, "node", first.failure.attempt.flow));
        let stands = |all: &StandingDiagnoses, seconds, seen: &Observation, generation| {
            all.get(start + Duration::from_secs(seconds), seen, &conditions(seen, generation)).is_some()
        };
        let add = |all: &mut StandingDiagnoses, seconds, seen: &Observation, event| {
            all.add(start + Duration::from_secs(seconds), seen, conditions(seen, 1), event);
        };
        add(&mut all, 0, &first, &one);
        assert!(stands(&all, 3, &first, 1));
        assert!(!stands(&all, 3, &first, 2) && !stands(&all, 3, &third, 1) && !stands(&all, 4, &first, 1));
        add(&mut all, 30, &second, &other);
        assert!(!stands(&all, 31, &first, 1));
        add(&mut all, 60, &second, &one);
        assert!(stands(&all, 61, &first, 1));
        add(&mut all, 299, &second, &one);
        assert!(!stands(&all, 300, &first, 1));
    }
}
