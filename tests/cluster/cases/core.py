"""Services and sockets."""

from case import Call, Steps, case
from hosts import until
from lab import HTTP, Lab

NEVER_READY = {"readinessProbe": {"tcpSocket": {"port": 9999}, "periodSeconds": 1}}


@case
def healthy(t: Lab) -> Steps:
    yield Call("client", "web:80", "ok", None)


@case
def healthy_from_a_node(t: Lab) -> Steps:
    yield Call("node1", t.get("services/web")["spec"]["clusterIP"] + ":80", "ok", None)


@case
def port_not_on_the_service(t: Lab) -> Steps:
    """A pod calls its own Service on 443. It looks like a hairpin fault, and is not one."""
    t.patch_service("web", ports=[{**HTTP, "port": 60000}])
    yield Call("web-0", "web:443", "timeout|refused", "service-port-not-exposed", ["443", "60000"])
    t.patch_service("web", ports=[{**HTTP, "port": 443}])


@case
def udp_to_a_tcp_port(t: Lab) -> Steps:
    yield Call("client", "web:80/udp", "timeout|refused", "service-protocol-mismatch", ["TCP"])
    t.patch_service("web", ports=[{**HTTP, "protocol": "UDP"}])


@case
def service_without_a_selector(t: Lab) -> Steps:
    t.service("bare", selector=None)
    yield Call("client", "bare:80", "refused", "service-no-selector", ["bare"])
    t.patch_service("bare", selector={"app": "web"})


@case
def selector_typo(t: Lab) -> Steps:
    t.patch_service("web", selector={"app": "wbe"})
    yield Call("client", "web:80", "refused", "service-selector-mismatch", ["wbe", "web-0"])
    t.patch_service("web", selector={"app": "web"})


@case
def pods_fail_their_readiness_probe(t: Lab) -> Steps:
    t.remove_pod("web-0")
    t.pod("web-1", "node2", container=NEVER_READY, wait=False)
    t.await_status("web-1", lambda status: status["phase"] == "Running")
    yield Call("client", "web:80", "refused", "service-pods-not-ready", ["web-1", "9999"])
    t.pod("web-2", "node2")


@case
def pods_cannot_be_scheduled(t: Lab) -> Steps:
    t.remove_pod("web-0")
    t.pod("web-1", None, container={"resources": {"requests": {"memory": "900Gi"}}}, wait=False)
    t.await_status("web-1", lambda status: "Unschedulable" in str(status))
    yield Call("client", "web:80", "refused", "service-pods-pending", ["web-1", "Insufficient memory"])
    t.pod("web-2", "node2")


@case
def wrong_target_port(t: Lab) -> Steps:
    t.patch_service("web", ports=[{**HTTP, "targetPort": 3000}])
    yield Call("client", "web:80", "refused", "service-target-port-closed", ["3000", "8080"], node="node2")
    t.patch_service("web", ports=[HTTP])


@case
def named_target_port_that_no_pod_declares(t: Lab) -> Steps:
    t.patch_service("web", ports=[{**HTTP, "targetPort": "metrics"}])
    yield Call("client", "web:80", "refused", "service-named-port-missing", ["metrics"])
    t.patch_service("web", ports=[HTTP])


@case
def nothing_listens_on_localhost(t: Lab) -> Steps:
    yield Call("web-0", "127.0.0.1:50001", "refused", "port-closed", ["50001", "8080"], node="node2")
    t.remove_pod("web-0")
    t.pod("web-0", "node2", "port=50001")


@case
def server_bound_to_loopback(t: Lab) -> Steps:
    t.remove_pod("web-0")
    t.pod("web-1", "node2", "bind=127.0.0.1")
    t.await_endpoint("web-1")
    yield Call("client", "web:80", "refused", "listener-loopback-only", ["127.0.0.1", "web-1"], node="node2")
    t.remove_pod("web-1")
    t.pod("web-2", "node2")


@case
def server_stopped_accepting(t: Lab) -> Steps:
    t.remove_pod("web-0")
    t.pod("web-1", "node2", "stalled=yes")
    until(lambda: t.attempt("client", "web:80") == "timeout")
    yield Call("client", "web:80", "timeout", "accept-queue-full", ["web-1"], node="node2")
    t.remove_pod("web-1")
    t.pod("web-2", "node2")
