"""The benchmark's pods. They look like running database members, but no node runs them."""

import time
from concurrent.futures import ThreadPoolExecutor

from kubeapi import Client, Object

# Both consoles sort by namespace, so this one is at the top of the screen.
NAMESPACE = "a-bench"
PATH = f"/api/v1/namespaces/{NAMESPACE}/pods"
PORTS = {"database": 5432, "exporter": 9187}
WRITERS = 8


def name(index: int) -> str:
    """Three pods make a workload."""
    workload, ordinal = divmod(index, 3)
    return f"db{workload:05}-{ordinal}"


def container(container_name: str, workload: str) -> Object:
    port = PORTS[container_name]
    return {
        "name": container_name,
        "image": f"localhost/{container_name}:16.4",
        "ports": [{"containerPort": port}],
        "readinessProbe": {"tcpSocket": {"port": port}},
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        # A real pod's size is mostly its spec.
        "env": [{"name": f"SETTING_{number}", "value": f"{workload}-value-{number}"} for number in range(12)],
    }


def running(containers: list[Object]) -> Object:
    now = time.strftime("%FT%TZ", time.gmtime())
    conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
    started = {"ready": True, "restartCount": 0, "state": {"running": {"startedAt": now}}}
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in conditions],
        "containerStatuses": [
            started | {"name": c["name"], "image": c["image"], "imageID": c["image"]} for c in containers
        ],
    }


def create(api: Client, pod: str) -> None:
    workload, _, ordinal = pod.rpartition("-")
    labels = {
        "app.kubernetes.io/managed-by": "kubeblocks",
        "app.kubernetes.io/instance": workload,
        "apps.kubeblocks.io/component-name": "db",
        "kubeblocks.io/role": "leader" if ordinal == "0" else "follower",
    }
    containers = [container(container_name, workload) for container_name in PORTS]
    spec = {"containers": containers, "schedulerName": "none"}
    api.ensure(PATH, {"metadata": {"name": pod, "labels": labels}, "spec": spec})
    api.patch(f"{PATH}/{pod}/status", {"status": running(containers)})


def fill(count: int) -> None:
    """Leaves exactly count pods, and keeps those of an earlier run."""
    api = Client()
    api.ensure("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    api.ensure(f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts", {"metadata": {"name": "default"}})
    present = {pod["metadata"]["name"] for pod in api.items(PATH)}
    wanted = {name(index) for index in range(count)}
    for pod in present - wanted:
        api.delete(f"{PATH}/{pod}")

    def create_all(names: list[str]) -> None:
        own = Client()
        for pod in names:
            create(own, pod)

    missing = sorted(wanted - present)
    with ThreadPoolExecutor(WRITERS) as pool:
        for share in [pool.submit(create_all, missing[start::WRITERS]) for start in range(WRITERS)]:
            share.result()
