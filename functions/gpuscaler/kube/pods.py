"""Pod objects to model values. Environment values, commands and most annotations are never kept."""

import re
from collections.abc import Sequence
from datetime import datetime

from gpuscaler.errors import InputError
from gpuscaler.kube.addons import role_of
from gpuscaler.kube.constraints import parse_annotations, parse_selector
from gpuscaler.kube.needs import parse_needs
from gpuscaler.kube.storage import parse_claim
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.marks import COSCHEDULING_GROUP
from gpuscaler.model.pod import DEFAULT_SCHEDULER, Budget, Container, Owner, Pod
from gpuscaler.model.role import Role
from gpuscaler.model.storage import Claim
from gpuscaler.wire.fields import Json, flag, integer, moment, part, parts, required, text, text_map
from gpuscaler.wire.text import one_line

_DEVICE_VARIABLES = re.compile(r"[A-Z_]*VISIBLE_(DEVICES|CORES)")
_STATUS_KEYS = ("initContainerStatuses", "containerStatuses")
_NO_DEVICE = ("", "void", "none", "-1")
_DEVICE_PATHS = re.compile(r"/dev/(nvidia|neuron|kfd|dri|accel)")


def parse_pod(item: Json) -> Pod:
    metadata, spec, status = part(item, "metadata"), part(item, "spec"), part(item, "status")
    if not parts(spec, "containers"):
        raise InputError("spec.containers is missing")
    node, uid = text(spec, "nodeName"), text(metadata, "uid")
    namespace, name = text(metadata, "namespace", "default"), required(metadata, "name")
    labels, refusal = Frozen(text_map(metadata, "labels")), {} if node else _refusal(status)
    owner, phase = _owner(metadata), text(status, "phase", "Pending")
    is_daemon = owner is not None and owner.kind == "DaemonSet"
    annotations = parse_annotations(metadata)
    readiness = next((each for each in parts(status, "conditions") if each.get("type") == "Ready"), {})
    ready = phase == "Running" and text(readiness, "status", "true").lower() == "true"
    is_workload = bool(node) and not is_daemon
    statuses = [each for key in _STATUS_KEYS for each in parts(status, key)] if is_workload and not ready else []
    return Pod(
        namespace=namespace,
        name=name,
        needs=parse_needs(spec, namespace, labels),
        uid=uid,
        labels=labels,
        owner=owner,
        node=node,
        phase=phase,
        reason=text(status, "reason"),
        ready=ready,
        ready_changed=moment(readiness, "lastTransitionTime") if is_workload else None,
        runs_a_container=_runs_a_container(statuses),
        restarts=max((integer(each, "restartCount") for each in statuses), default=0),
        sees_devices=is_workload and _sees_devices(metadata, spec),
        role=role_of(owner.name, spec) if owner and is_daemon else Role.OTHER,
        containers=_troubled(status) if is_daemon or namespace == "kube-system" else (),
        priority=integer(spec, "priority"),
        scheduler=text(spec, "schedulerName", DEFAULT_SCHEDULER),
        created=moment(metadata, "creationTimestamp"),
        bound=_bound(status) if node and (annotations or COSCHEDULING_GROUP in labels) else None,
        ends=moment(metadata, "deletionTimestamp"),
        annotations=annotations,
        local_volumes=tuple(text(volume, "name") for volume in parts(spec, "volumes") if _is_local(volume)),
        gates=tuple(text(gate, "name") for gate in parts(spec, "schedulingGates")),
        nominated=text(status, "nominatedNodeName"),
        unschedulable=not node and (not uid or bool(refusal)),
        refusal=one_line(text(refusal, "message")) if refusal else "",
        refused_since=moment(refusal, "lastTransitionTime"),
        claims=_claims(spec, namespace, name),
        resource_claims=_resource_claims(spec, status if node else {}),
    )


def _resource_claims(spec: Json, status: Json) -> tuple[str, ...]:
    """Include the claim that the scheduler makes when it serves an extended resource through DRA."""
    named = [text(claim, "name") for claim in parts(spec, "resourceClaims") or parts(status, "resourceClaimStatuses")]
    made = part(status, "extendedResourceClaimStatus")
    return (*named, text(made, "resourceClaimName")) if made else tuple(named)


def _sees_devices(metadata: Json, spec: Json) -> bool:
    """Tell whether the container runtime would hand the pod a device that the scheduler knows nothing of."""
    # CUDA's images set the variable themselves, and the runtime class is then enough.
    by_default = (
        text(spec, "runtimeClassName").startswith("nvidia")
        or any(key.startswith("cdi.k8s.io/") for key in part(metadata, "annotations"))
        or any(_DEVICE_PATHS.match(text(part(volume, "hostPath"), "path")) for volume in parts(spec, "volumes"))
    )
    for container in (*parts(spec, "initContainers"), *parts(spec, "containers")):
        asks = [
            bool(variable.get("valueFrom")) or text(variable, "value").lower() not in _NO_DEVICE
            for variable in parts(container, "env")
            if "VISIBLE_" in (name := text(variable, "name")) and _DEVICE_VARIABLES.fullmatch(name)
        ]
        if any(asks or [by_default]):
            return True
    return False


def _runs_a_container(statuses: Sequence[Json]) -> bool | None:
    states = [part(each, "state") for each in statuses]
    return not all("waiting" in state or "terminated" in state for state in states) if states else None


def is_bound_daemon(item: Json) -> bool:
    owner = _owner(part(item, "metadata"))
    return owner is not None and owner.kind == "DaemonSet" and bool(text(part(item, "spec"), "nodeName"))


def _owner(metadata: Json) -> Owner | None:
    for reference in parts(metadata, "ownerReferences"):
        if flag(reference, "controller"):
            return Owner(text(reference, "kind"), text(reference, "name"))
    return None


def _refusal(status: Json) -> Json:
    for condition in parts(status, "conditions"):
        if condition.get("type") == "PodScheduled" and condition.get("reason") == "Unschedulable":
            return condition
    return {}


def _bound(status: Json) -> datetime | None:
    scheduled = next((each for each in parts(status, "conditions") if each.get("type") == "PodScheduled"), {})
    return moment(scheduled, "lastTransitionTime") or moment(status, "startTime")


def _claims(spec: Json, namespace: str, pod: str) -> tuple[Claim, ...]:
    claims = []
    for volume in parts(spec, "volumes"):
        if named := part(volume, "persistentVolumeClaim"):
            claims.append(Claim(f"{namespace}/{required(named, 'claimName')}"))
        elif template := part(volume, "ephemeral", "volumeClaimTemplate"):
            metadata = {"namespace": namespace, "name": f"{pod}-{text(volume, 'name')}"}
            claims.append(parse_claim({**template, "metadata": metadata}))
    return tuple(claims)


def _is_local(volume: Json) -> bool:
    """An emptyDir in memory, the usual /dev/shm, is not data that anyone keeps."""
    on_disk = volume.get("emptyDir") is not None and text(part(volume, "emptyDir"), "medium") != "Memory"
    return on_disk or volume.get("hostPath") is not None


def parse_budget(item: Json) -> Budget:
    metadata = part(item, "metadata")
    return Budget(
        namespace=text(metadata, "namespace", "default"),
        name=required(metadata, "name"),
        selector=parse_selector(part(item, "spec"), "selector"),
        allowed=integer(part(item, "status"), "disruptionsAllowed"),
    )


def _troubled(status: Json) -> tuple[Container, ...]:
    found = []
    for key in _STATUS_KEYS:
        for each in parts(status, key):
            if each.get("ready") is True and not each.get("restartCount"):
                continue
            init, last = key.startswith("init"), part(each, "lastState", "terminated")
            began, ended = moment(last, "startedAt"), moment(last, "finishedAt")
            container = Container(
                name=one_line(text(each, "name")),
                init=init,
                ready=flag(each, "ready") or (init and part(each, "state", "terminated").get("exitCode") == 0),
                waiting=one_line(text(part(each, "state", "waiting"), "reason")),
                restarts=integer(each, "restartCount"),
                crashed=ended,
                last_ran=ended - began if began and ended else None,
            )
            found.append(container)
    return tuple(found)
