//! Keeps the tc programs on the interfaces of pods and on the uplinks.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::os::unix::fs::MetadataExt;

use aya::Ebpf;
use aya::programs::tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions, TcHandle};
use aya::programs::{LinkOrder, ProgramError, TcAttachType};
use aya::util::KernelVersion;
use tracer_evidence::host::Link;
use tracer_evidence::net::NetnsId;

use crate::Hooks;
use crate::clsact::{self, Qdisc};
use crate::error::root_cause;
use crate::programs::{self, EGRESS, INGRESS};

const SIDES: [(&str, TcAttachType); 2] = [(INGRESS, TcAttachType::Ingress), (EGRESS, TcAttachType::Egress)];
/// Far from the handles that other tools choose, so that they do not replace our filter.
const HANDLE: TcHandle = TcHandle::new(0, 0x7ace);
const FIRST_PRIORITY: u16 = 1;
const ANY_PRIORITY: u16 = 0;

pub struct Attachments {
    attached: HashMap<u32, Attachment>,
    hooks: Hooks,
    /// Whether an earlier agent's filters have been looked for.
    tidied: bool,
    has_tcx: bool,
    ebpf: Ebpf,
}

struct Attachment {
    ifindex: u32,
    /// Each detaches when it is dropped.
    links: Vec<SchedClassifierLink>,
    added_qdisc: bool,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.links.clear();
        if self.added_qdisc
            && let Err(error) = clsact::delete_if_unused(self.ifindex)
        {
            tracing::debug!("cannot remove the clsact qdisc of interface {}: {error}", self.ifindex);
        }
    }
}

impl Attachments {
    pub fn new(ebpf: Ebpf, hooks: Hooks) -> Self {
        let has_tcx = KernelVersion::current().is_ok_and(|version| version >= KernelVersion::new(6, 6, 0));
        Self { attached: HashMap::new(), hooks, tidied: false, has_tcx, ebpf }
    }

    /// Attaches to these links and to no others. Gives the names of those left alone, by the reason.
    pub fn update(&mut self, links: &[Link]) -> BTreeMap<String, Vec<String>> {
        if self.hooks == Hooks::Tracepoints {
            if !std::mem::replace(&mut self.tidied, true) && !self.has_tcx {
                let here = links.iter().filter(|link| own_netns() == Some(link.netns));
                here.for_each(|link| remove_stale_filters(&link.name));
            }
            return BTreeMap::new();
        }
        self.attached.retain(|&ifindex, _| links.iter().any(|link| link.index == ifindex));
        let mut left_alone = BTreeMap::<_, Vec<_>>::new();
        for link in links {
            if !self.attached.contains_key(&link.index)
                && let Err(reason) = self.attach(link)
            {
                left_alone.entry(reason).or_default().push(link.name.clone());
            }
        }
        left_alone
    }

    fn attach(&mut self, link: &Link) -> Result<(), String> {
        // aya finds an interface by its name, in the calling thread's namespace.
        if own_netns() != Some(link.netns) {
            return Err("the agent is not in the node's network namespace".into());
        }
        if index_of(&link.name) != Some(link.index) {
            // It has gone or been renamed, and the next topology will say so.
            return Ok(());
        }
        let mut attachment = Attachment { ifindex: link.index, links: Vec::new(), added_qdisc: false };
        if !self.has_tcx {
            attachment.added_qdisc = prepare_clsact(link)?;
        }
        for (program, side) in SIDES {
            attachment.links.push(self.attach_side(&link.name, program, side).map_err(|it| root_cause(&it))?);
        }
        self.attached.insert(link.index, attachment);
        Ok(())
    }

    fn attach_side(
        &mut self,
        interface: &str,
        program: &str,
        side: TcAttachType,
    ) -> Result<SchedClassifierLink, ProgramError> {
        let program = programs::classifier(&mut self.ebpf, program)?;
        let mut attach = |options| program.attach_with_options(interface, side, options);
        let filter =
            |priority| TcAttachOptions::Netlink(NlOptions { priority, handle: HANDLE, classid: None });
        let id = if self.has_tcx {
            attach(TcAttachOptions::TcxOrder(LinkOrder::first()))?
        } else {
            // A priority holds filters of one kind only.
            attach(filter(FIRST_PRIORITY)).or_else(|_| attach(filter(ANY_PRIORITY)))?
        };
        program.take_link(id)
    }
}

/// Makes room for our filters. Says whether it added the qdisc.
fn prepare_clsact(link: &Link) -> Result<bool, String> {
    match clsact::qdisc(link.index).map_err(|error| error.to_string())? {
        Qdisc::Ingress => {
            Err("another tool's ingress qdisc is in the way; --hooks tracepoints needs none".into())
        }
        Qdisc::Missing => tc::qdisc_add_clsact(&link.name).map(|()| true).map_err(|error| root_cause(&error)),
        Qdisc::Clsact => {
            remove_stale_filters(&link.name);
            Ok(false)
        }
    }
}

/// Removes the filters of an agent that was killed. Unlike tcx links, they outlive their process.
fn remove_stale_filters(interface: &str) {
    for (program, side) in SIDES {
        if tc::qdisc_detach_program(interface, side, program).is_ok() {
            tracing::info!("removed an earlier agent's {program} from {interface}");
        }
    }
}

fn own_netns() -> Option<NetnsId> {
    std::fs::metadata("/proc/thread-self/ns/net").ok().map(|metadata| NetnsId(metadata.ino()))
}

fn index_of(interface: &str) -> Option<u32> {
    let name = CString::new(interface).ok()?;
    // SAFETY: the name ends with a zero byte and outlives the call.
    Some(unsafe { libc::if_nametoindex(name.as_ptr()) })
}
