//! From the kernel's failures to the lines of `tracer tail`.
//!
//! A failure shows on several nodes. The client's node reports it, and the others hand their drops over to it.
//! A failure passes `intake`, `queue` and `report`, which takes it through `abandoned`, `dialled`, `routine`, `handover`,
//! `sites`, `diagnoses` and `dedup`, and then `lines` and `publisher`. What finds no turn,
//! as when the `budget` is spent, takes a `standing` diagnosis or is counted in a `storm`.

mod abandoned;
mod budget;
mod dedup;
mod diagnoses;
mod dialled;
mod hairpin;
mod handover;
mod inbox;
mod intake;
mod lines;
mod lookups;
mod observation;
mod publisher;
mod queue;
mod report;
mod routine;
mod sites;
mod standing;
mod storm;
mod workloads;

use tokio::sync::mpsc::Receiver;
use tracer_observe::Reported;

use self::abandoned::Abandonments;
use self::handover::Handover;
pub use self::inbox::Inbox;
use self::intake::Intake;
pub use self::lines::Lines;
pub use self::lookups::LookupReporter;
pub use self::publisher::Publisher;
use self::report::Reporter;
use self::storm::Storms;
use crate::gather::Gatherer;
use crate::node::LocalNode;
use crate::peers::Peers;
use crate::prelude::*;
use crate::sources::{Meter, ProbeRegistry};

/// Gives its last stage, and the way in for other nodes' failures.
/// `failures` are the kernel's and the meter's; `None` if the kernel programs do not run.
pub fn start(
    node: &Arc<LocalNode>,
    gatherer: &Arc<Gatherer>,
    peers: &Arc<Peers>,
    publisher: &Arc<Publisher>,
    probes: Arc<ProbeRegistry>,
    meter: Arc<Meter>,
    failures: Option<(Receiver<Reported>, Receiver<Failure>)>,
) -> (Arc<Lines>, Arc<Inbox>) {
    let (inbox, handed_over) = Inbox::new(node.clone());
    let (lines, dedup) = (Lines::start(publisher.clone()), Arc::default());
    let handover = Arc::new(Handover {
        node: node.clone(),
        gatherer: gatherer.clone(),
        peers: peers.clone(),
        receipts: Mutex::default(),
        early_notices: Mutex::new(TokenBucket::new(handover::EARLY_NOTICES)),
    });
    let storms = Arc::new(Storms {
        node: node.clone(),
        gatherer: gatherer.clone(),
        handover: handover.clone(),
        dedup: Arc::clone(&dedup),
        publisher: publisher.clone(),
        waiting: Mutex::default(),
        turns: Semaphore::new(storm::MAX_DIAGNOSES),
        last: Mutex::default(),
        pace: Mutex::new(TokenBucket::new(storm::LINES)),
    });
    let reporter = Arc::new(Reporter {
        node: node.clone(),
        gatherer: gatherer.clone(),
        handover,
        abandonments: Arc::new(Abandonments::new(node.clone(), meter.clone())),
        diagnoses: Mutex::default(),
        standing: Mutex::default(),
        dedup,
        storms: storms.clone(),
        lines: lines.clone(),
        publisher: publisher.clone(),
    });
    if let Some((failures, alarms)) = failures {
        let intake =
            Intake { node: node.clone(), probes, meter, mute: publisher.mute.clone(), reporter, storms };
        tokio::spawn(intake.run(failures, alarms, handed_over));
    }
    (lines, Arc::new(inbox))
}
