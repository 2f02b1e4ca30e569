"""Parse Pods and PDBs into model values. Environment values, commands and most annotations are never kept."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from gpuscaler.errors import InputError
from gpuscaler.kube.addons import role_of
from gpuscaler.kube.constraints import parse_annotations, parse_selector
from gpuscaler.kube.dra import parse_claim_sources
from gpuscaler.kube.limits import check_pod, check_selectors
from gpuscaler.kube.pod_progress import parse_progress
from gpuscaler.kube.pod_requirements import parse_pod_requirements
from gpuscaler.kube.pod_resize import spec_as_held
from gpuscaler.kube.storage import parse_claim
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.gang_kinds import GANG_LABELS
from gpuscaler.model.pod import DEFAULT_SCHEDULER, Container, Owner, Pdb, Pod, Progress, selects_spot
from gpuscaler.model.resources import may_be_device
from gpuscaler.model.role import Role
from gpuscaler.model.storage import Claim
from gpuscaler.model.well_known import KARPENTER_DO_NOT_DISRUPT
from gpuscaler.parsing.fields import (
    Json,
    get_bool,
    get_int,
    get_map,
    get_maps,
    get_required,
    get_str,
    get_str_map,
    get_time,
)
from gpuscaler.parsing.go_duration import positive_go_duration
from gpuscaler.parsing.text import one_line

_DEVICE_VARIABLES = re.compile(r"[A-Z_]*VISIBLE_(DEVICES|CORES)")
_STATUS_KEYS = ("initContainerStatuses", "containerStatuses")
_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC)
_NO_DEVICE = ("", "void", "none", "-1")
_DEVICE_PATHS = re.compile(r"/dev/(nvidia|neuron|kfd|dri|accel)")


def parse_pod(item: Json) -> Pod:
    metadata, spec, status = get_map(item, "metadata"), get_map(item, "spec"), get_map(item, "status")
    if not get_maps(spec, "containers"):
        raise InputError("spec.containers is missing")
    node, uid = get_str(spec, "nodeName"), get_str(metadata, "uid")
    namespace, name = get_str(metadata, "namespace", "default"), get_required(metadata, "name")
    labels, refusal = FrozenDict(get_str_map(metadata, "labels")), {} if node else _refusal(status)
    owner, phase = _owner(metadata), get_str(status, "phase", "Pending")
    is_daemon = owner is not None and owner.kind == "DaemonSet"
    annotations, volumes = parse_annotations(metadata), get_maps(spec, "volumes")
    readiness = next(
        (condition for condition in get_maps(status, "conditions") if condition.get("type") == "Ready"), {}
    )
    ready = phase == "Running" and get_str(readiness, "status", "true").lower() == "true"
    is_workload = bool(node) and not is_daemon
    requirements = parse_pod_requirements(spec_as_held(spec, status) if node else spec, namespace, labels)
    holds = bool(node) and ("resourceClaims" in spec or any(map(may_be_device, requirements.requests)))
    statuses = (
        [container_status for key in _STATUS_KEYS for container_status in get_maps(status, key)]
        if (is_workload or holds) and not ready
        else []
    )
    pod = Pod(
        namespace=namespace,
        name=name,
        requirements=requirements,
        uid=uid,
        labels=labels,
        owner=owner,
        node=node,
        phase=phase,
        reason=get_str(status, "reason"),
        ready=ready,
        ready_changed=get_time(readiness, "lastTransitionTime") if is_workload or holds else None,
        runs_a_container=_runs_a_container(statuses) if statuses else None,
        restarts=max(get_int(container_status, "restartCount") for container_status in statuses) if statuses else 0,
        sees_devices=is_workload and _sees_devices(metadata, spec),
        prefers_spot=is_workload and "affinity" in spec and _prefers_spot(spec),
        role=role_of(owner.name, spec) if owner and is_daemon else Role.OTHER,
        containers=_troubled(status) if is_daemon or namespace == "kube-system" else (),
        priority=get_int(spec, "priority"),
        scheduler=get_str(spec, "schedulerName", DEFAULT_SCHEDULER),
        created=get_time(metadata, "creationTimestamp"),
        bound=_bound(status) if node and (annotations or not GANG_LABELS.isdisjoint(labels)) else None,
        ends=get_time(metadata, "deletionTimestamp"),
        annotations=annotations,
        protection_ends=_protection_ends(annotations, status) if annotations else None,
        local_volumes=tuple(get_str(volume, "name") for volume in volumes if _is_local(volume)) if volumes else (),
        gates=tuple(get_str(gate, "name") for gate in get_maps(spec, "schedulingGates"))
        if "schedulingGates" in spec
        else (),
        nominated=get_str(status, "nominatedNodeName"),
        unschedulable=not node and (not uid or bool(refusal)),
        refusal=one_line(get_str(refusal, "message")) if refusal else "",
        refused_since=get_time(refusal, "lastTransitionTime") if refusal else None,
        claims=_claims(spec, namespace, name) if volumes else (),
        resource_claims=_resource_claims(spec, status if node else {}),
        claim_sources=parse_claim_sources(spec, status) if "resourceClaims" in spec else (),
        progress=_progress(spec, status, ready) if holds else None,
    )
    check_pod(pod)
    return pod


def _progress(spec: Json, status: Json, ready: bool) -> Progress | None:
    """Return None if the statuses are malformed. A field that is only reported must not make a pod unreadable."""
    try:
        return parse_progress(spec, status, ready)
    except InputError:
        return None


def _resource_claims(spec: Json, status: Json) -> tuple[str, ...]:
    """Return the pod's ResourceClaims, with the one that the scheduler makes for an extended resource under DRA."""
    named = [
        get_str(claim, "name")
        for claim in get_maps(spec, "resourceClaims") or get_maps(status, "resourceClaimStatuses")
    ]
    made = get_map(status, "extendedResourceClaimStatus")
    return (*named, get_str(made, "resourceClaimName")) if made else tuple(named)


def _prefers_spot(spec: Json) -> bool:
    terms = get_maps(get_map(spec, "affinity", "nodeAffinity"), "preferredDuringSchedulingIgnoredDuringExecution")
    return any(selects_spot(parse_selector(term, "preference") or ()) for term in terms)


def _sees_devices(metadata: Json, spec: Json) -> bool:
    """Tell whether the container runtime would hand the pod a device that the scheduler knows nothing of."""
    # CUDA's images set the variable themselves, and the runtime class is then enough.
    by_default = (
        get_str(spec, "runtimeClassName").startswith("nvidia")
        or any(key.startswith("cdi.k8s.io/") for key in get_map(metadata, "annotations"))
        or any(
            _DEVICE_PATHS.match(get_str(get_map(volume, "hostPath"), "path"))
            for volume in get_maps(spec, "volumes")
            if "hostPath" in volume
        )
    )
    for container in (*get_maps(spec, "initContainers"), *get_maps(spec, "containers")):
        asks = [
            bool(variable.get("valueFrom")) or get_str(variable, "value").lower() not in _NO_DEVICE
            for variable in get_maps(container, "env")
            if "VISIBLE_" in f"{variable.get('name')}" and _DEVICE_VARIABLES.fullmatch(get_str(variable, "name"))
        ]
        if any(asks or [by_default]):
            return True
    return False


def _runs_a_container(statuses: Sequence[Json]) -> bool:
    states = [get_map(container_status, "state") for container_status in statuses]
    return not all("waiting" in state or "terminated" in state for state in states)


def is_bound_daemon(item: Json) -> bool:
    owner = _owner(get_map(item, "metadata"))
    return owner is not None and owner.kind == "DaemonSet" and bool(get_str(get_map(item, "spec"), "nodeName"))


def _owner(metadata: Json) -> Owner | None:
    for reference in get_maps(metadata, "ownerReferences"):
        if get_bool(reference, "controller"):
            return Owner(get_str(reference, "kind"), get_str(reference, "name"))
    return None


def _refusal(status: Json) -> Json:
    for condition in get_maps(status, "conditions"):
        if condition.get("type") == "PodScheduled" and condition.get("reason") == "Unschedulable":
            return condition
    return {}


def _bound(status: Json) -> datetime | None:
    scheduled = next(
        (condition for condition in get_maps(status, "conditions") if condition.get("type") == "PodScheduled"), {}
    )
    return get_time(scheduled, "lastTransitionTime") or get_time(status, "startTime")


def _protection_ends(annotations: FrozenDict[str], status: Json) -> datetime | None:
    span = positive_go_duration(annotations.get(KARPENTER_DO_NOT_DISRUPT, ""))
    started = get_time(status, "startTime") if span else None
    return started + span if span and started and span < _END_OF_TIME - started else None


def _claims(spec: Json, namespace: str, pod: str) -> tuple[Claim, ...]:
    claims = []
    for volume in get_maps(spec, "volumes"):
        if named := get_map(volume, "persistentVolumeClaim"):
            claims.append(Claim(f"{namespace}/{get_required(named, 'claimName')}"))
        elif template := get_map(volume, "ephemeral", "volumeClaimTemplate"):
            metadata = {"namespace": namespace, "name": f"{pod}-{get_str(volume, 'name')}"}
            claims.append(parse_claim({**template, "metadata": metadata}))
    return tuple(claims)


def _is_local(volume: Json) -> bool:
    """Return whether a volume keeps data on the node. An emptyDir in memory, the usual /dev/shm, does not."""
    on_disk = volume.get("emptyDir") is not None and get_str(get_map(volume, "emptyDir"), "medium") != "Memory"
    return on_disk or volume.get("hostPath") is not None


def parse_pdb(item: Json) -> Pdb:
    metadata, selector = get_map(item, "metadata"), parse_selector(get_map(item, "spec"), "selector")
    check_selectors(selector)
    return Pdb(
        namespace=get_str(metadata, "namespace", "default"),
        name=get_required(metadata, "name"),
        selector=selector,
        allowed=get_int(get_map(item, "status"), "disruptionsAllowed"),
    )


def _troubled(status: Json) -> tuple[Container, ...]:
    found = []
    for key in _STATUS_KEYS:
        for container_status in get_maps(status, key):
            if container_status.get("ready") is True and not container_status.get("restartCount"):
                continue
            init, last = key.startswith("init"), get_map(container_status, "lastState", "terminated")
            began, ended = get_time(last, "startedAt"), get_time(last, "finishedAt")
            container = Container(
                name=one_line(get_str(container_status, "name")),
                init=init,
                ready=get_bool(container_status, "ready")
                or (init and get_map(container_status, "state", "terminated").get("exitCode") == 0),
                waiting=one_line(get_str(get_map(container_status, "state", "waiting"), "reason")),
                restarts=get_int(container_status, "restartCount"),
                crashed=ended,
                last_ran=ended - began if began and ended else None,
            )
            found.append(container)
    return tuple(found)
