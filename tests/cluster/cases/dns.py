"""Lookups that depend on the resolv.conf that a real kubelet writes."""

from case import Call, Steps, case
from hosts import OUTSIDE
from lab import Lab


@case
def dns_policy_default(t: Lab) -> Steps:
    t.pod("job", "node1", app="client", dnsPolicy="Default")
    yield Call("job", f"web.{t.ns}.svc:80", "dns-failure", "dns-wrong-resolver", ["dnsPolicy", OUTSIDE])
    t.remove_pod("job")
    t.pod("job", "node1", app="client")


@case
def host_network_without_cluster_dns(t: Lab) -> Steps:
    t.pod("job", "node2", app="client", hostNetwork=True)
    yield Call("job", "web:80", "dns-failure", "dns-wrong-resolver", ["ClusterFirstWithHostNet"])
    t.remove_pod("job")
    t.pod("job", "node2", app="client", hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet")
