//! Keeps the tc programs on the interfaces of pods and on the uplinks.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;

use aya::Ebpf;
use aya::programs::tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions, TcHandle};
use aya::programs::{LinkOrder, ProgramError, TcAttachType};
use aya::util::KernelVersion;
use tracer_evidence::host::Link;
use tracer_evidence::net::NetnsId;

use crate::clsact::{HANDLE, HANDLE_ON_OWN_QDISC, Qdisc, Tc};
use crate::error::root_cause;
use crate::programs::{self, EGRESS, INGRESS};
use crate::{Hooks, Mask, leftovers};

const SIDES: [(&str, TcAttachType); 2] = [(INGRESS, TcAttachType::Ingress), (EGRESS, TcAttachType::Egress)];
const FIRST_PRIORITY: u16 = 1;
const ANY_PRIORITY: u16 = 0;

pub struct Attachments {
    attached: HashMap<u32, Attachment>,
    hooks: Hooks,
    /// The interfaces whose qdisc a killed agent added. It is taken over, since a change of qdisc can lose packets.
    inherited: Vec<u32>,
    /// The first update sweeps, so that a mere trial of the programs leaves a running agent's filters alone.
    has_swept: bool,
    has_tcx: bool,
    ebpf: Ebpf,
    _claim: Option<UnixDatagram>,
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
        if self.added_qdisc {
            release_qdisc(self.ifindex);
        }
    }
}

impl Attachments {
    pub fn new(ebpf: Ebpf, hooks: Hooks, mask: Mask) -> Self {
        let has_tcx =
            !mask.tcx && KernelVersion::current().is_ok_and(|version| version >= KernelVersion::new(6, 6, 0));
        let _claim = leftovers::claim().ok();
        Self {
            attached: HashMap::new(),
            hooks,
            inherited: Vec::new(),
            has_swept: false,
            has_tcx,
            ebpf,
            _claim,
        }
    }

    /// Attaches to these links and to no others. Gives the names of those left alone, by the reason.
    pub fn update(&mut self, links: &[Link]) -> BTreeMap<String, Vec<String>> {
        if !std::mem::replace(&mut self.has_swept, true) {
            self.inherited = inherit();
        }
        let links = if self.hooks == Hooks::Tracepoints { &[] } else { links };
        self.attached.retain(|&ifindex, _| links.iter().any(|link| link.index == ifindex));
        let mut left_alone = BTreeMap::<_, Vec<_>>::new();
        for link in links {
            if !self.attached.contains_key(&link.index)
                && let Err(reason) = self.attach(link)
            {
                left_alone.entry(reason).or_default().push(link.name.clone());
            }
        }
        self.inherited.drain(..).for_each(release_qdisc);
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
            let is_inherited = self.inherited.extract_if(.., |ifindex| *ifindex == link.index).count() > 0;
            attachment.added_qdisc = prepare_clsact(link)? || is_inherited;
        }
        let handle = TcHandle::new(0, if attachment.added_qdisc { HANDLE_ON_OWN_QDISC } else { HANDLE });
        for (program, side) in SIDES {
            let attached = self.attach_side(&link.name, program, side, handle);
            attachment.links.push(attached.map_err(|error| root_cause(&error))?);
        }
        self.attached.insert(link.index, attachment);
        Ok(())
    }

    fn attach_side(
        &mut self,
        interface: &str,
        program: &str,
        side: TcAttachType,
        handle: TcHandle,
    ) -> Result<SchedClassifierLink, ProgramError> {
        let program = programs::classifier(&mut self.ebpf, program)?;
        let mut attach = |options| program.attach_with_options(interface, side, options);
        let filter = |priority| TcAttachOptions::Netlink(NlOptions { priority, handle, classid: None });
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
    match Tc::open().and_then(|mut tc| tc.qdisc(link.index)).map_err(|error| error.to_string())? {
        Qdisc::Ingress => {
            Err("another tool's ingress qdisc is in the way; --hooks tracepoints needs none".into())
        }
        Qdisc::Missing => tc::qdisc_add_clsact(&link.name).map(|()| true).map_err(|error| root_cause(&error)),
        Qdisc::Clsact => Ok(false),
    }
}

/// Removes a killed agent's filters. Gives the interfaces whose qdisc that agent had added.
fn inherit() -> Vec<u32> {
    match Tc::open().and_then(|mut tc| leftovers::sweep(&mut tc)) {
        Ok((0, _)) => Vec::new(),
        Ok((filters, own_qdiscs)) => {
            tracing::info!("removed {filters} tc filters of an earlier agent");
            own_qdiscs
        }
        Err(error) => {
            tracing::warn!("cannot remove the tc filters of an earlier agent: {error}");
            Vec::new()
        }
    }
}

fn release_qdisc(ifindex: u32) {
    if let Err(error) = Tc::open().and_then(|mut tc| tc.delete_if_unused(ifindex)) {
        tracing::debug!("cannot remove the clsact qdisc of interface {ifindex}: {error}");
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
