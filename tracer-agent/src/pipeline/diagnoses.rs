//! The diagnoses of the last moments, which like failures share.

use tokio::sync::OnceCell;
use tracer_model::kernel;

use super::observation::{CallPath, EndingKind};
use super::sites::NodeSite;
use crate::node::drops::drop_site;
use crate::prelude::*;

/// A diagnosis stands for failures this close to its own.
const REACH: SignedDuration = SignedDuration::from_secs(2);
/// Those have all come by then.
const KEPT_FOR: Duration = Duration::from_secs(6);

pub struct Diagnosis {
    pub event: Event,
    /// Until its first line, which hands it to the history.
    pub snapshot: Mutex<Option<Snapshot>>,
}

impl Diagnosis {
    /// Whether the node that made it dropped a SYN in another place than `site`. One SYN is dropped once, so that was
    /// another try, which the other failures of that site need not have made.
    pub fn strays_from(&self, site: &NodeSite) -> bool {
        let Some(snapshot) = &*self.snapshot.lock() else { return false };
        let own = snapshot.evidence.iter().filter(|entry| entry.node == snapshot.question.node);
        let traces = own.filter_map(|entry| GetTrace::unwrap(entry.answer.as_ref().ok()?));
        let syns = traces.flat_map(|trace| &trace.sightings).filter(|it| it.segment == Segment::Syn);
        syns.filter(|it| !kernel::is_routine(it)).filter_map(drop_site).any(|own| is_another_try(own, site))
    }
}

/// `own` is where this node dropped a SYN, under whichever rules.
fn is_another_try(own: DropSite, NodeSite { site, is_here }: &NodeSite) -> bool {
    let Site::Dropped(site @ DropSite { direction: Direction::Request, .. }) = site else { return false };
    !is_here || *site != DropSite { generation: site.generation, ..own }
}

/// Filled in by whoever needs it first; with `None` if the attempt worked after all.
pub type DiagnosisCell = Arc<OnceCell<Option<Arc<Diagnosis>>>>;

/// What two failures on one path must have in common to have the same cause.
#[derive(Clone, PartialEq)]
pub struct Conditions {
    pub site: NodeSite,
    pub ending_kind: EndingKind,
    /// When the Service had last changed.
    pub service: Option<Timestamp>,
}

impl Conditions {
    /// What a client sees of a drop depends on when it looks.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.site, self.service) == (&other.site, other.service)
            && (self.ending_kind == other.ending_kind || matches!(self.site.site, Site::Dropped(_)))
    }
}

struct CachedDiagnosis {
    conditions: Conditions,
    at: Timestamp,
    made: Instant,
    cell: DiagnosisCell,
}

#[derive(Default)]
pub struct DiagnosisCache(HashMap<CallPath, Vec<CachedDiagnosis>>);

impl DiagnosisCache {
    /// The cell for a failure at that time. It is a new one if no like failure has one.
    pub fn cell(
        &mut self,
        now: Instant,
        path: CallPath,
        conditions: Conditions,
        at: Timestamp,
    ) -> DiagnosisCell {
        let entries = self.0.entry(path).or_default();
        let is_void = |entry: &CachedDiagnosis| matches!(entry.cell.get(), Some(None));
        let near = || entries.iter().filter(|it| at.duration_since(it.at).abs() < REACH && !is_void(it));
        if let Some(like) = near().rfind(|it| it.conditions.is_like(&conditions)) {
            return Arc::clone(&like.cell);
        }
        let cell = DiagnosisCell::default();
        entries.push(CachedDiagnosis { conditions, at, made: now, cell: Arc::clone(&cell) });
        cell
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, entries| {
            entries.retain(|entry| now - entry.made < KEPT_FOR);
            !entries.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use tracer_evidence::moment::DropSite;
    use tracer_evidence::net::{Direction, NetnsId};

    use super::super::queue::tests::refusal;
    use super::*;

    #[test]
    fn a_drop_here_is_another_try_than_a_like_drop_on_another_node() {
        let at = |netns, generation| DropSite {
            netns: NetnsId(netns),
            direction: Direction::Request,
            reason: None,
            function: None,
            generation,
        };
        let strays = |site| is_another_try(at(1, 0), &site);
        assert!(strays(NodeSite::elsewhere(Site::Dropped(at(1, 0)))));
        assert!(strays(NodeSite::here(Site::Dropped(at(2, 0)))));
        assert!(!strays(NodeSite::here(Site::Dropped(at(1, 7)))));
        assert!(!strays(NodeSite::elsewhere(Site::NoDrop)));
    }

    #[test]
    fn only_failures_of_one_origin_backend_place_and_generation_share_a_diagnosis() {
        let mut diagnoses = DiagnosisCache::default();
        let mut cell = |pod, port, generation, service: i64, millis| {
            let (seen, direction) = (refusal(pod, 40000, port), Direction::Request);
            let site = DropSite { netns: NetnsId(1), direction, reason: None, function: None, generation };
            let service = Timestamp::from_second(service).ok();
            let conditions = Conditions {
                site: NodeSite::here(Site::Dropped(site)),
                ending_kind: seen.ending_kind(),
                service,
            };
            diagnoses.cell(
                Instant::now(),
                seen.path(),
                conditions,
                Timestamp::from_millisecond(millis).unwrap(),
            )
        };
        let first = cell(1, 80, 1, 0, 0);
        assert!(Arc::ptr_eq(&first, &cell(1, 80, 1, 0, 1999)));
        for other in [
            cell(2, 80, 1, 0, 0),
            cell(1, 81, 1, 0, 0),
            cell(1, 80, 2, 0, 0),
            cell(1, 80, 1, 1, 0),
            cell(1, 80, 1, 0, 2000),
        ] {
            assert!(!Arc::ptr_eq(&first, &other));
        }
    }
}
