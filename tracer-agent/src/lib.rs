//! The agent, which watches one Linux node.
//!
//! It is made of parts, which `agent` wires together. Each imports only from the lines below its own:
//!
//! | Part | Job |
//! |---|---|
//! | `serve`, `tail` | Serve commands and other agents |
//! | `pipeline` | Takes the kernel's failures to diagnosed events, and publishes those |
//! | `gather`, `stream` | Ask any node for evidence; feed this node's events to subscribers |
//! | `sources` | Answers requests on this node |
//! | `exporters`, `mute`, `peers` | Metrics, log and Kubernetes Events; the mute list; connections to other agents |
//! | `node` | This node's namespaces, rules, kernel programs and view of the cluster |

mod agent;
mod blocking;
mod cleanup;
mod coalescing_queue;
mod exporters;
mod gather;
mod health;
mod losses;
mod memory;
mod mute;
mod node;
mod options;
mod peers;
mod pipe;
mod pipeline;
mod preflight;
mod prelude;
mod serve;
mod sources;
mod stream;
mod tail;

pub use self::agent::run;
pub use self::cleanup::cleanup;
pub use self::options::Options;
pub use self::preflight::preflight;
