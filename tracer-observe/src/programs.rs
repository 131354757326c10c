//! Loads the embedded programs, and attaches those that hang on tracepoints.

use aya::maps::{Map, MapError};
use aya::programs::{BtfTracePoint, ProgramError, SchedClassifier};
use aya::{Btf, Ebpf, EbpfLoader};
use tracer_common::layout::{CAST_PLACEHOLDER, Layout};
use tracer_evidence::packet::Source;

use crate::error::root_cause;
use crate::{Error, sizes};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/tracer-ebpf"));

pub const INGRESS: &str = "tracer_ingress";
pub const EGRESS: &str = "tracer_egress";

const ENTERING: &str = "packets that enter the node";
const LEAVING: &str = "packets that leave the node";

/// A program, its tracepoint if it is no classifier, and what only it can see.
type Hook = (&'static str, Option<&'static str>, &'static str);

const ALWAYS: [Hook; 4] = [
    ("tracer_drop", Some("kfree_skb"), "drops"),
    ("tracer_state", Some("inet_sock_set_state"), "clients that give up"),
    (
        "tracer_retry",
        Some("tcp_retransmit_skb"),
        "stalled connections, and retries of the node's own clients",
    ),
    ("tracer_reset", Some("tcp_receive_reset"), "resets of open connections"),
];
const ON_INTERFACES: [Hook; 2] = [(INGRESS, None, ENTERING), (EGRESS, None, LEAVING)];
const OFF_INTERFACES: [Hook; 2] = [
    ("tracer_receive", Some("netif_receive_skb"), ENTERING),
    ("tracer_transmit", Some("net_dev_queue"), LEAVING),
];

/// Where packets are seen as they enter and leave the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hooks {
    /// On each pod's interface and each uplink, by tcx. A kernel without tcx gets the tracepoints.
    Tc,
    /// On tracepoints, with nothing on any interface. Each packet costs more.
    Tracepoints,
}

/// Each program that may hang on a tracepoint, with its tracepoint.
pub fn on_tracepoints() -> impl Iterator<Item = (&'static str, &'static str)> {
    ALWAYS
        .into_iter()
        .chain(OFF_INTERFACES)
        .filter_map(|(program, tracepoint, _)| Some((program, tracepoint?)))
}

/// Makes the maps and loads the programs. Each program is one source, which fails by itself.
pub fn load(hooks: Hooks, layout: &Layout, pod_capacity: u32) -> Result<(Ebpf, Vec<Source>), Error> {
    let refused = |loaded: &Result<(Ebpf, Vec<Source>), Error>| {
        loaded.as_ref().map_or(usize::MAX, |(_, all)| all.iter().filter(|it| it.problem.is_some()).count())
    };
    let quick = load_once(hooks, layout, pod_capacity);
    if refused(&quick) == 0 {
        return quick;
    }
    // Without its JIT compiler, for one, a kernel has `bpf_rdonly_cast` and lets no program call it.
    let plain =
        load_once(hooks, &Layout { cast_function: 0, cast_type: 0, typed_reads: 0, ..*layout }, pod_capacity);
    if refused(&plain) >= refused(&quick) {
        return quick;
    }
    tracing::warn!("packets cost more here: the kernel refused the programs' shortcuts to its memory");
    plain
}

/// aya cannot link a call of a kernel function, so the programs hold a placeholder for each.
fn linked(cast_function: u32) -> Vec<u8> {
    const CALL: u64 = 0x85;
    const OF_KERNEL_FUNCTION: u64 = 2 << 12;
    let placeholder = (CALL | u64::from(CAST_PLACEHOLDER) << 32).to_le_bytes();
    let call = (CALL | OF_KERNEL_FUNCTION | u64::from(cast_function) << 32).to_le_bytes();
    let mut object = OBJECT.to_vec();
    if cast_function != 0 {
        object.as_chunks_mut().0.iter_mut().filter(|it| **it == placeholder).for_each(|it| *it = call);
    }
    object
}

fn load_once(hooks: Hooks, layout: &Layout, pod_capacity: u32) -> Result<(Ebpf, Vec<Source>), Error> {
    let cpus = aya::util::nr_cpus().map_err(|(_, error)| Error::kernel(error))?;
    let mut loader = EbpfLoader::new();
    for (map, entries) in sizes::of_maps(pod_capacity, cpus as u32) {
        loader.map_max_entries(map, entries);
    }
    let loaded = loader.btf(None).override_global("LAYOUT", layout, true).load(&linked(layout.cast_function));
    let mut ebpf = loaded.map_err(Error::kernel)?;
    let btf = Btf::from_sys_fs().map_err(Error::kernel)?;
    let passage = if hooks == Hooks::Tc { ON_INTERFACES } else { OFF_INTERFACES };
    let mut sources = Vec::new();
    let mut first_error = None;
    for (program, tracepoint, sees) in ALWAYS.into_iter().chain(passage) {
        let name = tracepoint.map_or_else(|| program.replace("tracer_", "tc "), str::to_owned);
        let problem = start(&mut ebpf, &btf, program, tracepoint).err().map(|error| {
            tracing::debug!("{program} was refused: {error}");
            let problem =
                format!("cannot see {sees}: the kernel refused the program ({})", root_cause(&error));
            first_error.get_or_insert(error);
            problem
        });
        sources.push(Source { name: name.into(), problem });
    }
    match first_error {
        Some(error) if sources.iter().all(|source| source.problem.is_some()) => Err(Error::kernel(error)),
        _ => Ok((ebpf, sources)),
    }
}

fn start(ebpf: &mut Ebpf, btf: &Btf, name: &str, tracepoint: Option<&str>) -> Result<(), ProgramError> {
    let Some(tracepoint) = tracepoint else { return classifier(ebpf, name)?.load() };
    let program: &mut BtfTracePoint = ebpf.program_mut(name).ok_or(ProgramError::NotLoaded)?.try_into()?;
    program.load(tracepoint, btf).and_then(|()| program.attach().map(drop))
}

pub fn classifier<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut SchedClassifier, ProgramError> {
    ebpf.program_mut(name).ok_or(ProgramError::NotLoaded)?.try_into()
}

pub fn take_map<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M, Error> {
    let map = ebpf.take_map(name).ok_or_else(|| Error::Kernel(format!("they have no map {name}")))?;
    M::try_from(map).map_err(Error::kernel)
}

/// Passes what the programs log to the `log` facade, until the runtime ends.
#[cfg(feature = "debug-log")]
pub fn forward_log(ebpf: &mut Ebpf) -> Result<(), Error> {
    use tokio::io::{Interest, unix::AsyncFd};

    let logger = aya_log::EbpfLogger::init(ebpf).map_err(Error::kernel)?;
    // SAFETY: the logger owns its descriptor, and never closes or replaces it.
    let logger = unsafe { AsyncFd::register_with_interest(logger, Interest::READABLE) };
    let mut logger = logger.map_err(|error| Error::Kernel(error.to_string()))?;
    tokio::spawn(async move {
        while let Ok(mut ready) = logger.readable_mut().await {
            ready.get_inner_mut().flush();
            ready.clear_ready();
        }
    });
    Ok(())
}
