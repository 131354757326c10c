//! The questions with which an agent of the first release asks for past failures.

use tracer_diagnose::report::Verdict;
use tracer_evidence::Timestamp;
use tracer_evidence::history::Window;
use tracer_evidence::request::{ListFailedLookups, ListFailures};
use tracer_evidence::snapshot::{Entry, Snapshot};

use super::History;
use crate::event::Event;

const MAX_REPLAYED: usize = 32;
const MAX_REPLAYED_BYTES: usize = 4 << 20;
/// The requests that it knows. One entry with any other would make it drop the whole answer.
const KNOWN: &str = "\
    get-pod get-workload get-service get-node list-nodes list-pods get-policies who-holds describe \
    get-profile pick-pods locate list-listeners list-links get-route get-onward-route get-sysctl \
    get-conntrack get-virtual-server get-checksum-offload list-tc-programs evaluate get-pressure \
    count-conntrack count-neighbours count-ports list-udp-flows arm get-trace get-memory list-attempts \
    list-failures list-lookups list-failed-lookups get-resolver resolve ask-dns list-forwarders dial \
    test-size overhear get-overheard settle";

fn is_known(entry: &Entry) -> bool {
    let request = serde_json::to_value(&entry.request).unwrap_or_default();
    KNOWN.split(' ').any(|name| request.get(name).is_some())
}

impl History {
    pub fn snapshots(&self, ask: &ListFailures) -> Vec<Snapshot> {
        self.earliest(ask.since, |event| {
            (event.flow.protocol, event.flow.server) == (ask.protocol, ask.server)
                && ask.client.as_ref().is_none_or(|client| *client == event.src)
        })
    }

    pub fn lookups(&self, ask: &ListFailedLookups) -> Vec<Snapshot> {
        self.earliest(ask.since, |event| event.src == ask.client && event.dst == ask.name)
    }

    /// The earliest evidence of each distinct failure.
    fn earliest(&self, since: Timestamp, is_asked: impl Fn(&Event) -> bool) -> Vec<Snapshot> {
        let (mut events, mut snapshots, mut bytes) = (Vec::<Event>::new(), Vec::new(), 0);
        for (id, .., detail) in self.select(Window::since(since)).read() {
            let Some(event) = detail.map(|detail| detail.event) else { continue };
            if event.verdict == Verdict::Ok || !is_asked(&event) || events.iter().any(|it| it.repeats(&event))
            {
                continue;
            }
            let Ok(mut snapshot) = self.evidence(id) else { continue };
            snapshot.evidence.retain(is_known);
            bytes += serde_json::to_vec(&snapshot).map_or(0, |json| json.len());
            if bytes > MAX_REPLAYED_BYTES || snapshots.len() == MAX_REPLAYED {
                break;
            }
            events.push(event);
            snapshots.push(snapshot);
        }
        snapshots
    }
}
