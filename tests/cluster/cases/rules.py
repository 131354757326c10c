"""Firewall rules, kube-proxy's rules and network policies."""

from case import Call, Steps, case
from hosts import NODE_IP, OUTSIDE, PROXY_MODE
from lab import Lab


def blocked(t: Lab, tool: str, host: str, rule: str, sees: str, names: list[str]) -> Steps:
    t.on(host, f"{tool} -I {rule}")
    yield Call("client", "web:80", sees, "firewall-rule", names, node=host)
    t.on(host, f"{tool} -D {rule}")


@case
def iptables_rule_on_the_far_node(t: Lab) -> Steps:
    rule = "FORWARD -p tcp --dport 8080 -m comment --comment audit-4711 -j DROP"
    yield from blocked(t, "iptables-nft", "node2", rule, "timeout", ["audit-4711", "FORWARD"])


@case
def legacy_rule_that_iptables_save_does_not_show(t: Lab) -> Steps:
    # IPVS sends a Service's packets on as if the node had made them.
    chain = "OUTPUT" if PROXY_MODE == "ipvs" else "FORWARD"
    rule = f"{chain} -p tcp -m multiport --dports 22,8000:8100 -j DROP"
    yield from blocked(t, "iptables-legacy", "node1", rule, "timeout", ["8000:8100", "legacy"])


@case
def reject_rule(t: Lab) -> Steps:
    rule = "FORWARD -p tcp --dport 8080 -j REJECT --reject-with icmp-host-prohibited"
    yield from blocked(t, "iptables-nft", "node2", rule, "unreachable", ["icmp-host-prohibited"])


@case
def only_the_reply_is_dropped(t: Lab) -> Steps:
    rule = "FORWARD -p tcp --sport 8080 -m comment --comment replies -j DROP"
    yield from blocked(t, "iptables-nft", "node1", rule, "timeout", ["replies"])


@case
def ipset_rule(t: Lab) -> Steps:
    t.on("node2", f"ipset -! create banned hash:net; ipset -! add banned {t.ip('client')}")
    rule = "FORWARD -p tcp --dport 8080 -m set --match-set banned src -j DROP"
    yield from blocked(t, "iptables-nft", "node2", rule, "timeout", ["banned"])


@case
def nftables_rule_among_decoys(t: Lab) -> Steps:
    t.on(
        "node2",
        """nft -f - <<E
table inet site {
    set closed { type ipv4_addr . inet_service; flags interval; elements = { 10.244.2.0/24 . 8080 }; }
    chain vet {
        tcp dport 8080 ip saddr 10.9.0.0/16 drop comment "decoy-before"
        ip daddr . tcp dport @closed drop comment "the-one"
        tcp dport 8080 drop comment "decoy-after"
    }
    chain sift { type filter hook forward priority 10; ct state vmap { established : accept, new : jump vet }; }
}
E""",
    )
    yield Call(
        "client", "web:80", "timeout", "firewall-rule", ["the-one", "vet", "site"], never=["decoy"], node="node2"
    )
    t.on("node2", "nft delete table inet site")


@case
def forward_policy_is_drop(t: Lab) -> Steps:
    """What starting Docker on a node does."""
    t.on("node2", "iptables -P FORWARD DROP")
    yield Call("client", t.ip("web-0") + ":8080", "timeout", "firewall-default-policy", ["FORWARD"], node="node2")
    t.on("node2", "iptables -P FORWARD ACCEPT")


@case
def redirect_to_a_sidecar_that_is_not_up(t: Lab) -> Steps:
    t.inside("client", "iptables-nft -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 15001")
    yield Call("client", "web:80", "refused", "redirect-port-closed", ["15001"], node="node1")
    t.inside("client", "iptables-nft -t nat -F OUTPUT")


@case
def external_policy_local_without_a_local_pod(t: Lab) -> Steps:
    t.patch_service("web", type="NodePort", externalTrafficPolicy="Local")
    target = f"{NODE_IP['node1']}:{t.get('services/web')['spec']['ports'][0]['nodePort']}"
    yield Call(
        "outside", target, "timeout", "service-no-local-endpoints", ["externalTrafficPolicy", "node2"], node="node1"
    )
    t.patch_service("web", externalTrafficPolicy="Cluster")


@case
def internal_policy_local_without_a_local_pod(t: Lab) -> Steps:
    t.patch_service("web", internalTrafficPolicy="Local")
    sees = "refused" if PROXY_MODE == "ipvs" else "timeout"
    yield Call("client", "web:80", sees, "service-no-local-endpoints", ["internalTrafficPolicy"], node="node1")
    t.patch_service("web", internalTrafficPolicy="Cluster")


@case
def client_outside_the_source_ranges(t: Lab) -> Steps:
    t.patch_service("web", type="LoadBalancer", loadBalancerSourceRanges=["198.51.100.0/24"])
    t.patch("services/web/status", status={"loadBalancer": {"ingress": [{"ip": "192.0.2.10"}]}})
    t.on("outside", f"ip route replace 192.0.2.10 via {NODE_IP['node1']}")
    t.await_rule("node1", "198.51.100.0/24")
    yield Call("outside", "192.0.2.10:80", "timeout", "service-source-range-blocked", ["198.51.100.0/24"], node="node1")
    t.patch_service("web", loadBalancerSourceRanges=[f"{OUTSIDE}/32"])


@case
def kube_proxy_has_stopped_syncing(t: Lab) -> Steps:
    proxy = t.on("node1", "pgrep -x kube-proxy")
    old = t.ip("web-0")
    t.on("node1", f"kill -STOP {proxy}")
    try:
        t.pod("web-1", "node2")
        t.remove_pod("web-0")
        yield Call("client", "web:80", "unreachable|timeout", "service-rules-stale", [old], node="node1")
    finally:
        t.on("node1", f"kill -CONT {proxy}")


def deny_ingress(t: Lab) -> None:
    spec = {"podSelector": {"matchLabels": {"app": "web"}}, "policyTypes": ["Ingress"]}
    t.create("networkpolicies", "lock-down", spec)


@case
def policy_that_nothing_enforces(t: Lab) -> Steps:
    deny_ingress(t)
    yield Call("client", "web:80", "ok", None, also="network-policy-not-enforced")


@case
def policy_denies_ingress(t: Lab) -> Steps:
    """The lab has no policy engine, so the case writes rules named the way kube-router names its own."""
    deny_ingress(t)
    chain = "KUBE-POD-FW-6ZQ2V4KXW7T3MB5N"
    jump = f"FORWARD -d {t.ip('web-0')} -j {chain}"
    t.on("node2", f"iptables -N {chain}; iptables -A {chain} -j REJECT; iptables -I {jump}")
    yield Call("client", "web:80", "refused", "network-policy-denied", ["lock-down"], node="node2")
    t.on("node2", f"iptables -D {jump}; iptables -F {chain}; iptables -X {chain}")
