//! What a report on the past holds besides its findings. All times are by the clock of the node that was asked.

use serde::Serialize;
use tracer_evidence::Timestamp;
use tracer_evidence::change::{Change, EndpointState, Object, What};

use crate::words::{labels, printable};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Past {
    pub since: Timestamp,
    pub until: Timestamp,
    /// The one argument of `explain`, if it had only one.
    pub target: Option<String>,
    pub causes: Vec<Cause>,
    pub timeline: Vec<Moment>,
    /// The nodes whose clocks differ, and whose times were corrected.
    pub clocks: Vec<Clock>,
}

/// The failures that one finding explains.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cause {
    /// An index into `findings`.
    pub finding: usize,
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
    /// Most failures first.
    pub clients: Vec<Tally>,
    pub destinations: Vec<Tally>,
    /// The change that brought it about, if that is on record.
    pub change: Option<Moment>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Tally {
    pub name: String,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Moment {
    pub time: Timestamp,
    pub kind: Kind,
    /// The node that saw it. An Event has none.
    pub node: Option<String>,
    pub text: String,
    /// A failure's finding code.
    pub code: Option<String>,
    /// How often it came, and when it last did.
    pub count: u64,
    pub last: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Change,
    Event,
    Failure,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Clock {
    pub node: String,
    pub ahead_ms: i64,
}

impl Moment {
    pub(crate) fn new(time: Timestamp, kind: Kind, node: Option<&str>, text: &str) -> Self {
        Self {
            time,
            kind,
            node: node.map(printable),
            text: printable(text),
            code: None,
            count: 1,
            last: time,
        }
    }
}

/// Like `4.2 s`. Longer times lose their fractions.
pub fn seconds(from: Timestamp, to: Timestamp) -> String {
    let seconds = to.duration_since(from).as_secs_f64().abs();
    if seconds < 100.0 { format!("{seconds:.1} s") } else { format!("{seconds:.0} s") }
}

/// The time of day, after the date if that is not the day of `now`.
pub fn time_of_day(time: Timestamp, now: Timestamp) -> String {
    let date = |time: Timestamp| time.strftime("%Y-%m-%d").to_string();
    let date = if date(time) == date(now) { String::new() } else { date(time) + " " };
    format!("{date}{}Z", time.strftime("%H:%M:%S%.3f"))
}

pub(crate) fn name(object: &Object) -> String {
    match object {
        Object::Pod(name) => format!("pod {name}"),
        Object::Service(name) => format!("Service {name}"),
        Object::Policy(name) => format!("NetworkPolicy {name}"),
        Object::Ingress(name) => format!("Ingress {name}"),
        Object::HttpRoute(name) => format!("HTTPRoute {name}"),
        Object::Node(name) => format!("node {name}"),
    }
}

/// A clause, such as "pod shop/web-0 was told to stop".
pub(crate) fn describe(change: &Change) -> String {
    let object = name(&change.object);
    let selector = |terms| Some(labels(terms)).filter(|text| !text.is_empty()).unwrap_or("none".to_owned());
    match &change.what {
        What::Created => format!("{object} was created"),
        What::Deleted => format!("{object} was deleted"),
        What::Selector { from, to } => {
            format!("{object} changed its selector from {} to {}", selector(from), selector(to))
        }
        What::Edited(words) => format!("{object} {words}"),
        What::Endpoint { address, pod, node, state } => {
            let who = pod.as_ref().map_or(address.to_string(), |pod| format!("pod {pod}"));
            let place = node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
            match state {
                EndpointState::Ready => format!("{object} got {who}{place} as a ready endpoint"),
                EndpointState::NotReady => format!("{object} listed {who}{place} as not ready"),
                EndpointState::Terminating => format!("{object} listed {who}{place} as terminating"),
                EndpointState::Gone => format!("{object} lost its endpoint {who}{place}"),
            }
        }
        What::Routed { by, leads_here: true } => format!("{} began to send to {object}", name(by)),
        What::Routed { by, leads_here: false } => format!("{} stopped sending to {object}", name(by)),
        What::ServerEnded { code } => format!("the server in {object} ended with code {code}"),
        What::LastRefusal { port } => format!("{object} refused its last connection on port {port}"),
        What::Ready => format!("{object} became ready"),
        What::NotReady(None) => format!("{object} was not ready"),
        What::NotReady(Some(why)) => format!("{object} was not ready ({why})"),
        What::Started { container } => format!("{object} started its container {container}"),
        What::Terminating => format!("{object} was told to stop"),
        What::Exited { container, exit } => {
            let reason = exit.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            format!("container {container} of {object} exited with code {}{reason}", exit.code)
        }
        What::ListenerOpened(address) => format!("{object} began to listen on port {}", address.port()),
        What::ListenerClosed(address) => format!("{object} closed port {}", address.port()),
    }
}
