"""Installs tracer and asks it questions, the way a user would."""

import json
from pathlib import Path
from typing import Any

from api import Api, path_of
from case import Call
from hosts import HERE, NODE_IP, OUTSIDE, STATE, Done, cluster, kubectl, print_end, require
from lab import Lab

MANIFEST = HERE.parent.parent / "deploy/tracer.yaml"


def install(api: Api, image: Path) -> None:
    cluster("load", str(image))
    kubectl("apply", "-f", str(MANIFEST))

    def all_ready() -> bool:
        status = api.request("GET", path_of("tracer", "daemonsets/tracer"))["status"]
        return bool(status["numberReady"] == len(NODE_IP))

    require("every node's agent is ready", all_ready, 60)


def tracer(*args: str) -> Done:
    """Ask through whichever agent kubectl picks."""
    return kubectl("-n", "tracer", "exec", "ds/tracer", "--", "tracer", *args, check=False)


def explain(lab: Lab, call: Call, output: str) -> Done:
    src = OUTSIDE if call.src == "outside" else f"node/{call.src}" if call.src in NODE_IP else f"{lab.ns}/{call.src}"
    return tracer("explain", src, call.dst, "-o", output)


def report(lab: Lab, call: Call) -> tuple[int, Any]:
    done = explain(lab, call, "json")
    try:
        return done.returncode, json.loads(done.stdout)
    except ValueError:
        return done.returncode, {"verdict": f"no JSON ({done.stderr.strip()[:200]})", "findings": []}


def tail_shows(lab: Lab, call: Call) -> bool:
    lines = map(json.loads, tracer("tail", "--since", "2m", "--no-follow", "-o", "json").stdout.splitlines())
    return any(line["code"] == call.code and f"{lab.ns}/{call.src}" in str(line["src"]) for line in lines)


def judge_check() -> list[str]:
    """Say what is wrong with `tracer check` on a healthy cluster."""
    done = tracer("check", "-o", "json")
    report = json.loads(done.stdout)
    worked = {(cell["from"], cell["goal"]) for cell in report["cells"] if cell["state"] == "ok"}
    wanted = {(node, goal) for node in NODE_IP for goal in ("pod", "service", "dns")}
    faults = [f"check does not pass {goal} from {node}" for node, goal in sorted(wanted - worked)]
    faults += [f"check raises {each['code']}" for each in report["findings"]]
    if done.returncode:
        faults.append(f"check exits with {done.returncode}")
    if faults:
        print(tracer("check").stdout)
    return faults


def print_text(lab: Lab, call: Call) -> None:
    done = explain(lab, call, "text")
    print(done.stdout + done.stderr)


def print_logs() -> None:
    for log in sorted(STATE.glob("node*/var/log/pods/tracer_*/*/*.log")):
        print_end(log, 30)
