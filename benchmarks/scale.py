"""How long `gpuscaler plan` takes on a large dump, beside `json.load` of the same file.

    python -m benchmarks.scale

`plan` is a whole process, start-up included, and `json.load` is the call alone; both are in CPU seconds.
The objects carry only the fields that a real dump must have, which is the hard case: fields that gpuscaler passes over
would only slow `json.load` down.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from gpuscaler.aws.catalogue import bundled

NOW, EARLIER = "2026-12-01T12:00:00Z", "2026-12-01T09:00:00Z"
TYPES = [f"{family}.{size}xlarge" for family in ("g4dn", "g6") for size in ("", 2, 4, 8, 12, 16)]
SHAPES, RUNS = 100, 3
TIMED_LOAD = """
import json, sys, time
began = time.process_time()
kept = json.load(open(sys.argv[1]))
print(time.process_time() - began)
"""
Object = dict[str, Any]


def pod(name: str, owner: str, kind: str, requests: dict[str, str], node: str = "") -> Object:
    refused = {"status": "False", "reason": "Unschedulable", "message": "0/1000 nodes are available."}
    running = {"name": "main", "ready": True, "restartCount": 0, "state": {"running": {"startedAt": EARLIER}}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "ml",
            "uid": f"uid-{name}",
            "creationTimestamp": EARLIER,
            "labels": {"app": owner},
            "ownerReferences": [{"apiVersion": "apps/v1", "controller": True, "kind": kind, "name": owner}],
        },
        "spec": {
            "containers": [{"name": "main", "image": "example.com/main:1", "resources": {"requests": requests}}],
            "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
            **({"nodeName": node} if node else {}),
        },
        "status": {
            "phase": "Running" if node else "Pending",
            "conditions": [
                {"type": "PodScheduled", "lastTransitionTime": EARLIER, **({"status": "True"} if node else refused)}
            ],
            **({"containerStatuses": [running]} if node else {}),
        },
    }


def node(instance: str, kind: str) -> Object:
    hardware = bundled().types[kind]
    offered = {
        "cpu": f"{hardware.vcpus * 1000 - 200}m",
        "memory": f"{hardware.memory_mib * 9 // 10}Mi",
        "pods": str(hardware.eni_pods),
        "nvidia.com/gpu": str(hardware.devices),
    }
    labels = {"kubernetes.io/hostname": instance, "node.kubernetes.io/instance-type": kind}
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": EARLIER}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": instance, "uid": f"uid-{instance}", "creationTimestamp": EARLIER, "labels": labels},
        "spec": {"providerID": f"aws:///us-east-1a/{instance}"},
        "status": {"allocatable": offered, "capacity": offered, "conditions": [ready]},
    }


def dump(nodes: int) -> list[Object]:
    """Build a dump with twenty running and ten pending pods for each node, in a hundred sizes."""
    chance = random.Random(nodes)
    shapes = [
        {
            "cpu": str(chance.randint(1, 14)),
            "memory": f"{chance.randint(1, 56)}Gi",
            "nvidia.com/gpu": chance.choice("11112"),
        }
        for _ in range(SHAPES)
    ]
    items: list[Object] = []
    members: dict[str, list[Object]] = {kind: [] for kind in TYPES}
    for index in range(nodes):
        instance, kind = f"i-{index:017x}", TYPES[index % len(TYPES)]
        members[kind].append({"InstanceId": instance, "InstanceType": kind, "LifecycleState": "InService"})
        small = {"cpu": "50m", "memory": "64Mi"}
        items += [
            node(instance, kind),
            pod(f"train-{index}", "train", "Job", small | {"nvidia.com/gpu": "1"}, instance),
        ]
        items += [pod(f"agent{number}-{index}", f"agent{number}", "DaemonSet", small, instance) for number in range(5)]
        items += [pod(f"web{number}-{index}", f"web{number}", "ReplicaSet", small, instance) for number in range(14)]
        for number, shape in enumerate(chance.choices(range(SHAPES), k=10)):
            items.append(pod(f"job{shape}-{index}-{number}", f"job{shape}", "Job", shapes[shape]))
    groups = [
        {
            "AutoScalingGroupName": kind,
            "LaunchTemplate": {"LaunchTemplateName": kind, "Version": "1"},
            "MinSize": 0,
            "MaxSize": 20_000,
            "DesiredCapacity": len(instances),
            "AvailabilityZones": ["us-east-1a"],
            "Instances": instances,
            "Tags": [{"Key": "gpuscaler:cluster", "Value": "prod"}, {"Key": "gpuscaler:mode", "Value": "scale"}],
        }
        for kind, instances in members.items()
    ]
    templates = [
        {"LaunchTemplateName": kind, "VersionNumber": 1, "LaunchTemplateData": {"InstanceType": kind}} for kind in TYPES
    ]
    return [
        {"apiVersion": "v1", "items": items, "kind": "List"},
        {"AutoScalingGroups": groups},
        {"LaunchTemplateVersions": templates},
    ]


def measure(*command: str) -> tuple[float, float]:
    """Run a command several times, and return the least CPU seconds and the most MiB."""
    usages = []
    for _ in range(RUNS):
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{command[0]} failed")
        usages.append(usage)
    return min(usage.ru_utime + usage.ru_stime for usage in usages), max(usage.ru_maxrss for usage in usages) / 1024


def main() -> None:
    command = str(Path(sys.executable).with_name("gpuscaler"))
    for nodes in (100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "dump.json")
            file.write_text(json.dumps(dump(nodes)))
            load = min(float(subprocess.check_output([sys.executable, "-c", TIMED_LOAD, file])) for _ in range(RUNS))
            plan, memory = measure(command, "plan", str(file), "--at", NOW, "--output", "json")
            size = file.stat().st_size / 1e6
        times = f"json.load {load:.2f} s, plan {plan:.2f} s ({plan / load:.1f} times)"
        print(f"{nodes} nodes, {size:.0f} MB: {times}, {memory:.0f} MiB")


if __name__ == "__main__":
    main()
