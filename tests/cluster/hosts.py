"""The hosts that cluster.sh starts, and how to run a command on one."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

HERE = Path(__file__).resolve().parent
STATE = Path(os.environ.get("LAB", "/lab/cluster"))
PATIENCE = int(os.environ.get("PATIENCE", "1"))
PROXY_MODE = os.environ.get("PROXY_MODE", "iptables")
OUTSIDE = "172.30.0.100"
NODE_IP = {"node1": "172.30.0.11", "node2": "172.30.0.12"}

T = TypeVar("T")
Done = subprocess.CompletedProcess[str]


class LabError(Exception):
    """The cluster did not do what a case needs."""


def run(*command: str, check: bool = True) -> Done:
    try:
        done = subprocess.run(command, text=True, capture_output=True, timeout=180 * PATIENCE, check=False)
    except subprocess.TimeoutExpired as error:
        raise LabError(str(error)) from error
    if check and done.returncode:
        raise LabError(f"{' '.join(command)}: {done.stderr.strip()}")
    return done


def cluster(*args: str) -> None:
    run(str(HERE / "cluster.sh"), *args)


def kubectl(*args: str, check: bool = True) -> Done:
    return run(f"{os.environ['K8S_BIN']}/kubectl", f"--kubeconfig={STATE}/admin.conf", *args, check=check)


def pid_of(host: str) -> str:
    return (STATE / host / "pid").read_text().strip()


def enter(pid: str) -> list[str]:
    """The start of a command that runs in the namespaces of a process."""
    return ["nsenter", "--target", pid, "--net", "--mount", "--uts", "--pid"]


def on(host: str, *command: str) -> str:
    return run(*enter(pid_of(host)), *command).stdout.strip()


def until(condition: Callable[[], T], seconds: float = 30) -> T:
    """Poll until the result is true or time is up, and return the last result."""
    deadline = time.monotonic() + seconds * PATIENCE
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return result


def require(what: str, condition: Callable[[], object], seconds: float = 30) -> None:
    if not until(condition, seconds):
        raise LabError(f"gave up waiting until {what}")


def print_end(log: Path, lines: int) -> None:
    print(f"--- {log}", *log.read_text(errors="replace").splitlines()[-lines:], sep="\n")
