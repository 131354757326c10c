//! Hands each request to the source that answers it.

use tracer_host::{Host, RouteQuery};
use tracer_observe::WatchGuard;

use super::answers::{Answers, answerers};
use super::attempts::{failed_attempts, real_attempts};
use super::backends::Backends;
use super::capacity::Capacity;
use super::edges::Edges;
use super::lookups::Lookups;
use super::meter::Meter;
use super::probes::{OpenProbes, Prober};
use super::{changes, flow_log, survey, waiting};
use crate::exporters::KubeEvents;
use crate::health::Health;
use crate::mute::Mute;
use crate::node::locate::{self, own};
use crate::node::{LocalNode, drops, moment, unavailable};
use crate::peers::Peers;
use crate::prelude::*;

const MAX_UNSERVED: usize = 21;
/// For a failure, each process is looked at again only this often. New ones always are.
const DAEMON_LAG: Duration = Duration::from_secs(2);

pub struct Sources {
    pub node: Arc<LocalNode>,
    pub prober: Arc<Prober>,
    pub capacity: Arc<Capacity>,
    pub backends: Arc<Backends>,
    pub lookups: Arc<Lookups>,
    pub meter: Arc<Meter>,
    pub edges: Arc<Edges>,
    pub history: Arc<History>,
    pub answers: Arc<Answers>,
    pub mute: Arc<Mute>,
    pub events: Arc<KubeEvents>,
    pub peers: Arc<Peers>,
    pub health: Health,
}

impl Sources {
    fn describe(&self, lag: Duration) -> NodeState {
        survey::describe(&self.node, self.health.sources(), self.prober.is_on, lag)
    }
}

/// The watches and probes of one question. They end with it.
pub struct Session {
    /// The time of the failure that it is about, if it is about one.
    pub moment: Option<Timestamp>,
    sources: Arc<Sources>,
    watches: Mutex<Vec<WatchGuard>>,
    probes: OpenProbes,
}

impl Session {
    pub fn new(sources: &Arc<Sources>, moment: Option<Timestamp>) -> Self {
        let probes = OpenProbes::new(Arc::clone(&sources.prober));
        Self { moment, sources: Arc::clone(sources), watches: Mutex::default(), probes }
    }

    /// Whether it leaves a watch or a probe in the session.
    pub fn is_held_open_by(request: &Request) -> bool {
        matches!(request, Request::WatchFlows(_) | Request::Dial(_) | Request::CaptureMss(_))
    }

    pub async fn answer(&self, request: Request) -> Response {
        self.try_answer(request).await.map_err(unavailable)
    }

    /// Turns an answer about the present into one about its moment, if it has one.
    pub fn rewind(&self, request: &Request, present: Answer) -> Response {
        let Some(at) = self.moment else { return Ok(present) };
        moment::rewind(&self.sources.node, request, present, at)
    }

    async fn try_answer(&self, request: Request) -> Result<Answer> {
        use Request::*;
        /// Answers on another thread, from these fields of [`Sources`].
        macro_rules! blocking {
            (|$($field:ident),+| $answer:expr) => {
                self.sources.blocking(move |Sources { $($field,)+ .. }| Ok($answer)).await?
            };
        }
        let Sources { node, prober, backends, meter, edges, events, peers, .. } = &*self.sources;
        Ok(match request {
            // The cluster.
            GetPod(ask) => ask.answer(node.cluster()?.pod(&ask.name).await?),
            GetWorkload(ask) => ask.answer(node.cluster()?.workload(&ask.kind, &ask.name).await?),
            GetService(ask) => ask.answer(node.cluster()?.service(&ask.name)?),
            ListServiceVersions(ask) => ask.answer(moment::service_versions(node, &ask).await?),
            GetNode(ask) => ask.answer(node.cluster()?.node(&ask.name)?),
            ListNodes(ask) => ask.answer(node.cluster()?.first_nodes(ask.limit)?),
            ListPods(ask) => ask.answer(node.cluster()?.pods(&ask.namespace).await?),
            FindLabelled(ask) => ask.answer(node.cluster()?.namespaces_with(&ask.labels).await?),
            FindNamed(ask) => ask.answer(node.cluster()?.namespaces_of(&ask.kind, &ask.name).await?),
            ListWorkloads(ask) => ask.answer(node.cluster()?.workload_specs(&ask.namespace).await?),
            GetPolicies(ask) => ask.answer(node.cluster()?.policies(&ask.namespace)?),
            GetTieredPolicies(ask) => {
                ask.answer(node.cluster()?.tiered_policies(&ask.pod, ask.for_user).await)
            }
            ConfirmWatch(ask) => ask.answer(node.cluster()?.confirm(ask.kind, ask.for_user).await),
            FindObject(ask) => {
                ask.answer(node.cluster()?.find(ask.kind, ask.namespace.as_deref(), &ask.name).await?)
            }
            GetWebRoute(ask) => ask.answer(node.cluster()?.route(ask.kind, &ask.name).await?),
            FindRoutes(ask) => {
                ask.answer(node.cluster()?.routes_for(&ask.host, &ask.addresses, ask.service.as_ref()).await)
            }
            FindBalanced(ask) => ask.answer(node.cluster()?.behind_load_balancer(&ask.addresses)?),
            ListUnserved(ask) => {
                ask.answer(node.cluster()?.unserved(ask.namespace.as_deref(), MAX_UNSERVED)?)
            }
            ListObjects(ask) => {
                let kind =
                    tracer_plugins::listed_kind(&ask.resource).context("tracer does not read that kind")?;
                ask.answer(node.cluster()?.objects(kind, ask.namespace.as_deref()).await?)
            }
            ListDeclared(ask) => ask.answer(node.cluster()?.declared(&ask.namespace).await?),
            LookupIp(ask) => ask.answer(holder(node.cluster()?, &ask).await?),
            ListEvents(ask) => ask.answer(node.cluster()?.events_of(&ask.object).await?),
            ListAnswerers(ask) => ask.answer(answerers(node.cluster()?)?),
            RecallAnswer(ask) => ask.answer(self.sources.answers.get(&ask.id)),
            ListDenials(ask) => ask.answer(node.cluster()?.denials().await?),

            // The agent itself.
            ReadClock(ask) => ask.answer(Timestamp::now()),
            TellOwner(ask) => ask.answer(events.accept(ask.clone())?),
            CallPeer(ask) => ask.answer(survey::call_peer(peers, &ask.node).await?),
            Describe(ask) => {
                let lag = if self.moment.is_some() { DAEMON_LAG } else { Duration::ZERO };
                self.sources.blocking(move |it| Ok(ask.answer(it.describe(lag)))).await?
            }
            Examine(ask) => {
                let examine = move |it: &Sources| {
                    Ok(ask.answer(survey::examine(&it.node, it.describe(Duration::ZERO))))
                };
                self.sources.blocking(examine).await?
            }

            // The node's pods.
            Locate(ask) => ask.answer(locate::with_rescan(node, &ask.who).await?),
            PickPods(ask) => blocking!(|node| ask.answer(survey::pick_pods(node, ask.namespace.as_deref())?)),
            ListPodSetups(ask) => blocking!(|node| ask.answer(survey::pod_setups(node, ask.host_port)?)),
            GetLifecycle(ask) => ask.answer(backends.life(ask.server).await?),
            ListListeners(ask) => blocking!(|node| ask.answer(node.host.listeners(own(node, ask.netns)?)?)),
            GetEnvironment(ask) => blocking!(|node| {
                own(node, ask.actor.netns)?;
                let names = tracer_plugins::signatures().iter().flat_map(|it| it.variables);
                ask.answer(node.host.environment(&ask.actor, &Vec::from_iter(names.copied())))
            }),
            GetResolver(ask) => {
                own(node, ask.actor.netns)?;
                ask.answer(node.host.resolver_config(&ask.actor).await?)
            }
            ListHostsLines(ask) => {
                own(node, ask.actor.netns)?;
                ask.answer(node.host.hosts_lines(&ask.actor, ask.address).await?)
            }
            ListForwarders(ask) => {
                own(node, ask.actor.netns)?;
                ask.answer(node.host.forwarders(&ask.actor, &ask.name).await?)
            }

            // The node's network.
            GetProfile(ask) => blocking!(|node| ask.answer(survey::profile(node)?)),
            ListLinks(ask) => blocking!(|node| ask.answer(survey::links(node, own(node, ask.netns)?)?)),
            GetRoute(ask) => {
                blocking!(|node| ask.answer(node.host.route(node.host.node(), RouteQuery::to(ask.to))?))
            }
            GetOnwardRoute(ask) => {
                let (from, in_interface) = (Some(ask.from), Some(ask.entered_by.clone()));
                let query = RouteQuery { from, in_interface, ..RouteQuery::to(ask.to) };
                blocking!(|node| ask.answer(node.host.route(node.host.node(), query)?))
            }
            Decide(ask) => blocking!(|node| ask.answer(node.host.decide(
                own(node, ask.netns)?,
                &ask.packet,
                ask.round > 0
            )?)),
            ReadCounters(ask) => blocking!(|node| ask.answer(node.host.drop_counters()?)),
            GetSysctl(ask) => blocking!(|node| ask.answer(network_sysctl(&node.host, &ask.name)?)),
            GetConntrack(ask) => blocking!(|node| ask.answer(node.conntrack(ask.flow)?)),
            ListUdpFlows(ask) => blocking!(|node| {
                ask.answer(node.host.udp_flows(own(node, ask.netns)?, ask.client, ask.server)?)
            }),
            GetVirtualServer(ask) => {
                blocking!(|node| ask.answer(node.host.virtual_server(ask.protocol, ask.address)?))
            }
            GetChecksumOffload(ask) => {
                blocking!(|node| ask.answer(node.host.offloads_checksums(&ask.interface)?))
            }
            ListTcPrograms(ask) => blocking!(|node| ask.answer(node.host.tc_programs(&ask.interface)?)),
            ListLoggedDrops(ask) => ask.answer(flow_log::logged_drops(node, &ask).await?),
            Evaluate(ask) => {
                blocking!(|node| ask.answer(node.rules.evaluate(own(node, ask.netns)?, &ask.packet)?))
            }
            EvaluateDrop(ask) => blocking!(|node| {
                ask.answer(node.rules.evaluate_drop(own(node, ask.netns)?, &ask.packet, ask.at)?)
            }),
            GetDropCounters(ask) => blocking!(|capacity| ask.answer(capacity.pressure(ask.since)?)),
            CountConntrack(ask) => blocking!(|capacity| capacity.count_conntrack(&ask)?),
            CountNeighbours(ask) => blocking!(|capacity| capacity.count_neighbours(&ask)?),
            CountPorts(ask) => blocking!(|capacity| capacity.count_ports(&ask)?),
            ReportTcp(ask) => ask.answer(meter.answer(&ask).await?),
            WatchReader(ask) => blocking!(|node| ask.answer(waiting::reader(node, &ask)?)),
            FindOnwardCall(ask) => blocking!(|node| ask.answer(waiting::onward_call(node, &ask)?)),

            // What the kernel programs saw.
            WatchFlows(ask) => {
                let guard = node.observer()?.watch(&ask.watches)?;
                self.watches.lock().push(guard);
                ask.answer(true)
            }
            GetTrace(ask) => blocking!(|node| ask.answer(node.observer()?.trace(ask.flow))),
            ListSiblings(ask) => blocking!(|node| ask.answer(node.observer()?.siblings(ask.flow))),
            GetHandshakeRetention(ask) => {
                blocking!(|node| ask.answer(node.observer()?.memory().as_millis().try_into()?))
            }
            ListSites(ask) => blocking!(|node| ask.answer(drops::list_sites(node, &ask.flows)?)),
            ListAttempts(ask) => blocking!(|node, prober, history, mute| {
                ask.answer(real_attempts(node, &prober.registry, history, mute, &ask)?)
            }),
            ListFailedAttempts(ask) => {
                blocking!(|node, prober| ask.answer(failed_attempts(node, &prober.registry, &ask)?))
            }
            ListLookups(ask) => blocking!(|lookups| ask.answer(lookups.list(&ask)?)),

            // The history.
            RecallFailures(ask) => blocking!(|node, history, mute| {
                ask.answer(FailureHistory {
                    blind: node.observer.as_ref().err().cloned(),
                    has_mute_list: !mute.is_empty(),
                    unseen: node.observer.as_ref().ok().and_then(|observer| observer.unseen()),
                    ..history.recall(&ask.scope, ask.window)
                })
            }),
            ListEdges(ask) => ask.answer(edges.answer().await?),
            RecallEvidence(ask) => blocking!(|history| ask.answer(history.evidence(ask.record)?)),
            ListChanges(ask) => blocking!(|history| ask.answer(history.changes(&ask))),
            RecallChanges(ask) => blocking!(|node, history| {
                changes::record_rule_edits(node, history);
                ask.answer(history.chronicle(&ask))
            }),
            EraseHistory(ask) => blocking!(|history| history.erase().map(|()| ask.answer(true))?),
            ListFailures(_) | ListFailedLookups(_) => bail!("only stored snapshots hold that request"),

            // Probes.
            Resolve(ask) => {
                ask.answer(prober.host_for(ask.actor.netns)?.resolve(&ask.actor, &ask.name).await?)
            }
            AskDns(ask) => ask
                .answer(prober.host_for(ask.actor.netns)?.ask_dns(&ask.actor, &ask.name, ask.server).await?),
            Solicit(ask) => {
                blocking!(|prober| ask.answer(prober.host_for(ask.netns)?.solicit(ask.netns, ask.address)?))
            }
            Fetch(ask) => ask.answer(prober.fetch(&ask).await?),
            GetHealthCheck(ask) => ask.answer(prober.health_check(&ask.service).await?),
            TestSize(ask) => blocking!(|prober| ask.answer(prober.test_size(&ask)?)),
            TestLoss(ask) => ask.answer(prober.test_loss(&ask).await?),
            Dial(ask) => ask.answer(self.probes.dial(&ask).await?),
            AwaitProbe(ask) => ask.answer(self.probes.settle(&ask).await?),
            CaptureMss(ask) => ask.answer(self.probes.capture_mss(&ask).await?),
            GetCapturedMss(ask) => ask.answer(self.probes.captured_limit(ask.flow)),
        })
    }
}

/// With the API server down, the index still knows the node, whose agent knows the pod.
async fn holder(cluster: &Cluster, &LookupIp { address, port }: &LookupIp) -> Result<IpOwner> {
    let cached = || cluster.holder_cached(address, port).ok().filter(|it| it.node_name().is_some());
    Ok(cluster.holder(address, port).await.or_else(|error| cached().ok_or(error))?)
}

fn network_sysctl(host: &Host, name: &str) -> Result<Option<String>> {
    ensure!(name.starts_with("net/") && !name.contains(".."), "{} is no network setting", printable(name));
    Ok(host.sysctl(host.node(), name))
}
