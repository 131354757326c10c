"""The chart, the plugin and the doctor."""

import json
import tempfile
from pathlib import Path
from typing import Any

import agents
import leftovers
from api import path_of
from case import Call, Steps, case
from hosts import NODE_IP, Done, LabError, kubectl, require
from lab import Lab

HEALTHY = Call("client", "web:80", "ok", None)


def expect(holds: object, what: object) -> None:
    if not holds:
        raise LabError(f"unexpected: {what}")


def expect_end(done: Done, status: int, *texts: str) -> None:
    is_clean = "command terminated" not in done.stderr
    expect(done.returncode == status and is_clean and all(text in done.stdout for text in texts), done)


def examined() -> list[Any]:
    done = agents.plugin("doctor", "-o", "json")
    expect_end(done, 0)
    return list(json.loads(done.stdout)["nodes"])


@case
def plugin_brings_back_the_status_and_the_files(t: Lab) -> Steps:
    t.patch_service("web", selector={"app": "wbe"})
    yield Call("client", "web:80", "refused", "service-selector-mismatch")
    with tempfile.TemporaryDirectory() as folder:
        snapshot, capture = Path(folder, "a b.json"), Path(folder, "flow.pcapng")
        done = agents.plugin("explain", "-n", t.ns, "client", "web:80", f"--save={snapshot}", f"--pcap={capture}")
        expect_end(done, 1, "error[service-selector-mismatch]")
        expect(json.loads(snapshot.read_text())["evidence"], "the snapshot is empty")
        expect(capture.read_bytes().startswith(b"\n\r\r\n"), "the capture is no pcapng file")
    t.patch_service("web", selector={"app": "web"})


@case
def doctor_says_why_an_agent_cannot_start(t: Lab) -> Steps:
    def crashed() -> list[str]:
        pods = t.api.request("GET", path_of("tracer", "pods"))["items"]
        # Until it has restarted a container, the kubelet may still report the first run as going on.
        ends = {
            pod["spec"]["nodeName"]: [each["lastState"] for each in pod["status"].get("containerStatuses", [])]
            for pod in pods
            if "nodeName" in pod["spec"]
        }
        return [node for node, last in ends.items() if "invalid value" in json.dumps(last)]

    # The rollout stops at the first node, so the other keeps its agent.
    kubectl("-n", "tracer", "set", "env", "ds/tracer", "TRACER_HOOKS=xdp")
    try:
        require("an agent has crashed", crashed, 60)
        node, why = crashed()[0], "invalid value 'xdp'"
        expect_end(agents.plugin("doctor"), 1, f"peer port on {node}", why)
        expect_end(agents.plugin("doctor", "--agent", node), 1, "No agent is ready", why)
    finally:
        kubectl("-n", "tracer", "set", "env", "ds/tracer", "TRACER_HOOKS-")
        agents.await_rollout(t.api)
    yield HEALTHY


@case
def helm_installs_upgrades_and_leaves_nothing(t: Lab) -> Steps:
    def ca() -> Any:
        return t.api.request("GET", path_of("tracer", "secrets/tracer-ca")).get("data")

    def is_on_record() -> bool:
        done = agents.tracer("tail", "--no-follow", "-n", t.ns, "--port", "81", "-o", "json")
        expect(done.returncode == 0, done)
        return any(json.loads(line)["code"] == "service-port-not-exposed" for line in done.stdout.splitlines())

    try:
        with leftovers.cleaners():
            t.attempt("client", "web:81")
            require("the failure is on record", is_on_record, 30)
            first = ca()

            agents.helm("upgrade", "tracer", agents.CHART, "--set=probes=false,history.size=8Mi")
            agents.await_rollout(t.api)
            expect(first and ca() == first, "the upgrade changed the agents' CA")
            nodes = examined()
            expect([node["probes"] for node in nodes] == [False] * len(NODE_IP), nodes)
            expect(is_on_record(), "the upgrade lost the history")
            present = leftovers.on_nodes()
            expect(all(present[kind] for kind in ("processes", "programs", "files", "histories")), present)

            expect_end(agents.plugin("erase-history"), 0, f"{len(NODE_IP)} nodes")
            refused = agents.plugin("uninstall")
            expect(refused.returncode == 2 and "Helm release tracer" in refused.stderr, refused)
            agents.helm("uninstall", "tracer")
            left = leftovers.after_removal(t.api)
            expect(not left, left)

            expect_end(agents.plugin("install"), 0, "daemonset/tracer applied")
            agents.await_rollout(t.api)
            expect(not is_on_record(), "the erased history is back")
            expect_end(agents.plugin("uninstall"), 0, "namespace/tracer deleted")
            left = leftovers.after_removal(t.api, but_for="histories")
            kept = sorted(Path(each).name for each in leftovers.histories())
            expect(not left and kept == sorted(["edges", "history"] * len(NODE_IP)), (left, kept))
    finally:
        agents.helm(
            "upgrade", "--install", "--reset-values", "--take-ownership", "--force-conflicts", "tracer", agents.CHART
        )
    agents.await_rollout(t.api)
    yield HEALTHY
