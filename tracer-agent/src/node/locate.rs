//! Ties namespaces, processes and pods to each other.

use anyhow::Error;
use tracer_evidence::names;
use tracer_evidence::packet::Sender;

use super::LocalNode;
use crate::prelude::*;

/// A pod can call before the watch brings its object or its address.
const POD_LAG: SignedDuration = SignedDuration::from_secs(2);
const POD_POLL: Duration = Duration::from_millis(100);

/// It blocks.
pub fn locate(node: &LocalNode, who: &Who) -> Result<Lookup<Place>> {
    let topology = node.topology();
    let finder = Finder { node, topology: &topology };
    let sandbox = |is_it: &dyn Fn(&Sandbox) -> bool| topology.sandboxes.iter().find(|sandbox| is_it(sandbox));
    let place = match who {
        Who::Node => sandbox(&|sandbox| sandbox.is_node).map(|sandbox| finder.in_sandbox(sandbox)),
        Who::Pod { name, container } => {
            // The index's own failure says more than "no such pod".
            let pod = node.cluster()?.local_pod(|pod| pod.name == *name)?;
            pod.and_then(|pod| finder.of_pod(&pod, container.as_deref()))
        }
        Who::Address(address) => {
            // A pod can give itself any address, so the cluster's word comes first.
            let owner = finder.pod(|pod| has_own_network(pod) && pod.addresses.contains(address));
            let by_address = || {
                sandbox(&|sandbox| sandbox.addresses.contains(address)).map(|found| finder.in_sandbox(found))
            };
            owner.and_then(|pod| finder.of_pod(&pod, None)).or_else(by_address)
        }
        Who::Netns { netns, sender } => sandbox(&|sandbox| sandbox.netns == *netns).map(|sandbox| {
            let processes = || node.host.processes(*netns).into_iter();
            let sender = sender.as_ref().filter(|_| sandbox.is_node);
            let in_pod = sender.and_then(|sender| {
                processes().find(|p| p.mount_ns == sender.mount_ns && p.pod_uid.is_some())
            });
            in_pod.map_or_else(|| finder.in_sandbox(sandbox), |process| finder.of_process(sandbox, process))
        }),
        Who::NamedNetns(name) => match node.host.named_netns(name) {
            Err(tracer_host::Error::NoSuchNetns(_)) => {
                return Ok(Lookup::Missing { nearest: names::nearest(name, node.host.netns_names()) });
            }
            sandbox => Some(finder.in_sandbox(&sandbox?)),
        },
        Who::Pid(pid) => match node.host.process(*pid) {
            Some(process) => Some(finder.of_process(&node.host.sandbox_of(*pid)?, process)),
            None => None,
        },
    };
    Ok(place.map_or(Lookup::Missing { nearest: Vec::new() }, Lookup::Found))
}

/// A pod that was asked for by name may be newer than the last scan.
pub async fn with_rescan(node: &Arc<LocalNode>, who: &Who) -> Result<Lookup<Place>> {
    let look = || {
        let who = who.clone();
        node.blocking(move |node| locate(node, &who))
    };
    let is_scanned = |sandbox: &Sandbox| {
        node.topology().sandboxes.iter().any(|it| (it.netns, &it.veths) == (sandbox.netns, &sandbox.veths))
    };
    match look().await? {
        Lookup::Missing { .. } if who.is_named() => node.rescan().await?,
        // A name or a process is looked up in the kernel itself, and only a scan has its namespace watched.
        Lookup::Found(place) if who.is_named() && !is_scanned(&place.sandbox) => node.rescan().await?,
        Lookup::Found(place) if matches!(who, Who::Netns { .. }) && awaits_its_pod(node, &place) => loop {
            sleep(POD_POLL).await;
            match look().await? {
                Lookup::Found(later) if awaits_its_pod(node, &later) => {}
                Lookup::Missing { .. } => return Ok(Lookup::Found(place)),
                later => return Ok(later),
            }
        },
        place => return Ok(place),
    }
    look().await
}

fn awaits_its_pod(node: &LocalNode, place: &Place) -> bool {
    place.pod.is_none()
        && node.sandboxes.lock().appeared_after(place.sandbox.netns, shift(Timestamp::now(), -POD_LAG))
        && node.cluster.as_ref().is_some_and(|cluster| cluster.local_pod(|_| false).is_ok())
}

/// An agent looks only into its own node's namespaces, whoever asks, and only where the kernel is the stack.
pub fn own(node: &LocalNode, netns: NetnsId) -> Result<NetnsId> {
    match node.topology().sandboxes.iter().find(|it| it.netns == netns).map(|it| it.own_stack) {
        None => bail!("network namespace {} is gone, or is not on this node", netns.0),
        Some(Some(stack)) => Err(out_of_reach(node, netns, stack)),
        Some(None) => Ok(netns),
    }
}

/// `None` if that namespace is gone. It blocks.
pub fn place_of(node: &LocalNode, netns: NetnsId, sender: Option<Sender>) -> Option<Place> {
    locate(node, &Who::Netns { netns, sender }).ok()?.found().cloned()
}

pub fn has_own_stack(node: &LocalNode, pod: &Pod) -> bool {
    let who = Who::Pod { name: pod.name.clone(), container: None };
    // Most nodes have no such pod, and are spared the walk through /proc.
    node.topology().sandboxes.iter().any(|sandbox| sandbox.own_stack.is_some())
        && locate(node, &who).is_ok_and(|place| place.found().is_some_and(Place::has_own_stack))
}

/// The UIDs of the pods that have a network stack of their own.
pub fn pods_with_own_stack(node: &LocalNode) -> Vec<String> {
    let topology = node.topology();
    let sandboxes = topology.sandboxes.iter().filter(|sandbox| sandbox.own_stack.is_some());
    sandboxes.filter_map(|sandbox| Some(place_of(node, sandbox.netns, None)?.pod?.uid)).collect()
}

/// Why nothing is read or sent in such a pod's namespace. It becomes a report's blind spot.
fn out_of_reach(node: &LocalNode, netns: NetnsId, stack: OwnStack) -> Error {
    let label = place_of(node, netns, None)
        .map_or("a pod".into(), |place| tracer_model::client::label(&place, &node.name));
    let site = match stack {
        OwnStack::UserSpace => "in user space, as under gVisor",
        OwnStack::VirtualMachine => "in a virtual machine, as under Kata",
    };
    anyhow!(
        "{label} has its own network stack {site}: only its packets on the node are seen, not its sockets, \
         rules or files, and no probe can go out from it"
    )
}

fn has_own_network(pod: &Pod) -> bool {
    !pod.host_network && pod.phase != Phase::Finished
}

struct Finder<'a> {
    node: &'a LocalNode,
    topology: &'a Topology,
}

impl Finder<'_> {
    fn pod(&self, is_it: impl Fn(&Pod) -> bool) -> Option<Pod> {
        self.node.cluster.as_ref()?.local_pod(is_it).ok()?
    }

    /// With no walk through /proc, if the container has been found before and still runs.
    fn as_before(&self, pod: &Pod, container: Option<&str>) -> Option<Place> {
        let process =
            self.node.containers.oldest(&self.node.host, pod, container.unwrap_or(&pod.default_container))?;
        let sandbox = self.topology.sandboxes.iter().find(|sandbox| sandbox.netns == process.netns)?;
        (sandbox.is_node == pod.host_network).then(|| self.place(sandbox, Some(pod), Some(process)))
    }

    fn of_pod(&self, pod: &Pod, container: Option<&str>) -> Option<Place> {
        if let Some(place) = self.as_before(pod, container) {
            return Some(place);
        }
        let processes = self.node.host.pod_processes(&pod.uid);
        let mut sandboxes = self.topology.sandboxes.iter();
        // gVisor's oldest process, which serves its files, has an empty namespace of its own.
        let with_own_stack = sandboxes.clone().find(|sandbox| {
            sandbox.own_stack.is_some() && processes.iter().any(|process| process.netns == sandbox.netns)
        });
        let sandbox = match processes.first() {
            _ if with_own_stack.is_some() => with_own_stack,
            _ if pod.host_network => sandboxes.find(|sandbox| sandbox.is_node),
            Some(process) if process.netns != self.node.host.node() => {
                sandboxes.find(|sandbox| sandbox.netns == process.netns)
            }
            _ => sandboxes.find(|sandbox| {
                !sandbox.is_node && pod.addresses.iter().any(|own| sandbox.addresses.contains(own))
            }),
        }?;
        let processes = if pod.host_network { processes } else { self.node.host.processes(sandbox.netns) };
        Some(self.in_pod(sandbox, pod, processes, container))
    }

    fn in_pod(
        &self,
        sandbox: &Sandbox,
        pod: &Pod,
        processes: Vec<Process>,
        container: Option<&str>,
    ) -> Place {
        let wanted = container.unwrap_or(&pod.default_container);
        if let Some(process) = processes.iter().find(|process| process.container.as_deref() == Some(wanted)) {
            self.node.containers.add(pod, wanted, process.clone());
            return self.place(sandbox, Some(pod), Some(process.clone()));
        }
        // The container is down. Another process of the pod has the same resolver files.
        let stand_in = processes.iter().find(|process| process.container.is_some()).or(processes.first());
        let mut place = self.place(sandbox, Some(pod), stand_in.cloned());
        (place.actor.uid, place.actor.gid) = (pod.run_as_user.unwrap_or(0), 0);
        place
    }

    fn in_sandbox(&self, sandbox: &Sandbox) -> Place {
        if sandbox.is_node {
            // The node's files are those of its init, not those of the agent's container.
            let init = self.node.host.process(1).filter(|init| init.netns == sandbox.netns);
            let actor = ProbeIdentity::root(sandbox.netns, init.map(|init| init.pid));
            return Place { actor, ..self.place(sandbox, None, None) };
        }
        let known = self.node.containers.pod_in(sandbox.netns);
        let known = known.and_then(|uid| self.pod(|pod| has_own_network(pod) && pod.uid == uid));
        if let Some(place) = known.and_then(|pod| self.as_before(&pod, None)) {
            return place;
        }
        let processes = self.node.host.processes(sandbox.netns);
        let candidate = |is_it: &dyn Fn(&Pod) -> bool| self.pod(|pod| has_own_network(pod) && is_it(pod));
        let by_uid =
            candidate(&|pod| processes.iter().any(|process| process.pod_uid.as_ref() == Some(&pod.uid)));
        let by_address = || candidate(&|pod| pod.addresses.iter().any(|own| sandbox.addresses.contains(own)));
        match by_uid.or_else(by_address) {
            Some(pod) => self.in_pod(sandbox, &pod, processes, None),
            None => self.place(sandbox, None, processes.into_iter().next()),
        }
    }

    fn of_process(&self, sandbox: &Sandbox, process: Process) -> Place {
        let pod = self.pod(|pod| process.pod_uid.as_ref() == Some(&pod.uid));
        self.place(sandbox, pod.as_ref(), Some(process))
    }

    fn place(&self, sandbox: &Sandbox, pod: Option<&Pod>, process: Option<Process>) -> Place {
        let mut inside =
            self.topology.links.iter().filter(|link| link.netns == sandbox.netns && !sandbox.is_node);
        let interface =
            inside.find(|link| link.kind.as_deref() == Some("veth")).map(|link| link.name.clone());
        let (uid, gid) = process.as_ref().map_or((0, 0), |process| (process.uid, process.gid));
        let actor = ProbeIdentity {
            netns: sandbox.netns,
            pid: process.as_ref().map(|it| it.pid),
            uid,
            gid,
            mark: None,
        };
        let mut sandbox = sandbox.clone();
        if let Some(pod) = pod.filter(|_| sandbox.own_stack.is_some() && sandbox.addresses.is_empty()) {
            sandbox.addresses.clone_from(&pod.addresses);
        }
        Place { sandbox, interface, pod: pod.cloned(), process, actor }
    }
}
