"""Writes made-up objects straight into the lab's etcd, which is many times quicker than by the API server.

fill FROM TO        adds the Services and Nodes with these numbers
churn SIZE          plays five minutes in the life of a cluster of that size
roll SIZE SECONDS   changes five Services' endpoints a second, for that long

It prints the API path of the last Node that it wrote.
"""

import base64
import json
import sys
import time
from collections.abc import Callable
from http.client import HTTPConnection

import made_up
from made_up import Json

FOLDERS = {
    "EndpointSlice": "endpointslices",
    "IPAddress": "ipaddresses",
    "Namespace": "namespaces",
    "Node": "minions",
    "Service": "services/specs",
}
BATCH = 25
LEAD = 500
# In five minutes each kubelet reports once. There are five changes of endpoints a second, and each minute
# a Node joins and a Service is made.
CHANGES_A_SECOND = 5
SLICE_CHANGES = 300 * CHANGES_A_SECOND
NEWCOMERS = 5

etcd = HTTPConnection("127.0.0.1", 2379, timeout=60)


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def put(each: Json) -> Json:
    metadata = each["metadata"]
    parts = ["/registry", FOLDERS[each["kind"]], metadata.get("namespace"), metadata["name"]]
    key, value = "/".join(filter(None, parts)), json.dumps(each, separators=(",", ":"))
    return {"requestPut": {"key": encoded(key), "value": encoded(value)}}


def write(objects: list[Json]) -> None:
    """They share one revision, so while watches are open there must be only one of a kind."""
    etcd.request("POST", "/v3/kv/txn", json.dumps({"success": [put(each) for each in objects]}))
    reply = etcd.getresponse()
    body = reply.read()
    if reply.status != 200:
        sys.exit(f"etcd answered {reply.status}: {body!r}")


def with_service(number: int, size: int) -> list[Json]:
    first = [made_up.namespace(number)] if number % made_up.SERVICES_IN_NAMESPACE == 0 else []
    return [*first, made_up.service(number), made_up.endpoint_slice(number, size)]


def fill(first: int, size: int) -> int:
    allocated = first
    for start in range(first, size, BATCH):
        # The API server repairs a Service whose address it has not yet seen allocated.
        while allocated < min(start + LEAD, size):
            write([made_up.allocation(number) for number in range(allocated, allocated + BATCH)])
            allocated += BATCH
        numbers = range(start, min(start + BATCH, size))
        write([each for number in numbers for each in with_service(number, size)])
        write([made_up.node(number, size) for number in numbers])
    return size - 1


def churn(size: int) -> int:
    changes = joined = 0
    for number in range(size):
        write([made_up.node(number, size)])
        if changes * size < SLICE_CHANGES * (number + 1):
            rollout, step = divmod(changes, made_up.ENDPOINTS)
            write([made_up.endpoint_slice(size - 1 - rollout, size, step + 1)])
            changes += 1
        if (joined + 1) * size <= NEWCOMERS * (number + 1):
            for ready in (False, True):
                write([made_up.node(size + joined, size, ready)])
            write([made_up.allocation(size + joined), *with_service(size + joined, size)])
            joined += 1
    return size + joined - 1


def roll(size: int, seconds: int) -> int:
    for change in range(seconds * CHANGES_A_SECOND):
        write([made_up.endpoint_slice(change % size, size, 1)])
        time.sleep(1 / CHANGES_A_SECOND)
    return size - 1


if __name__ == "__main__":
    numbers = [int(word) for word in sys.argv[2:]]
    tasks: dict[str, Callable[..., int]] = {"fill": fill, "churn": churn, "roll": roll}
    last = tasks[sys.argv[1]](*numbers)
    print(f"last: /api/v1/nodes/{made_up.node_name(last)}")
