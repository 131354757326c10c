//! Gives the ends of a sighting the names that they had at its time.

use std::cell::RefCell;
use std::rc::Rc;

use tracer_evidence::edge::{Call, End, Replica, Usage, Via, WorkloadName};
use tracer_evidence::net::is_private;

use super::sighting::Ends;
use crate::node::LocalNode;
use crate::prelude::*;
use crate::sources::Lookups;

const MAX_HOLDERS: usize = 512;
const MAX_REMOTE_PODS: usize = 4096;
/// How long an answer about an address holds: if an EndpointSlice still gives it the same pod, and otherwise.
const CONFIRMED_FOR: Duration = Duration::from_mins(30);
const UNCONFIRMED_FOR: Duration = Duration::from_secs(30);
/// A pod can call before the watch brings its address.
const POD_LAG: SignedDuration = SignedDuration::from_secs(10);

/// What other nodes have said of addresses. `None` for one that is no pod's.
#[derive(Default)]
pub struct RemotePods(HashMap<IpAddr, (Instant, Option<Replica>)>);

impl RemotePods {
    pub fn learn(&mut self, address: IpAddr, owner: IpOwner) {
        let is_only_a_name = owner.pod.as_ref().is_some_and(|pod| pod.uid.is_empty());
        if self.0.len() >= MAX_REMOTE_PODS {
            self.0.clear();
        }
        if !is_only_a_name {
            self.0.insert(address, (Instant::now(), owner.pod.as_ref().map(Replica::of)));
        }
    }

    pub fn expire(&mut self) {
        self.0.retain(|_, (at, pod)| {
            at.elapsed() < if pod.is_some() { CONFIRMED_FOR } else { UNCONFIRMED_FOR }
        });
    }

    /// `listed` is the pod that an EndpointSlice has there.
    fn get(&self, address: IpAddr, listed: Option<&Pod>) -> Option<Option<&Replica>> {
        let (at, replica) = self.0.get(&address)?;
        let holds = match listed.zip(replica.as_ref()) {
            Some((Pod { name, .. }, it)) => *name == Name::new(&it.workload.name.namespace, &it.pod),
            None => at.elapsed() < UNCONFIRMED_FOR,
        };
        holds.then_some(replica.as_ref())
    }
}

/// The error is an address that must be asked about first. `None` is for a call that this node does not record.
type Named<T> = Result<Option<T>, IpAddr>;

/// An address, and the generation of the cluster's holders.
type HolderKey = (SocketAddr, Option<Timestamp>);

pub struct Namer<'a> {
    node: &'a LocalNode,
    cluster: &'a Cluster,
    lookups: &'a Lookups,
    remote: &'a RemotePods,
    topology: Arc<Topology>,
    /// Many calls share an end, and each look makes a copy of its objects.
    holders: RefCell<HashMap<HolderKey, Rc<IpOwner>>>,
    /// Of the workloads that it has named.
    pub replicas: HashMap<WorkloadName, Replica>,
}

impl<'a> Namer<'a> {
    pub fn new(node: &'a LocalNode, lookups: &'a Lookups, remote: &'a RemotePods) -> Result<Self> {
        let (cluster, topology) = (node.cluster()?, node.topology());
        Ok(Self {
            node,
            cluster,
            lookups,
            remote,
            topology,
            holders: RefCell::default(),
            replicas: HashMap::new(),
        })
    }

    pub fn call(&mut self, ends: &Ends, usage: &Usage) -> Named<Call> {
        let Some(client) = self.client(ends.client, usage)? else { return Ok(None) };
        let Some(call) = self.call_to_server(client, ends, usage)? else { return Ok(None) };
        // What merely passes through the node is none of its edges.
        let is_ours = matches!(call.client, End::Workload(_) | End::Node(_))
            || matches!(call.server, End::Workload(_) | End::Service(_) | End::Node(_));
        Ok(is_ours.then_some(Call { process: ends.command.clone(), ..call }))
    }

    fn holder(&self, address: SocketAddr, at: Timestamp) -> Result<Rc<IpOwner>, IpAddr> {
        let (key, address, port) =
            ((address, self.cluster.holders_generation(at)), address.ip(), address.port());
        if let Some(known) = self.holders.borrow().get(&key) {
            return Ok(Rc::clone(known));
        }
        let present = self.cluster.holder_cached(address, port).map_err(|_| address)?;
        let holder = Rc::new(self.cluster.holder_at(present.clone(), address, port, at).unwrap_or(present));
        let mut holders = self.holders.borrow_mut();
        if holders.len() < MAX_HOLDERS {
            holders.insert(key, Rc::clone(&holder));
        }
        Ok(holder)
    }

    fn sandbox(&self, address: IpAddr) -> Option<&Sandbox> {
        self.topology.sandboxes.iter().find(|sandbox| sandbox.addresses.contains(&address))
    }

    fn workload(&mut self, replica: Replica) -> End {
        let name = replica.workload.clone();
        self.replicas.insert(name.clone(), replica);
        End::Workload(name)
    }

    fn client(&mut self, address: IpAddr, usage: &Usage) -> Named<End> {
        let is_node = self.sandbox(address).map(|sandbox| sandbox.is_node);
        if is_node == Some(true) {
            return Ok(Some(End::Node(self.node.name.clone())));
        }
        let holder = |at| self.holder(SocketAddr::new(address, 0), at);
        let newest = holder(usage.last)?;
        // A pod may have come and gone between two readings.
        let left =
            holder(Timestamp::now())?.former.as_ref().map(|it| shift(it.at, -SignedDuration::from_micros(1)));
        let meanwhile = left.filter(|at| (usage.first..usage.last).contains(at));
        let oldest = holder(meanwhile.unwrap_or(usage.first))?;
        let finished;
        let pod = match (&oldest.pod, &newest.pod) {
            // Either may have made the call.
            (Some(old), Some(new)) if WorkloadName::of(old) != WorkloadName::of(new) => return Ok(None),
            (_, Some(pod)) | (Some(pod), _) => Some(pod),
            (None, None) => {
                finished = self.finished_pod(address).filter(|_| is_node.is_none());
                finished.as_ref()
            }
        };
        match pod {
            Some(pod) if pod.uid.is_empty() => Ok(None),
            Some(pod) => Ok(Some(self.workload(Replica::of(pod)))),
            None if is_node.is_some() => {
                if Timestamp::now().duration_since(usage.first) < POD_LAG {
                    Err(address)
                } else {
                    Ok(None)
                }
            }
            None if !self.is_outside(address)? => Ok(None),
            None => Ok(Some(if is_private(address) { End::Address(address) } else { End::Internet })),
        }
    }

    /// It may have begun and ended between two looks.
    fn finished_pod(&self, address: IpAddr) -> Option<Pod> {
        let ended = |pod: &Pod| pod.containers.iter().filter_map(|it| it.last_exit.as_ref()?.at).max();
        let holder = self.cluster.holder_cached(address, 0).ok()?;
        holder.node_name().is_none_or(|node| node == self.node.name).then_some(())?;
        let had_it =
            |pod: &Pod| pod.phase == Phase::Finished && !pod.host_network && pod.addresses.contains(&address);
        self.cluster.local_pods_where(had_it).into_iter().max_by_key(ended)
    }

    fn is_outside(&self, address: IpAddr) -> Result<bool, IpAddr> {
        if !self.cluster.may_be_member(address) {
            return Ok(true);
        }
        // Where pods' addresses follow no node's range, only the API server can tell.
        let has_node = self.holder(SocketAddr::new(address, 0), Timestamp::now())?.node_name().is_some();
        Ok(!has_node && self.remote.get(address, None).ok_or(address)?.is_none())
    }

    fn call_to_server(&mut self, client: End, ends: &Ends, usage: &Usage) -> Named<Call> {
        let (address, port, protocol) = (ends.server.ip(), ends.server.port(), ends.protocol);
        // A UDP flow began at some time since the last reading, and its server may be newer than that.
        let mut holder = self.holder(ends.server, usage.first)?;
        if holder.service.is_none() && holder.pod.is_none() {
            holder = self.holder(ends.server, usage.last)?;
        }
        let services = Vec::from_iter(holder.service.iter().chain(&holder.sharing));
        for service in &services {
            let is_own = [&service.cluster_ips, &service.external_ips, &service.load_balancer_ips];
            let is_own = is_own.iter().any(|addresses| addresses.contains(&address));
            let mut ports = service.ports.iter().filter(|it| it.protocol == protocol);
            let (port, via) =
                match ports.find(|it| if is_own { it.port == port } else { it.node_port == Some(port) }) {
                    _ if service.cluster_ips.contains(&address) => (port, None),
                    Some(found) if is_own => (found.port, Some(Via::ExternalAddress)),
                    Some(found) => (found.port, Some(Via::NodePort(port))),
                    None => continue,
                };
            return Ok(Some(Call {
                via,
                ..Call::new(client, End::Service(service.name.clone()), protocol, port)
            }));
        }
        let name = self.lookups.name_of(ends.client, address);
        let is_this_node = self.sandbox(address).is_some_and(|sandbox| sandbox.is_node);
        let server = match (&holder.node, &holder.pod) {
            _ if is_this_node => End::Node(self.node.name.clone()),
            (Some(node), _) => End::Node(node.name.clone()),
            (_, Some(pod)) if !pod.uid.is_empty() => self.workload(Replica::of(pod)),
            (_, None) if !self.cluster.may_be_member(address) => beyond(address, name.as_deref()),
            (_, listed) => match self.remote.get(address, listed.as_ref()).ok_or(address)? {
                Some(replica) => self.workload(replica.clone()),
                // Its pod is gone.
                None if holder.range_of.is_some() || holder.former.is_some() => return Ok(None),
                None => beyond(address, name.as_deref()),
            },
        };
        let is_own_pod =
            matches!(client, End::Node(_)) && holder.pod.as_ref().is_some_and(|pod| !pod.uid.is_empty());
        let via =
            name.as_deref().and_then(service_named).map(Via::Name).or(is_own_pod.then_some(Via::OwnNode));
        Ok(Some(Call { via, ..Call::new(client, server, protocol, port) }))
    }
}

fn beyond(address: IpAddr, name: Option<&str>) -> End {
    name.map_or(End::Address(address), |name| End::Host(name.to_ascii_lowercase()))
}

/// The Service in a name such as `db-0.db.shop.svc.cluster.local`.
fn service_named(name: &str) -> Option<Name> {
    let name = name.to_ascii_lowercase();
    let mut labels = name.split_once(".svc.")?.0.rsplit('.');
    let namespace = labels.next()?;
    Some(Name::new(namespace, labels.next()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_found_in_its_own_name_and_in_its_pods() {
        let found = ["DB-0.db.shop.svc.cluster.local", "db.shop.svc.k8s.test", "shop.svc.test", "db.example"];
        let db = Some(Name::new("shop", "db"));
        assert_eq!(found.map(service_named), [db.clone(), db, None, None]);
    }
}
