"""The watch function's peak memory, which sets what its hours cost: python -m benchmarks.watch_memory

The real handler reads a real API server, with moto as AWS. For each kind of pod, one process watches while the pods are
created and marked unschedulable, and another then lists them twice, as a warm function does. A figure is taken only
once the process has announced the pods. The arguments, if any, choose among the kinds.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rig.account import CLUSTER, Account, moto_account
from rig.cluster import NODES, PODS, Cluster, Json, gpu_pod
from rig.control_plane import control_plane, find_binaries

PATIENCE_SECONDS = 300
UNSCHEDULABLE = {"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}}
# On EKS the function also holds an EKS client.
FUNCTION = """
import sys
from gpuscaler.handlers.watch import BoundedTransport, dependencies, handler
from rig.function import Context
dependencies(BoundedTransport)[0].aws.eks
while True:
    handler({}, Context(timeout=int(sys.argv[1])))
"""


def node(index: int) -> Json:
    """Build a Node with the 50 images that a kubelet reports at most, and as many labels as feature discovery gives."""
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{number}": "true" for number in range(100)}
    names = [f"registry.example/team/image-{number}" for number in range(50)]
    images = [{"names": [f"{name}@sha256:{index:064}", f"{name}:v1"], "sizeBytes": 10**9} for name in names]
    labels["node.kubernetes.io/instance-type"] = "g4dn.xlarge"
    return {"metadata": {"name": f"node-{index}", "labels": labels}, "status": {"images": images}}


def variables(count: int, value: str = "x" * 40) -> Json:
    """Build a spec whose container has this many environment variables."""
    (container,) = gpu_pod("")["spec"]["containers"]
    return {"containers": [container | {"env": [{"name": f"V{number}", "value": value} for number in range(count)]}]}


def affinity(index: int) -> Json:
    """Build a spec with a large affinity that no other pod has."""
    hosts = [f"ip-10-{index}-{number}.internal" for number in range(3800)]
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": hosts}]}
    return {
        "affinity": {
            "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
        }
    }


# By name: how many pods there are, how many of them the watch must announce, and the spec of each.
KINDS: dict[str, tuple[int, int, Callable[[int], Json]]] = {
    "7KB": (2000, 2000, lambda _: variables(48)),
    "31KB": (2000, 2000, lambda _: variables(240)),
    "100KB": (2000, 2000, lambda _: variables(790)),
    "100KB-affinity": (1000, 1000, affinity),
    # Short strings take the most memory for their bytes, and this is just under the size that the watch decodes.
    "1MB": (4, 4, lambda _: {"containers": [variables(0)["containers"][0] | {"args": ["ab"] * 205_000}]}),
    # JSON takes six bytes for each "<".
    "8MB": (40, 20, lambda index: variables(1, "<" * (1_400_000 if index % 2 == 0 else 1))),
}


def add_pod(cluster: Cluster, name: str, spec: Json) -> None:
    cluster.create(PODS, gpu_pod(name, schedulerName="none", **spec))
    cluster.patch(f"{PODS}/{name}/status", UNSCHEDULABLE)


class Function:
    """A process that runs the watch handler, and the queue that it sends to."""

    def __init__(self, account: Account, queue: str, process: "subprocess.Popen[bytes]") -> None:
        self._sqs, self._queue, self._process = account.sqs, queue, process

    def await_pods(self, count: int) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while count > 0:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"the watch did not announce {count} of the pods")
            reply = self._sqs.receive_message(QueueUrl=self._queue, MaxNumberOfMessages=10, VisibilityTimeout=3600)
            bodies = [json.loads(message["Body"]) for message in reply.get("Messages", ())]
            count -= sum(body["count"] for body in bodies if body["kind"] == "unschedulable-pod")
            time.sleep(0.5)

    def peak_mib(self) -> float:
        lines = Path(f"/proc/{self._process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


@contextmanager
def function(account: Account, timeout: int) -> Iterator[Function]:
    queue = account.sqs.create_queue(QueueName=f"events-{timeout}")["QueueUrl"]
    environment = account.environment() | {
        "GPUSCALER_SETTINGS": json.dumps({"cluster": CLUSTER, "kubeconfigSecret": "kubeconfig"}),
        "GPUSCALER_QUEUE_URL": queue,
        "GPUSCALER_DEAD_LETTER_URL": queue,
        "POWERTOOLS_LOG_LEVEL": "ERROR",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-c", FUNCTION, str(timeout)]
    with subprocess.Popen(command, env=environment) as process:
        try:
            yield Function(account, queue, process)
        finally:
            process.kill()


def measure(kind: str, nodes: int, most_pods: int) -> str:
    usual, announced, spec = KINDS[kind]
    count = min(usual, most_pods)
    announced = announced * count // usual
    with (
        TemporaryDirectory() as scratch,
        control_plane(find_binaries(), Path(scratch)) as plane,
        moto_account(Path(scratch)) as account,
        ThreadPoolExecutor(4) as threads,
    ):
        cluster = plane.connect()
        account.add_group("t4", "g4dn.xlarge")
        account.secrets.create_secret(Name="kubeconfig", SecretString=plane.kubeconfig())
        list(threads.map(lambda index: cluster.create(NODES, node(index)), range(nodes)))
        add_pod(cluster, "first", {})
        with function(account, timeout=900) as streaming:
            streaming.await_pods(1)
            list(threads.map(lambda index: add_pod(cluster, f"pod-{index}", spec(index)), range(count)))
            streaming.await_pods(announced)
            in_stream = streaming.peak_mib()
        with function(account, timeout=15) as listing:
            listing.await_pods(2 * (announced + 1))
            in_list = listing.peak_mib()
        size = len(json.dumps(cluster.get(f"{PODS}/pod-0"), separators=(",", ":")).replace("<", "\\u003c")) / 1000
    return f"{kind}: {count} pods of {size:.0f} KB: {in_list:.0f} MiB in the list, {in_stream:.0f} MiB in the stream"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("kinds", nargs="*", default=list(KINDS), help=", ".join(KINDS))
    parser.add_argument("--nodes", type=int, default=1100)
    parser.add_argument("--pods", type=int, default=2000, help="the most pods of a kind")
    arguments = parser.parse_args()
    for chosen in arguments.kinds:
        print(measure(chosen, arguments.nodes, arguments.pods), flush=True)
