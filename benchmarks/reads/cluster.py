"""Fill a real control plane and moto with a large cluster, a tenth of whose nodes are ours."""

import base64
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import urllib3

from benchmarks.reads import objects
from rig.account import CLUSTER, Account, moto_account
from rig.cluster import NAMESPACES, NODES, PODS, Json
from rig.control_plane import ControlPlane, control_plane, find_binaries
from rig.processes import eventually

PODS_PER_NODE = 30
_GPUS = 4
_APPS = 300


@dataclass(frozen=True)
class LargeCluster:
    plane: ControlPlane
    account: Account
    environment: dict[str, str]
    """The environment of a reconcile function for this cluster."""

    def add_nodes(self, instances: dict[int, str], gpus: int = 0) -> None:
        for index, instance in instances.items():
            self.plane.connect().create(NODES, objects.node(f"node-{index:05}", instance, gpus))

    def add_pods(self, nodes: range, slots: range, gpus: int = 0) -> None:
        """Put a running pod in each slot of each node.

        One pod is made through the API server, and its stored bytes are copied in etcd with other names of the same
        length. That takes seconds, where 60,000 requests take many minutes.
        """
        cluster, name = self.plane.connect(), "pod-nnnnn-ss"
        made = cluster.create(PODS, objects.pod(name, "app-aaa", "node-nnnnn", gpus))
        cluster.patch(f"{PODS}/{name}/status?fieldManager=kubelet", {"status": objects.running(made)})
        key = f"/registry/pods/default/{name}".encode()
        stored = base64.b64decode(self._etcd("range", {"key": _encoded(key)})["kvs"][0]["value"])
        cluster.delete(f"{PODS}/{name}")
        for node in nodes:
            puts = []
            for slot in slots:
                name = f"pod-{node:05}-{slot:02}"
                value = (
                    stored.replace(b"pod-nnnnn-ss", name.encode())
                    .replace(b"node-nnnnn", f"node-{node:05}".encode())
                    .replace(b"app-aaa", f"app-{(node * 7 + slot) % _APPS:03}".encode())
                    .replace(made["metadata"]["uid"].encode(), str(uuid.uuid4()).encode())
                )
                puts.append({"key": _encoded(f"/registry/pods/default/{name}".encode()), "value": _encoded(value)})
            self._etcd("txn", {"success": [{"requestPut": put} for put in puts]})
        cached = f"{PODS}?resourceVersion=0&fieldSelector=metadata.name={name}"
        eventually("the watch cache has the last pod", lambda: cluster.items(cached), 300)

    def _etcd(self, call: str, body: Json) -> Json:
        reply = urllib3.request("POST", f"{self.plane.etcd}/v3/kv/{call}", json=body, timeout=60)
        assert reply.status == 200, reply.data
        return dict(reply.json())


@contextmanager
def large_cluster(folder: Path, nodes: int) -> Iterator[LargeCluster]:
    """Run a cluster whose first tenth of nodes are ours and busy. The other nodes have no pods yet."""
    with control_plane(find_binaries(), folder) as plane, moto_account(folder) as account:
        ours = nodes // 10
        account.add_group("t4", "g4dn.12xlarge", desired=ours, maximum=2 * ours)
        account.secrets.create_secret(Name="kubeconfig", SecretString=plane.kubeconfig())
        queue = account.sqs.create_queue(QueueName="events")["QueueUrl"]
        plane.connect().create(NAMESPACES, {"metadata": {"name": "gpuscaler"}})
        environment = account.environment() | {
            "GPUSCALER_SETTINGS": json.dumps({"cluster": CLUSTER, "kubeconfigSecret": "kubeconfig"}),
            "GPUSCALER_QUEUE_URL": queue,
            "GPUSCALER_DEAD_LETTER_URL": queue,
        }
        large = LargeCluster(plane, account, environment)
        (group,) = account.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]
        large.add_nodes(dict(enumerate(instance["InstanceId"] for instance in group["Instances"])), _GPUS)
        large.add_nodes({index: f"i-{index:017}" for index in range(ours, nodes)})
        large.add_pods(range(ours), range(_GPUS), gpus=1)
        large.add_pods(range(ours), range(_GPUS, PODS_PER_NODE))
        yield large


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
