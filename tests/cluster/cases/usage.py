"""Pods that are hard to find or to probe from, the stream of failures, and the check of the whole cluster."""

from case import Call, Steps, case
from lab import HTTP, Lab


@case
def server_on_the_host_network(t: Lab) -> Steps:
    t.remove_pod("web-0")
    t.pod("web-1", "node2", "port=7070", hostNetwork=True)
    t.await_endpoint("web-1")
    yield Call("client", "web:80", "refused", "service-target-port-closed", ["web-1", "8080", "7070"], node="node2")
    t.patch_service("web", ports=[{**HTTP, "targetPort": 7070}])


@case
def client_that_keeps_crashing(t: Lab) -> Steps:
    t.pod("crasher", "node1", app="client", container={"command": ["/bin/false"]}, wait=False)
    t.await_status("crasher", lambda status: any(each["restartCount"] for each in status.get("containerStatuses", [])))
    t.patch_service("web", ports=[{**HTTP, "targetPort": 3000}])
    yield Call("crasher", "web:80", "refused", "service-target-port-closed", ["3000"], node="node2", witness="client")
    t.patch_service("web", ports=[HTTP])


@case
def tail_shows_a_recent_failure(t: Lab) -> Steps:
    t.patch_service("web", selector={"app": "wbe"})
    yield Call("client", "web:80", "refused", "service-selector-mismatch", ["wbe"], tailed=True)
    t.patch_service("web", selector={"app": "web"})


@case
def check_finds_a_healthy_cluster_sound(_: Lab) -> Steps:
    yield Call("client", "web:80", "ok", None, sound=True)
