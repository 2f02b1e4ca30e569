"""The pods that kubectl saved, to jobs. A pod arrives when it was created, and runs as long as it held its node."""

import math
from collections.abc import Iterator
from datetime import datetime

from gpuscaler.errors import InputError
from gpuscaler.kube.kinds import KINDS, POD
from gpuscaler.kube.pods import parse_pod
from gpuscaler.model.constraints import Requirement
from gpuscaler.model.formatting import abbreviate, pluralize
from gpuscaler.model.pod import Pod
from gpuscaler.model.resources import CPU, MEMORY, MIB, NVIDIA_GPU, is_accelerator
from gpuscaler.model.settings import Settings
from gpuscaler.offline.dump import ClusterDump
from gpuscaler.parsing.fields import Json, get_map, get_maps, get_time, rfc3339
from gpuscaler.parsing.text import one_line
from gpuscaler.simulate.gpu_models import nvidia_types, types_with
from gpuscaler.simulate.offers import DIMENSIONS, EPOCH
from gpuscaler.simulate.workload import Job, Workload, WorkloadBuilder

_MODEL_KEYS = ("gpu-name", "/gpu.product", "/accelerator", "/gke-accelerator")
_TYPE_KEYS = ("/instance-type", "/instance-family")


def read_pods(dump: ClusterDump) -> Workload:
    """Read a job from each pod that held an NVIDIA GPU. One malformed pod costs only itself."""
    workload, pods = WorkloadBuilder("pod"), []
    for item in dump.objects(POD):
        try:
            pods.append((parse_pod(item), get_time(get_map(item, "status"), "startTime"), *_last_times(item)))
        except InputError as error:
            workload.leave_out(_name(item), f"that cannot be read, since {one_line(str(error), 100)}")
    for entry in dump.snapshot(Settings(), EPOCH).cluster.unreadable:
        if entry.kind == "List":
            workload.leave_out(entry.name, "that cannot be read")
    # kubectl does not date its output.
    now = max((time for pod, *times in pods for time in (pod.created, *times) if time), default=EPOCH)
    running, ignored = 0, set()
    for pod, started, exited, changed in pods:
        name, requests, is_over = one_line(pod.key), pod.requirements.requests, pod.phase in ("Succeeded", "Failed")
        ended = (exited or changed) if is_over else now
        if NVIDIA_GPU not in requests:
            other = next(filter(is_accelerator, requests), "a ResourceClaim" if pod.resource_claims else "")
            workload.leave_out(name, f"with {one_line(other)} in place of {NVIDIA_GPU}" if other else "with no GPU")
        elif not (pod.node and pod.created and started):
            workload.leave_out(name, "that never ran")
        elif not ended:
            workload.leave_out(name, "with no end")
        else:
            running += not is_over
            ignored |= set(_not_modelled(pod))
            workload.add(_job(pod, pod.created, max(0, (ended - started).total_seconds())))
    if running:
        workload.notes.append(
            f"Cut short: {pluralize(running, 'running pod')}, at {rfc3339(now)}, the latest time in the dump."
        )
    if ignored:
        workload.notes.append(f"Not modelled in the pods: {abbreviate(sorted(map(one_line, ignored)), 10)}.")
    others = {kind for kind, _ in dump.other_objects()} | {kind.name for kind in KINDS if dump.objects(kind)}
    if others := others - {POD.name}:
        workload.notes.append(f"Kinds not read: {abbreviate(sorted(map(one_line, others)), 10)}.")
    return workload.build(dated=True)


def _name(item: Json) -> str:
    return one_line(f"{item['metadata'].get('namespace', 'default')}/{item['metadata'].get('name')}")


def _last_times(item: Json) -> tuple[datetime | None, datetime | None]:
    """Return when the pod's last container exited, and when a container last started or a condition changed."""
    status = get_map(item, "status")
    containers = (*get_maps(status, "initContainerStatuses"), *get_maps(status, "containerStatuses"))
    exits = [get_time(get_map(each, "state", "terminated"), "finishedAt") for each in containers]
    changes = [get_time(get_map(each, "state", "running"), "startedAt") for each in containers]
    changes += [get_time(condition, "lastTransitionTime") for condition in get_maps(status, "conditions")]
    # A container that was lost with its node, or never started, has no time or that of 1970.
    is_whole = all(time and time.year > 1970 for time in exits)
    known = [time for time in (*exits, *changes) if time and time.year > 1970]
    return max(filter(None, exits), default=None) if is_whole else None, max(known, default=None)


def _job(pod: Pod, created: datetime, duration: float) -> Job:
    requests, terms = pod.requirements.requests, _terms(pod)
    rules = [[rule for rule in term if _is_modelled(rule)] for term in terms]
    types = None
    if all(rules):
        types = tuple(
            name for name in nvidia_types() if any(all(_allows(rule, name) for rule in each) for each in rules)
        )
    selects = one_line(" or ".join(", ".join(map(str, each)) for each in rules)) if all(rules) else ""
    cpu, memory = requests.get(CPU, 0), math.ceil(requests.get(MEMORY, 0) / MIB)
    namespace, name = one_line(pod.namespace), one_line(pod.key)
    return Job(created.timestamp(), duration, requests[NVIDIA_GPU], cpu, memory, namespace, types, selects, name)


def _terms(pod: Pod) -> list[tuple[Requirement, ...]]:
    """Return the alternatives of the pod's required node affinity, each joined with its node selector."""
    asked = pod.requirements
    return [(*asked.node_selector, *term.labels) for term in asked.node_affinity or ()] or [asked.node_selector]


def _is_modelled(rule: Requirement) -> bool:
    return rule.operator in ("In", "NotIn") and rule.key.endswith((*_MODEL_KEYS, *_TYPE_KEYS))


def _allows(rule: Requirement, instance_type: str) -> bool:
    if rule.key.endswith(_TYPE_KEYS):
        named = instance_type in rule.values or instance_type.partition(".")[0] in rule.values
    else:
        named = any((types := types_with(value)) is None or instance_type in types for value in rule.values)
    return named == (rule.operator == "In")


def _not_modelled(pod: Pod) -> Iterator[str]:
    yield from (f"selector {rule.key}" for term in _terms(pod) for rule in term if not _is_modelled(rule))
    yield from (f"request {name}" for name in pod.requirements.requests if name not in DIMENSIONS)
    if pod.requirements.terms:
        yield "pod affinity and spread"
