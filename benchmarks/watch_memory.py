"""The watch function's peak memory, which sets what its hours cost: python -m benchmarks.watch_memory

The real handler lists and watches a real API server, with moto as AWS. Its peak comes when it reads a page of a list.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rig.account import CLUSTER, moto_account
from rig.cluster import NODES, PODS, Json, gpu_pod
from rig.control_plane import control_plane, find_binaries

SIZES = ((20, 20), (200, 200), (1100, 1100))
# Two invocations, as a warm function has. On EKS it also holds an EKS client.
FUNCTION = """
from gpuscaler.handlers.watch import PAGE_SIZE, handler, wired
from rig.function import Context
wired(PAGE_SIZE)[0].aws.eks
for _ in range(2):
    handler({}, Context(timeout=14))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def node(index: int) -> Json:
    """Build a Node with the 50 images that a kubelet reports at most, and as many labels as feature discovery gives."""
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{number}": "true" for number in range(100)}
    names = [f"registry.example/team/image-{number}" for number in range(50)]
    images = [{"names": [f"{name}@sha256:{index:064}", f"{name}:v1"], "sizeBytes": 10**9} for name in names]
    labels["node.kubernetes.io/instance-type"] = "g4dn.xlarge"
    return {"metadata": {"name": f"node-{index}", "labels": labels}, "status": {"images": images}}


def pod(index: int) -> Json:
    made = gpu_pod(f"pod-{index}")
    made["spec"]["containers"][0]["env"] = [{"name": f"SETTING_{number}", "value": "x" * 40} for number in range(40)]
    return made


def main() -> None:
    with (
        TemporaryDirectory() as scratch,
        control_plane(find_binaries(), Path(scratch)) as plane,
        moto_account(Path(scratch)) as account,
        ThreadPoolExecutor(8) as threads,
    ):
        cluster, had = plane.connect(), (0, 0)
        account.add_group("t4", "g4dn.xlarge")
        account.secrets.create_secret(Name="kubeconfig", SecretString=plane.kubeconfig())
        queue = account.sqs.create_queue(QueueName="events")["QueueUrl"]
        environment = account.environment() | {
            "GPUSCALER_SETTINGS": json.dumps({"cluster": CLUSTER, "kubeconfigSecret": "kubeconfig"}),
            "GPUSCALER_QUEUE_URL": queue,
            "GPUSCALER_DEAD_LETTER_URL": queue,
        }
        for nodes, pods in SIZES:
            list(threads.map(partial(cluster.create, NODES), map(node, range(had[0], nodes))))
            list(threads.map(partial(cluster.create, PODS), map(pod, range(had[1], pods))))
            had = nodes, pods
            peak = int(subprocess.check_output([sys.executable, "-c", FUNCTION], env=environment))
            node_kib = len(json.dumps(cluster.get(f"{NODES}/node-0"))) / 1024
            print(f"{nodes} nodes of {node_kib:.0f} KiB, {pods} pending pods: {peak / 1024:.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
