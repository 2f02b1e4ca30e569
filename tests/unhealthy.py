"""Builders of the pods of a node that is not well."""

from tests.builders import ago, minutes, pod

PCI = {"feature.node.kubernetes.io/pci-10de.present": "true"}
OPERATED = PCI | {"nvidia.com/gpu.deploy.driver": "true"}
CRASHING = {"restartCount": 30, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
WAITING = {"state": {"running": {}}}


def unhealthy_for(span):
    return {"annotations": {"gpuscaler/unhealthy-since": ago(span)}}


def recovered(crashed, ran, restarts=9):
    last = {"terminated": {"startedAt": ago(crashed + ran), "finishedAt": ago(crashed)}}
    return {"ready": True, "restartCount": restarts, "lastState": last}


def daemon(name, on, main=None, **inits):
    """A DaemonSet's pod. `main` and `inits` give the status of containers that are not simply well."""
    ready = not inits and (main is None or main.get("ready", False))
    status = {
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "containerStatuses": [{"name": "main", "ready": ready} | (main or {})],
        "initContainerStatuses": [
            {"name": key.replace("_", "-"), "ready": False} | each for key, each in inits.items()
        ],
    }
    return pod(
        f"{name}-{on[-4:]}", 0, "0", "0", on=on, owner="DaemonSet", age=minutes(50), namespace="system", status=status
    )


def system_pods(on, main=None, names=("kube-proxy", "aws-node", "ebs-csi-node")):
    return [daemon(name, on, main) for name in names]


def ready_for(span, status="True"):
    """The `status` of a pod."""
    return {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": ago(span)}]}


def not_ready_for(span):
    return ready_for(span, "False")


def condition(kind, reason, age):
    """For a node's `conditions`."""
    return [{"type": kind, "status": "False", "reason": reason, "lastTransitionTime": ago(age)}]
