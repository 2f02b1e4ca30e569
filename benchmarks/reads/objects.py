"""Pods of 9 KB and Nodes of 25 KB, once the API server has added its defaults and `managedFields`."""

from rig.cluster import Json
from rig.kubelet import GPU, ready_node

_LONG_AGO = "2026-01-01T00:00:00Z"
_POD_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")


def node(name: str, instance: str, gpus: int) -> Json:
    """Build a Node with the 50 images that a kubelet reports at most, and the labels of feature discovery."""
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{number}": "true" for number in range(104)} | {
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "g4dn.12xlarge" if gpus else "m5.12xlarge",
        "topology.kubernetes.io/region": "us-east-1",
        "topology.kubernetes.io/zone": "us-east-1a",
    }
    resources = {"cpu": "47810m", "memory": "180Gi", "ephemeral-storage": "17Gi", "pods": "234"}
    made = ready_node(name, resources | ({GPU: str(gpus)} if gpus else {}), labels)
    images = [f"123456789012.dkr.ecr.us-east-1.amazonaws.com/platform/services/image-{number}" for number in range(50)]
    made["spec"] = {"providerID": f"aws:///us-east-1a/{instance}"}
    made["status"]["images"] = [
        {"names": [f"{image}@sha256:{number:064}", f"{image}:v1.2.3"], "sizeBytes": 10**9}
        for number, image in enumerate(images)
    ]
    made["status"]["conditions"] += [
        {"type": kind, "status": "False", "reason": f"KubeletHasNo{kind}", "lastTransitionTime": _LONG_AGO}
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure")
    ]
    return made


def pod(name: str, app: str, node_name: str, gpus: int) -> Json:
    """Build a Deployment's pod, with an environment, volumes and probes."""
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    container = {
        "name": "main",
        "image": f"123456789012.dkr.ecr.us-east-1.amazonaws.com/{app}:v1.2.3",
        "args": ["--config=/etc/volume-0/config.yaml", "--port=8080"],
        "env": [{"name": f"SERVICE_SETTING_{number}", "value": f"{app}.{number}.svc.local"} for number in range(22)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {GPU: str(gpus)} if gpus else {}},
        "volumeMounts": [{"name": f"volume-{number}", "mountPath": f"/etc/volume-{number}"} for number in range(4)],
        "livenessProbe": probe,
        "readinessProbe": probe,
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": True}
    return {
        "metadata": {
            "name": name,
            "labels": {"app.kubernetes.io/name": app, "pod-template-hash": "5d9c7b6f8d", "team": "platform"},
            "annotations": {"prometheus.io/scrape": "true", "checksum/config": "c" * 64},
            "ownerReferences": [owner],
        },
        "spec": {
            "nodeName": node_name,
            "containers": [container],
            "volumes": [{"name": f"volume-{number}", "configMap": {"name": f"{app}-{number}"}} for number in range(4)],
        },
    }


def running(made: Json) -> Json:
    """Build the status that a kubelet gives a pod."""
    image = made["spec"]["containers"][0]["image"]
    container = {
        "name": "main",
        "ready": True,
        "started": True,
        "restartCount": 0,
        "image": image,
        "imageID": f"{image}@sha256:{'a' * 64}",
        "containerID": f"containerd://{'b' * 64}",
        "state": {"running": {"startedAt": _LONG_AGO}},
    }
    return {
        "phase": "Running",
        "startTime": _LONG_AGO,
        "hostIP": "10.0.0.1",
        "podIP": "10.0.0.2",
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": _LONG_AGO} for kind in _POD_CONDITIONS],
        "containerStatuses": [container],
    }
