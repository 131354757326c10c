//! Turns DST into the addresses that a client dials.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tracer_evidence::cluster::{Endpoint, Holder, Lookup, Name, Pod, PortRef, Service, ServicePort};
use tracer_evidence::net::Protocol;
use tracer_evidence::question::Dst;
use tracer_evidence::request::{GetNode, GetPod, GetService};

use crate::attempts::Judged;
use crate::attempts::lookup::{self, Found};
use crate::client::Client;
use crate::inquiry::{Halt, Inquiry, Step};
use crate::{entrance, words};

/// One address as dialled.
#[derive(Clone)]
pub struct Target<'a> {
    pub address: SocketAddr,
    pub protocol: Protocol,
    pub holder: &'a Holder,
    pub service: Option<&'a Service>,
    /// Whether the port is a node port, as opposed to one of the Service's own.
    pub by_node_port: bool,
}

impl<'a> Target<'a> {
    pub fn new(
        inquiry: &Inquiry<'a>,
        client: &Client<'a>,
        address: SocketAddr,
        protocol: Protocol,
    ) -> Step<Self> {
        let mut holder = inquiry.holder(address)?;
        // On a node, loopback is one of the node's addresses, so the port may be a node port.
        if let (true, false, Some(node)) = (address.ip().is_loopback(), client.is_sandboxed(), &client.node) {
            let node = inquiry.ask_cluster(GetNode { name: node.clone() })?.and_then(Lookup::found);
            if let Some(own) = node.and_then(|node| node.addresses.first()) {
                holder = inquiry.holder(SocketAddr::new(*own, address.port()))?;
            }
        }
        let has_port = |service: &&Service| {
            service.ports.iter().any(|port| (port.port, port.protocol) == (address.port(), protocol))
        };
        let service = holder.service.iter().chain(&holder.sharing).find(has_port).or(holder.service.as_ref());
        let by_node_port = holder.node.is_some()
            && service.is_some_and(|service| {
                service.ports.iter().any(|port| port.node_port == Some(address.port()))
            });
        // A node's address may also be a Service's external one, and has other ports besides.
        let is_listed = |service: &&Service| service.ports.iter().any(|port| port.port == address.port());
        let service = service.filter(|service| holder.node.is_none() || by_node_port || is_listed(service));
        Ok(Self { address, protocol, holder, service, by_node_port })
    }

    /// The number under which that port of the Service is served on this address.
    pub fn number_of(&self, port: &ServicePort) -> Option<u16> {
        if self.by_node_port { port.node_port } else { Some(port.port) }
    }

    pub fn service_port(&self) -> Option<&'a ServicePort> {
        let is_dialled = |port: &&ServicePort| {
            port.protocol == self.protocol && self.number_of(port) == Some(self.address.port())
        };
        self.service?.ports.iter().find(is_dialled)
    }

    /// The endpoints that should get this traffic: the ready ones, or else those that are draining.
    pub fn backends(&self) -> Vec<(&'a Endpoint, SocketAddr)> {
        let (Some(service), Some(port)) = (self.service, self.service_port()) else { return Vec::new() };
        let those = |wanted: fn(&Endpoint) -> bool| -> Vec<_> {
            let endpoints = service.endpoints.iter();
            endpoints
                .filter(|endpoint| wanted(endpoint) && endpoint.address.is_ipv4() == self.address.is_ipv4())
                .filter_map(|endpoint| {
                    Some((endpoint, SocketAddr::new(endpoint.address, *endpoint.ports.get(&port.name)?)))
                })
                .collect()
        };
        let ready = those(|endpoint| endpoint.ready);
        if ready.is_empty() { those(|endpoint| endpoint.serving && endpoint.terminating) } else { ready }
    }

    /// In names, such as `shop/svc/web:80`.
    pub fn label(&self) -> String {
        let (port, protocol) = (PortRef::Number(self.address.port()), Some(self.protocol));
        let as_host = |host| Dst::Host { host, port: self.address.port(), protocol: self.protocol };
        match (self.service, &self.holder.pod, &self.holder.node) {
            _ if self.address.ip().is_loopback() => as_host(self.address.ip().to_string()),
            (Some(service), ..) => Dst::Service { name: service.name.clone(), port: Some(port), protocol },
            (None, Some(pod), _) => Dst::Pod { name: pod.name.clone(), port, protocol },
            (None, None, Some(node)) => as_host(format!("node/{}", node.name)),
            (None, None, None) => as_host(self.address.ip().to_string()),
        }
        .to_string()
    }
}

pub enum Resolved<'a> {
    /// In the order in which the client would try them.
    Addresses { addresses: Vec<SocketAddr>, protocol: Protocol, found: Option<Box<Found>> },
    /// The lookup failed, or was all that was asked.
    Judged(Box<Judged>),
    /// A headless Service that has no address to give.
    Empty(&'a Service),
    /// It would take a query, and none may be sent.
    Unknown,
}

pub fn resolve<'a>(
    inquiry: &Inquiry<'a>,
    client: &Client<'a>,
    dst: &Dst,
    may_query: bool,
) -> Step<Resolved<'a>> {
    let here = inquiry.question.node.as_str();
    match dst {
        Dst::Host { host, port, protocol } => by_name(inquiry, client, host, *port, *protocol, may_query),
        Dst::Name(host) => Ok(match lookup::look_up(inquiry, client, host, may_query)? {
            Some(result) => {
                Resolved::Judged(result.map_or_else(|failed| failed, |found| found.alone(client).into()))
            }
            None => {
                inquiry.blind_spot(format!("no query for {host} could be sent, and none was seen"));
                Resolved::Unknown
            }
        }),
        // A route has no address of its own to resolve.
        Dst::Route { .. } => Ok(Resolved::Unknown),
        Dst::Pod { name, port, protocol } => {
            let pod = inquiry.require(here, GetPod { name: name.clone() }, &format!("pod {name}"))?;
            if pod.addresses.is_empty() {
                return Err(Halt::Invalid(format!("pod {name} has no address yet")));
            }
            let (port, protocol) = pod_port(pod, port, *protocol)?;
            Ok(at_port(one_for(client, &pod.addresses), port, protocol, None))
        }
        Dst::Service { name, port, protocol } => {
            let service =
                inquiry.require(here, GetService { name: name.clone() }, &format!("Service {name}"))?;
            let (port, protocol) = service_port(service, port.as_ref(), *protocol)?;
            match &service.external_name {
                // DNS hands it out as a name, so the client never dials that address.
                Some(_) if external_address(service).is_some() => {
                    let host = format!("{}.{}.svc", name.name, name.namespace);
                    by_name(inquiry, client, &host, port, protocol, may_query)
                }
                Some(host) => by_name(inquiry, client, host, port, protocol, may_query),
                None => match node_port(client, service, port, protocol) {
                    Some(port) => {
                        let addresses = entrance::node_ports(inquiry, client, service, port, protocol)?;
                        let is_known = !addresses.is_empty();
                        Ok(if is_known {
                            Resolved::Addresses { addresses, protocol, found: None }
                        } else {
                            Resolved::Unknown
                        })
                    }
                    None => Ok(of_service(client, service, port, protocol)),
                },
            }
        }
    }
}

fn by_name<'a>(
    inquiry: &Inquiry<'a>,
    client: &Client<'a>,
    host: &str,
    port: u16,
    protocol: Protocol,
    may_query: bool,
) -> Step<Resolved<'a>> {
    if let Ok(address) = host.parse() {
        return Ok(at_port(vec![address], port, protocol, None));
    }
    match lookup::look_up(inquiry, client, host, may_query)? {
        Some(Ok(found)) => return Ok(at_port(found.addresses.clone(), port, protocol, Some(found.into()))),
        Some(Err(failed)) => return Ok(Resolved::Judged(failed)),
        None => {}
    }
    if host.trim_end_matches('.') == "localhost" {
        return Ok(at_port(vec![Ipv4Addr::LOCALHOST.into()], port, protocol, None));
    }
    match service_named(inquiry, client, host)?.and_then(Lookup::found) {
        Some(service) if service.external_name.is_none() => {
            inquiry.blind_spot(format!(
                "no DNS query was sent; {host} is taken to mean Service {}",
                service.name
            ));
            Ok(of_service(client, service, port, protocol))
        }
        _ => {
            inquiry
                .blind_spot(format!("{host} cannot be resolved without a query; give its address instead"));
            Ok(Resolved::Unknown)
        }
    }
}

/// The address that an ExternalName Service holds in place of a name.
pub fn external_address(service: &Service) -> Option<IpAddr> {
    service.external_name.as_ref()?.trim_end_matches('.').parse().ok()
}

/// The Service that cluster DNS would take a name for, if the name has such a form.
pub fn service_named<'a>(
    inquiry: &Inquiry<'a>,
    client: &Client<'a>,
    host: &str,
) -> Step<Option<&'a Lookup<Service>>> {
    let name = match host.trim_end_matches('.').split('.').collect::<Vec<_>>()[..] {
        [name] => client.pod.map(|pod| Name::new(&pod.name.namespace, name)),
        [name, namespace] | [name, namespace, "svc", ..] => Some(Name::new(namespace, name)),
        _ => None,
    };
    name.map_or(Ok(None), |name| inquiry.ask_cluster(GetService { name }))
}

/// The node port that is meant, if the number is one, or if the client can reach no other address.
fn node_port(client: &Client, service: &Service, number: u16, protocol: Protocol) -> Option<u16> {
    let is_public = !service.load_balancer_ips.is_empty() || !service.external_ips.is_empty();
    match service.ports.iter().filter(|port| port.port == number).min_by_key(|port| port.protocol != protocol)
    {
        Some(port) => port.node_port.filter(|_| client.node.is_none() && !is_public),
        None => service.ports.iter().find_map(|port| port.node_port.filter(|own| *own == number)),
    }
}

fn of_service<'a>(client: &Client<'a>, service: &'a Service, port: u16, protocol: Protocol) -> Resolved<'a> {
    let public = [service.load_balancer_ips.as_slice(), &service.external_ips].concat();
    let addresses = if client.node.is_none() && !public.is_empty() {
        one_for(client, &public)
    } else if service.cluster_ips.is_empty() {
        service.endpoints.iter().filter(|endpoint| endpoint.ready).map(|endpoint| endpoint.address).collect()
    } else {
        one_for(client, &service.cluster_ips)
    };
    if addresses.is_empty() { Resolved::Empty(service) } else { at_port(addresses, port, protocol, None) }
}

fn at_port<'a>(
    addresses: Vec<IpAddr>,
    port: u16,
    protocol: Protocol,
    found: Option<Box<Found>>,
) -> Resolved<'a> {
    let addresses = addresses.into_iter().map(|address| SocketAddr::new(address, port)).collect();
    Resolved::Addresses { addresses, protocol, found }
}

/// The first address in a family that the client has.
fn one_for(client: &Client, addresses: &[IpAddr]) -> Vec<IpAddr> {
    let usable = addresses.iter().find(|address| client.address_for(**address).is_some());
    Vec::from_iter(usable.or(addresses.first()).copied())
}

fn pod_port(pod: &Pod, port: &PortRef, protocol: Option<Protocol>) -> Step<(u16, Protocol)> {
    let mut declared = pod.containers.iter().flat_map(|container| &container.ports);
    match port {
        PortRef::Number(number) => Ok((*number, protocol.unwrap_or_default())),
        PortRef::Name(name) => declared
            .find(|port| port.name.as_ref() == Some(name))
            .map(|port| (port.port, protocol.unwrap_or(port.protocol)))
            .ok_or_else(|| {
                Halt::Invalid(format!("pod {} declares no port named {name}; give a number", pod.name))
            }),
    }
}

fn service_port(
    service: &Service,
    port: Option<&PortRef>,
    protocol: Option<Protocol>,
) -> Step<(u16, Protocol)> {
    let is_meant = |candidate: &&ServicePort| match port {
        Some(PortRef::Number(number)) => candidate.port == *number,
        Some(PortRef::Name(name)) => candidate.name == *name,
        None => service.ports.iter().all(|other| other.port == candidate.port),
    };
    match (service.ports.iter().filter(is_meant).min_by_key(|candidate| candidate.protocol), port) {
        (Some(meant), _) => Ok((meant.port, protocol.unwrap_or(meant.protocol))),
        (None, Some(PortRef::Number(number))) => Ok((*number, protocol.unwrap_or_default())),
        (None, _) => {
            let ports = words::list(service.ports.iter().map(describe_port));
            let has = if ports.is_empty() { "lists no port".to_owned() } else { format!("has {ports}") };
            Err(Halt::Invalid(format!("Service {} {has}; name the port as svc/NAME:PORT", service.name)))
        }
    }
}

/// Like `80/TCP (http)`.
pub fn describe_port(port: &ServicePort) -> String {
    let name = if port.name.is_empty() { String::new() } else { format!(" ({})", port.name) };
    format!("{}/{}{name}", port.port, port.protocol)
}
