//! The benchmarks. Scenarios borrow their loads, and their view of a process.

mod agents;
pub mod bpf;
mod churn;
mod fast_path;
pub mod flood;
mod idle;
mod latency;
pub mod loads;
mod objects;
pub mod outage;
mod pace;
pub mod rig;
mod rivals;
mod storm;
mod table;
mod throughput;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;

use self::loads::Load;
pub use self::table::{Line, Table};
use crate::settings::spelling;

pub struct Plan {
    pub tracer: PathBuf,
    pub pairs: u8,
    pub rival_pairs: u8,
    pub agents: u8,
}

/// Those that need the scenarios' cluster come last, since its agents stay, and their tracepoints fire for the whole kernel.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Row {
    /// A bulk transfer between pods
    Bulk,
    /// Small requests on an open connection
    Requests,
    /// Small UDP packets
    Udp,
    /// A new connection for each request
    Connections,
    /// Queries to CoreDNS
    Dns,
    /// nginx under wrk
    Http,
    /// The sender's rate in drop storms
    StormRate,
    /// The tc programs, run on one packet
    FastPath,
    /// The agent's CPU in drop storms, and what it makes of them
    StormAgent,
    /// One agent beside kube-proxy, with 5,000 Services and nodes
    Objects,
    /// One agent under the rules of 2,000 Services, which keep changing
    Churn,
    /// One `tail` of many agents, with a Service that is broken for them all
    Agents,
    /// How soon `explain` and `tail` answer
    Explain,
    /// A node with 110 pods and no traffic
    Idle,
    /// Failures of 100 pods: a few, and then 1,000 a second
    Outage,
}

type Measurement = fn(&Plan) -> Result<Vec<Line>>;

impl Row {
    /// The loads of all rows share their turns with and without an agent.
    fn loads(self) -> &'static [Load] {
        match self {
            Self::Bulk => &[Load::Bulk],
            Self::Requests => &[Load::Requests],
            Self::Udp => &[Load::Datagrams],
            Self::Connections => &[Load::Connections],
            Self::Dns => &[Load::Dns],
            Self::Http => &[Load::Http],
            Self::StormRate => &[Load::OneFlowStorm, Load::ManyFlowStorm, Load::SynStorm],
            _ => &[],
        }
    }

    fn own_measurement(self) -> Option<Measurement> {
        match self {
            Self::FastPath => Some(fast_path::measure),
            Self::StormAgent => Some(storm::measure),
            Self::Objects => Some(objects::measure),
            Self::Churn => Some(churn::measure),
            Self::Agents => Some(agents::measure),
            Self::Explain => Some(|_| latency::measure()),
            Self::Idle => Some(|_| idle::measure()),
            Self::Outage => Some(|_| outage::measure()),
            _ => None,
        }
    }
}

/// Measures these rows, or all if none is named. One that fails does not stop the others.
pub fn run(plan: &Plan, named: &[Row]) -> Table {
    let rows = || Row::value_variants().iter().filter(|row| named.is_empty() || named.contains(row));
    let mut table = Table::default();
    let mut step = |name: &str, measure: &dyn Fn() -> Result<Vec<Line>>| {
        eprintln!("==> {name}");
        let start = Instant::now();
        table.add(name, measure());
        eprintln!("==> {name}: {} s", start.elapsed().as_secs());
    };
    let loads: Vec<_> = rows().flat_map(|row| row.loads()).copied().collect();
    if !loads.is_empty() {
        step("throughput", &|| throughput::measure(plan, &loads));
    }
    for (row, measure) in rows().filter_map(|row| Some((row, row.own_measurement()?))) {
        step(&spelling(row), &|| measure(plan));
    }
    table
}
