"""What a case works with: one namespace in the cluster."""

import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from api import Api, path_of
from hosts import HERE, NODE_IP, PROXY_MODE, enter, on, pid_of, require

APPS = ["/usr/bin/python3", "-IS", str(HERE / "apps.py")]
HTTP = {"name": "http", "port": 80, "targetPort": 8080}
DUMP = {"iptables": "iptables-save", "nftables": "nft list table ip kube-proxy", "ipvs": "ipvsadm -Sn; ipset save"}
TASKS = "run/containerd/io.containerd.runtime.v2.task/k8s.io"


def is_ready(status: Any) -> bool:
    return any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", []))


class Lab:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.ns = f"shop-{secrets.token_hex(2)}"

    def open(self) -> None:
        """Start healthy: pod `client` on node1 reaches pod `web-0` on node2 through Service web, 80 to 8080."""
        self.api.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.ns}})
        require("the namespace has its account", lambda: self.get("serviceaccounts/default"))
        self.service("web")
        self.pod("client", "node1", app="client", wait=False)
        self.pod("web-0", "node2")
        self.await_status("client", is_ready)
        require("the client reaches its Service", lambda: self.attempt("client", "web:80") == "ok")

    def close(self) -> None:
        """Empty the namespace. The cluster runs no garbage collector that would."""
        for resource in ("services", "pods", "endpointslices", "networkpolicies"):
            self.api.request("DELETE", path_of(self.ns, resource))

    def get(self, resource: str) -> Any:
        return self.api.request("GET", path_of(self.ns, resource))

    def create(self, resource: str, name: str, spec: Any, **labels: str) -> None:
        body = {"metadata": {"name": name, "labels": labels}, "spec": spec}
        self.api.request("POST", path_of(self.ns, resource), body)

    def patch(self, resource: str, **body: Any) -> None:
        self.api.request("PATCH", path_of(self.ns, resource), body)

    def service(self, name: str, **spec: Any) -> None:
        self.create("services", name, {"selector": {"app": name}, "ports": [HTTP], **spec})

    def patch_service(self, name: str, **spec: Any) -> None:
        self.patch(f"services/{name}", spec=spec)

    def pod(
        self,
        name: str,
        node: str | None,
        *serve: str,
        app: str = "web",
        wait: bool = True,
        container: Any = None,
        **spec: Any,
    ) -> None:
        """Start a pod that serves, or only sleeps if it is a client. Its programs are the host's."""
        mounts = {"usr": "/usr", "here": str(HERE)}
        main = {
            "name": "app",
            "image": "lab.local/base:1",
            "command": ["/bin/sleep", "3600"] if app == "client" else [*APPS, "serve", *serve],
            "volumeMounts": [{"name": n, "mountPath": path, "readOnly": True} for n, path in mounts.items()],
            **(container or {}),
        }
        base = {
            "nodeName": node,
            "containers": [main],
            "volumes": [{"name": n, "hostPath": {"path": path}} for n, path in mounts.items()],
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 1,
        }
        self.create("pods", name, {**base, **spec}, app=app)
        if wait:
            self.await_status(name, is_ready)
        if wait and app != "client":
            # With no probe a pod is Ready before it listens. The server binds UDP last.
            port = int(dict(word.split("=") for word in serve).get("port", 8080))
            require(f"{name} listens", lambda: f":{port:04X} " in self.inside(name, "cat /proc/net/udp"))

    def remove_pod(self, name: str) -> None:
        self.api.request("DELETE", path_of(self.ns, f"pods/{name}"))
        require(f"{name} is gone", lambda: not self.get(f"pods/{name}"))

    def ip(self, pod: str) -> str:
        return str(self.get(f"pods/{pod}")["status"]["podIP"])

    def await_status(self, pod: str, holds: Callable[[Any], object]) -> None:
        require(f"{pod} has the status that the case needs", lambda: holds(self.get(f"pods/{pod}")["status"]))

    def await_rule(self, node: str, pattern: str) -> None:
        """Wait for kube-proxy, in any mode, so that the call fails for the reason that the case means."""
        require(f"a rule on {node} matches {pattern}", lambda: re.search(pattern, self.on(node, DUMP[PROXY_MODE])))

    def await_endpoint(self, pod: str) -> None:
        self.await_rule("node1", re.escape(self.ip(pod)) + r"(:| \. |/tcp/|/)8080")

    def on(self, host: str, script: str) -> str:
        return on(host, "sh", "-ec", script)

    def inside(self, pod: str, script: str) -> str:
        return self.run_in(pod, "/bin/sh", "-ec", script)

    def run_in(self, pod: str, *command: str) -> str:
        """Like kubectl exec, in a fraction of its time."""
        found = self.get(f"pods/{pod}")
        node = found["spec"]["nodeName"]
        container = found["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        pid = Path(f"/proc/{pid_of(node)}/root/{TASKS}/{container}/init.pid").read_text().strip()
        return on(node, *enter(pid), *command)

    def attempt(self, src: str, dst: str) -> str:
        """What a real client sees."""
        command = [*APPS, "call", dst]
        return on(src, *command) if src == "outside" or src in NODE_IP else self.run_in(src, *command)
