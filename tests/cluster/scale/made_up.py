"""A large cluster's objects, with the fields that kubelets, controllers and the API server give real ones."""

import hashlib
import random
import uuid
from datetime import UTC, datetime
from ipaddress import IPv4Address
from typing import Any

Json = dict[str, Any]

ENDPOINTS = 10
SERVICES_IN_NAMESPACE = 50
# A node lists the images that all nodes run, and those of its own pods, past and present.
SHARED_IMAGES = 10
OWN_IMAGES = 20
ZONES = ["eu-west-1a", "eu-west-1b", "eu-west-1c"]
CONDITIONS = [
    ("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
    ("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    ("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    ("Ready", "True", "KubeletReady", "kubelet is posting ready status"),
]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def uid(*parts: object) -> str:
    return str(uuid.UUID(digest(*parts)[:32]))


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def fields(value: object) -> Json:
    """The value as managedFields records it."""
    if isinstance(value, dict):
        return {".": {}} | {f"f:{key}": fields(inner) for key, inner in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict) and "type" in value[0]:
        return {f'k:{{"type":"{item["type"]}"}}': fields(item) for item in value}
    return {}


def stored(version: str, kind: str, manager: str, metadata: Json, **body: object) -> Json:
    managed = {"manager": manager, "operation": "Update", "apiVersion": version, "time": now()}
    managed_fields = {"fieldsType": "FieldsV1", "fieldsV1": fields({"metadata": metadata} | body)}
    system = {"uid": uid(kind, metadata["name"]), "creationTimestamp": now()}
    metadata = metadata | system | {"managedFields": [managed | managed_fields]}
    return {"apiVersion": version, "kind": kind, "metadata": metadata} | body


def node_address(number: int) -> IPv4Address:
    return IPv4Address("10.127.0.1") + number


def node_name(number: int) -> str:
    return f"ip-{str(node_address(number)).replace('.', '-')}.eu-west-1.compute.internal"


def pod_range(number: int) -> IPv4Address:
    return IPv4Address("10.128.0.0") + number * 256


def image(number: int) -> Json:
    name, sha = f"registry.example/team-{number % 100}/app-{number}", digest("image", number)
    return {"names": [f"{name}@sha256:{sha}", f"{name}:v1.{number % 40}.0"], "sizeBytes": int(sha[:7], 16)}


def node(number: int, size: int, ready: bool = True) -> Json:
    name, zone = node_name(number), ZONES[number % len(ZONES)]
    labels = {
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "m6i.2xlarge",
        "example.com/nodegroup": f"pool-{number % 20}",
        "topology.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": zone,
    }
    annotations = {
        "node.alpha.kubernetes.io/ttl": "60",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }
    resources = {"cpu": "8", "ephemeral-storage": "104845292Ki", "memory": "32386520Ki", "pods": "110"}
    times = {"lastHeartbeatTime": now(), "lastTransitionTime": "2025-03-01T08:00:00Z"}
    images = [*range(SHARED_IMAGES), *random.Random(number).sample(range(SHARED_IMAGES, size), OWN_IMAGES)]
    status = {
        "addresses": [
            {"type": "InternalIP", "address": str(node_address(number))},
            {"type": "Hostname", "address": name},
        ],
        "capacity": resources,
        "allocatable": resources,
        "conditions": [
            {"type": kind, "status": state if ready else "False", "reason": reason, "message": text} | times
            for kind, state, reason, text in CONDITIONS
        ],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "images": sorted(map(image, images), key=lambda each: -each["sizeBytes"]),
        "nodeInfo": {
            "machineID": digest("machine", number)[:32],
            "systemUUID": uid("system", number),
            "bootID": uid("boot", number),
            "kernelVersion": "6.12.0",
            "osImage": "Debian GNU/Linux 13 (trixie)",
            "containerRuntimeVersion": "containerd://2.1.4",
            "kubeletVersion": "v1.34.3",
            "operatingSystem": "linux",
            "architecture": "amd64",
        },
    }
    spec = {
        "podCIDR": f"{pod_range(number)}/24",
        "podCIDRs": [f"{pod_range(number)}/24"],
        "providerID": f"cloud:///{zone}/i-{digest('instance', number)[:17]}",
    }
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    return stored("v1", "Node", "kubelet", metadata, spec=spec, status=status)


def namespace_of(number: int) -> str:
    return f"team-{number // SERVICES_IN_NAMESPACE}"


def namespace(number: int) -> Json:
    return stored("v1", "Namespace", "kubectl", {"name": namespace_of(number)}, status={"phase": "Active"})


def service_address(number: int) -> str:
    return str(IPv4Address("10.43.16.0") + number)


def app_labels(number: int) -> Json:
    return {"app.kubernetes.io/name": f"app-{number}", "app.kubernetes.io/managed-by": "Helm"}


def service(number: int) -> Json:
    metadata = {"name": f"app-{number}", "namespace": namespace_of(number), "labels": app_labels(number)}
    spec = {
        "type": "ClusterIP",
        "clusterIP": service_address(number),
        "clusterIPs": [service_address(number)],
        "ipFamilies": ["IPv4"],
        "ipFamilyPolicy": "SingleStack",
        "internalTrafficPolicy": "Cluster",
        "sessionAffinity": "None",
        "selector": {"app.kubernetes.io/name": f"app-{number}"},
        "ports": [{"name": "http", "protocol": "TCP", "port": 80, "targetPort": 8080}],
    }
    return stored("v1", "Service", "helm", metadata, spec=spec)


def allocation(number: int) -> Json:
    """The record of a Service's address, which the API server would otherwise write."""
    labels = {
        "ipaddress.kubernetes.io/ip-family": "IPv4",
        "ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io",
    }
    parent = {"group": "", "resource": "services", "namespace": namespace_of(number), "name": f"app-{number}"}
    metadata = {"name": service_address(number), "labels": labels}
    return stored("networking.k8s.io/v1", "IPAddress", "kube-apiserver", metadata, spec={"parentRef": parent})


def endpoint(number: int, place: int, size: int, generation: int) -> Json:
    pod = digest("pod", number, place, generation)
    host = int(pod[:8], 16) % size
    name = f"app-{number}-{digest('template', number)[:9]}-{pod[8:13]}"
    return {
        "addresses": [str(pod_range(host) + 2 + int(pod[13:17], 16) % 250)],
        "conditions": {"ready": True, "serving": True, "terminating": False},
        "targetRef": {"kind": "Pod", "namespace": namespace_of(number), "name": name, "uid": uid(pod)},
        "nodeName": node_name(host),
        "zone": ZONES[host % len(ZONES)],
    }


def endpoint_slice(number: int, size: int, replaced: int = 0) -> Json:
    """The first `replaced` of its pods are new."""
    name = f"app-{number}"
    owner = {"apiVersion": "v1", "kind": "Service", "name": name, "uid": uid("Service", name)}
    labels = {
        "kubernetes.io/service-name": name,
        "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
    }
    metadata = {
        "name": f"{name}-{digest('slice', number)[:5]}",
        "generateName": f"{name}-",
        "namespace": namespace_of(number),
        "labels": labels | app_labels(number),
        "annotations": {"endpoints.kubernetes.io/last-change-trigger-time": now()},
        "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
    }
    return stored(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        "kube-controller-manager",
        metadata,
        addressType="IPv4",
        ports=[{"name": "http", "protocol": "TCP", "port": 8080}],
        endpoints=[endpoint(number, place, size, int(place < replaced)) for place in range(ENDPOINTS)],
    )
