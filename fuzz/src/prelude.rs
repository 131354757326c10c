//! What the borrowed files take from their own crates' preludes.

pub use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
pub use std::fs::{self, File};
pub use std::io::{self, Read};
pub use std::net::{IpAddr, Ipv4Addr, SocketAddr};
pub use std::ops::RangeInclusive;
pub use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
pub use std::os::unix::fs::MetadataExt;
pub use std::path::Path;
pub use std::sync::Arc;
pub use std::time::Duration;

pub use hickory_proto::rr::RecordType;
pub use jiff::{SignedDuration, Timestamp};
pub use rustix::io::Errno;
pub use serde::{Deserialize, Serialize};
pub use tracer_evidence::host::{Link, Listener, Route, RouteQuery};
pub use tracer_evidence::net::{Direction, Flow, NetnsId, Protocol};
pub use tracer_evidence::packet::Segment;
pub use tracer_evidence::probe::ProbeIdentity;
pub use tracer_evidence::rules::{Action, Backend, Evaluation, Owner, Packet};
pub use tracer_evidence::signature::Signature;

pub use crate::netlink::{Attr, Attrs, field};
