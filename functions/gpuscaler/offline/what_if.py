"""Work out the pods that manifests would add to a cluster, and say what was assumed or not understood."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from gpuscaler.errors import InputError
from gpuscaler.kube.admission import PRIORITY_CLASS, RUNTIME_CLASS, Admission
from gpuscaler.kube.constraints import parse_equalities
from gpuscaler.kube.kinds import Resource, api_group_of
from gpuscaler.kube.manifests import Workload, namespace_of
from gpuscaler.kube.pod_requirements import parse_pod_requirements
from gpuscaler.kube.workloads import LEADER_WORKER_SET, VOLCANO_JOB, PodSet, workload_kind
from gpuscaler.model.gang_kinds import GANG_LABELS, LWS_GROUP, LWS_SIZE, NAMING_ANNOTATIONS, OWN
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.pod import Pod, PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import is_extended
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why
from gpuscaler.offline.unknown_workloads import why_not_understood
from gpuscaler.parsing.fields import Json, get_int, get_map, get_required, get_str
from gpuscaler.parsing.text import one_line

MAX_MANIFEST_PODS = 200_000


class _Autoscaler(NamedTuple):
    resource: Resource
    minimum: str
    maximum: str


HPA = Resource("HorizontalPodAutoscaler", "autoscaling", ("v2", "v1"), "horizontalpodautoscalers")
_SCALED_OBJECT = Resource("ScaledObject", "keda.sh", ("v1alpha1",), "scaledobjects")
_AUTOSCALERS = {
    HPA.name: _Autoscaler(HPA, "minReplicas", "maxReplicas"),
    _SCALED_OBJECT.name: _Autoscaler(_SCALED_OBJECT, "minReplicaCount", "maxReplicaCount"),
}


class Manifest(NamedTuple):
    """An object that is to be applied."""

    api_group: str
    kind: str
    item: Json


class Source(Protocol):
    """Where the objects that manifests refer to are looked up: saved files, or a live cluster."""

    def listed(self, resource: Resource, namespace: str = "") -> list[Json]: ...

    def why_absent(self, resource: Resource) -> str:
        """Return where an object was looked for and the way out, as the end of a sentence about it."""
        ...


@dataclass
class WhatIf:
    """What applying the manifests would change."""

    pods: list[Json] = field(default_factory=list)
    replaced: set[str] = field(default_factory=set)
    """The existing pods that a changed template replaces."""
    findings: list[Finding] = field(default_factory=list)

    def without_replaced_pods(self, snapshot: Snapshot) -> Snapshot:
        pods = tuple(pod for pod in snapshot.cluster.pods if pod.key not in self.replaced)
        return replace(snapshot, cluster=replace(snapshot.cluster, pods=pods))


def what_if(manifests: Sequence[Manifest], existing: Iterable[Pod], source: Source) -> WhatIf:
    """Return the pods that the manifests would add to those that exist."""
    return _Planner(existing, source).plan(manifests) if manifests else WhatIf()


_Say = Callable[[Severity, Reason, str], None]


class _Planner:
    """Plans one workload after another, so that no pod is counted twice and no two share a name."""

    def __init__(self, existing: Iterable[Pod], source: Source) -> None:
        self._source, self._made = source, WhatIf()
        self._existing: dict[str, list[Pod]] = defaultdict(list)
        self._taken: set[str] = set()
        for pod in existing:
            self._taken.add(pod.key)
            if not pod.finished and not pod.deleting:
                self._existing[pod.namespace].append(pod)
        self._admission = Admission(source.listed(PRIORITY_CLASS), source.listed(RUNTIME_CLASS))

    def plan(self, manifests: Sequence[Manifest]) -> WhatIf:
        workloads: dict[tuple[object, str, str], Workload] = {}
        for api_group, kind, item in manifests:
            if row := workload_kind(kind, api_group):
                workload = Workload(row, item)
                workloads[row, workload.namespace, workload.name] = workload
            elif kind not in _AUTOSCALERS and (why := why_not_understood(api_group, kind, item)):
                self._about(kind, item)(Severity.WARNING, Reason.WORKLOAD_NOT_UNDERSTOOD, f"is not planned: {why}")
        new = [(kind, item) for _, kind, item in manifests if kind in _AUTOSCALERS]
        scalable = (workload for workload in workloads.values() if _is_scalable(workload))
        namespaces = sorted({workload.namespace for workload in scalable})
        old = [(HPA.name, item) for namespace in namespaces for item in self._source.listed(HPA, namespace)]
        unscaled = dict(workloads)
        for (kind, item), is_new in (*((each, False) for each in old), *((each, True) for each in new)):
            try:
                if scaled := self._scaled(kind, item, unscaled, is_new):
                    workloads[scaled.kind, scaled.namespace, scaled.name] = scaled
            except InputError as error:
                self._about(kind, item)(Severity.ERROR, Reason.UNREADABLE, f"cannot be read: {error}")
        for workload in workloads.values():
            say = self._about(workload.kind.name, workload.manifest)
            try:
                self._add(workload, say)
            except InputError as error:
                say(
                    Severity.ERROR,
                    Reason.UNREADABLE,
                    f"is not planned, as it or a class that it uses cannot be read: {error}",
                )
        return replace(self._made, findings=list(dict.fromkeys(self._made.findings)))

    def _about(self, kind: str, item: Json) -> _Say:
        metadata = item["metadata"]
        key = f"{metadata.get('namespace') or 'default'}/{metadata.get('name') or metadata.get('generateName') or '?'}"

        def say(severity: Severity, reason: Reason, clause: str) -> None:
            why = Why(reason, one_line(f"{kind} {key} {clause}", 600))
            self._made.findings.append(Finding(one_line(f"{kind.lower()}/{key}"), severity, why))

        return say

    def _scaled(
        self, kind: str, item: Json, workloads: dict[tuple[object, str, str], Workload], is_new: bool
    ) -> Workload | None:
        """Return an autoscaler's target within its bounds. Only a new autoscaler changes a target with no manifest."""
        autoscaler, spec, say = _AUTOSCALERS[kind], get_map(item, "spec"), self._about(kind, item)
        reference, namespace = get_map(spec, "scaleTargetRef"), namespace_of(item)
        target_kind, name = get_str(reference, "kind", "Deployment"), get_required(reference, "name")
        row = workload_kind(target_kind, api_group_of(target_kind, reference.get("apiVersion")))
        target = workloads.get((row, namespace, name))
        if row and not target and is_new:
            applied = (Workload(row, each) for each in self._source.listed(row, namespace))
            target = next((each for each in applied if each.name == name), None)
        if not target or not _is_scalable(target):
            if is_new:
                why = self._source.why_absent(row) if row and not target else "is of a kind that it cannot plan for"
                say(
                    Severity.WARNING,
                    Reason.REFERENCE_MISSING,
                    f"is not planned: its target, {target_kind} {name}, {why}",
                )
            return None
        target_spec = get_map(target.manifest, "spec")
        if not (replicas := get_int(target_spec, "replicas", 1)) and kind == HPA.name:
            say(Severity.INFO, Reason.WHAT_IF, f"does not act while {target_kind} {name} has 0 replicas")
            return None
        if not (replicas := max(replicas, get_int(spec, autoscaler.minimum))):
            replicas = 1
            say(Severity.INFO, Reason.WHAT_IF, f"scales {target_kind} {name} to zero, so its first replica is planned")
        replicas = min(replicas, get_int(spec, autoscaler.maximum, replicas))
        return replace(target, manifest={**target.manifest, "spec": {**target_spec, "replicas": replicas}})

    def _add(self, workload: Workload, say: _Say) -> None:
        pod_sets = workload.pod_sets()
        if len(self._made.pods) + sum(pod_set.count for pod_set in pod_sets) > MAX_MANIFEST_PODS:
            raise InputError(f"the manifests make more than the limit of {MAX_MANIFEST_PODS:,} pods")
        if workload.is_suspended:
            say(Severity.INFO, Reason.WHAT_IF, "is suspended, and is planned as if it were resumed")
        if not pod_sets:
            say(Severity.INFO, Reason.WHAT_IF, "makes no pods of its own")
        if workload.kind.name != "Pod" and (empty := next(filter(_lacks_containers, pod_sets), None)):
            clause = f"is not planned: the pod template of {empty.prefix} is missing, or has no spec.containers"
            say(Severity.ERROR, Reason.UNREADABLE, f"{clause}; check its spelling and indentation")
            return
        wanted = [(pod_set, pod) for pod_set in pod_sets for pod in workload.pods(self._admitted(pod_set, say))]
        missing = self._not_yet_made(workload, wanted, say)
        for pod in _with_gangs(workload, missing, say):
            name = pod["metadata"]["name"]
            while f"{workload.namespace}/{name}" in self._taken:
                name += "-new"
            self._taken.add(f"{workload.namespace}/{name}")
            self._made.pods.append({**pod, "metadata": {**pod["metadata"], "name": name}})

    def _admitted(self, pod_set: PodSet, say: _Say) -> PodSet:
        spec = get_map(pod_set.template, "spec")
        if note := pod_set.note or ("" if pod_set.count else f"starts with 0 replicas of {pod_set.prefix}"):
            say(Severity.INFO, Reason.WHAT_IF, note)
        for resource, name in self._admission.missing_classes(spec):
            clause = f"is planned without its {resource.name} {name}, which {self._source.why_absent(resource)}"
            say(Severity.WARNING, Reason.REFERENCE_MISSING, f"{clause}. The API server refuses pods of a missing class")
        if labels := self._admission.conflicting_labels(spec):
            clause = f"would have its pods refused: its nodeSelector and its RuntimeClass differ on {labels[0]}"
            say(Severity.ERROR, Reason.WHAT_IF, clause)
            return replace(pod_set, count=0)
        return replace(pod_set, template={**pod_set.template, "spec": self._admission.admitted(spec)})

    def _not_yet_made(
        self, workload: Workload, wanted: list[tuple[PodSet, Json]], say: _Say
    ) -> list[tuple[PodSet, Json]]:
        """Return the wanted pods that no existing pod stands for. These replace the pods of another template."""
        selector = parse_equalities(get_map(workload.manifest, "spec", "selector"), "matchLabels")
        owned = {
            pod.name: pod
            for pod in (self._existing[workload.namespace] if workload.manifest["metadata"].get("name") else ())
            if workload.kind.owns(workload.name, pod)
            and all(pod.labels.get(term.key) in term.values for term in selector)
        }
        if not owned:
            return wanted
        count, unnamed, missing = len(owned), [], []
        for pod_set, pod in wanted:
            if (namesake := owned.get(pod["metadata"]["name"])) and _stands_for(namesake.requirements, pod):
                del owned[namesake.name]
            else:
                unnamed.append((pod_set, pod))
        by_shape: dict[PodRequirements, list[Pod]] = defaultdict(list)
        for each in owned.values():
            by_shape[each.requirements].append(each)
        for pod_set, pod in unnamed:
            if alike := next((pods for shape, pods in by_shape.items() if pods and _stands_for(shape, pod)), None):
                alike.pop()
            else:
                missing.append((pod_set, pod))
        replaced = [each.key for pods in by_shape.values() for each in pods][: len(missing)]
        self._made.replaced.update(replaced)
        clause = f"has {count} of its pods already, and asks for {len(wanted)}; {len(missing)} new ones are planned"
        say(Severity.INFO, Reason.WHAT_IF, clause + f", {len(replaced)} in place of old ones" * bool(replaced))
        return missing


def _lacks_containers(pod_set: PodSet) -> bool:
    return pod_set.count > 0 and not get_map(pod_set.template, "spec").get("containers")


def _is_scalable(workload: Workload) -> bool:
    return workload.kind.api_group == "apps" or workload.kind is LEADER_WORKER_SET


def _stands_for(existing: PodRequirements, pod: Json) -> bool:
    """Tell whether an existing pod has all that a wanted one asks for. Webhooks may have added to it."""
    with suppress(InputError):
        wanted = parse_pod_requirements(pod["spec"])
        devices = [name for name in (*wanted.requests, *existing.requests) if is_extended(name)]
        return (
            all(wanted.requests.get(name) == existing.requests.get(name) for name in devices)
            and all(value <= existing.requests.get(name, 0) for name, value in wanted.requests.items())
            and set(wanted.node_selector) <= set(existing.node_selector)
            and wanted.node_affinity in (None, existing.node_affinity)
        )
    return False


def _with_gangs(workload: Workload, pods: Sequence[tuple[PodSet, Json]], say: _Say) -> list[Json]:
    """Mark the members of each gang, unless their template does.

    The marks are a LeaderWorkerSet's, which ask for all members or none, but not for one zone.
    """
    gangs = _gang_names(workload, pods)
    sizes, marked = Counter(gangs), []
    for gang, (pod_set, pod) in zip(gangs, pods, strict=True):
        if not gang or (size := min(pod_set.minimum or sizes[gang], sizes[gang])) < 2:
            marked.append(pod)
            continue
        metadata = pod["metadata"]
        labels = {**get_map(metadata, "labels"), LWS_GROUP: gang}
        annotations = {**get_map(metadata, "annotations"), LWS_SIZE: str(size)}
        marked.append({**pod, "metadata": {**metadata, "labels": labels, "annotations": annotations}})
    if workload.kind not in (LEADER_WORKER_SET, VOLCANO_JOB) and any(
        new is not pod for new, (_, pod) in zip(marked, pods, strict=True)
    ):
        clause = f"is planned as a gang. Once applied it is one only with a PodGroup, or with {OWN.annotations[0]}"
        say(Severity.INFO, Reason.WHAT_IF, f"{clause} and {OWN.size} as annotations on its pods")
    return marked


def _gang_names(workload: Workload, pods: Sequence[tuple[PodSet, Json]]) -> list[str]:
    """Name each pod's gang. A gang gets one group, so roles that select different nodes are gangs of their own."""
    gangs = ["" if _is_marked(pod) else pod_set.gang for pod_set, pod in pods]
    if workload.kind is LEADER_WORKER_SET:  # The label with the set's name goes before these.
        return [gang.rpartition("-")[2] for gang in gangs]
    selectors = [parse_equalities(pod["spec"], "nodeSelector") for _, pod in pods]
    distinct = list(dict.fromkeys(filter(None, selectors)))
    endings = {selector: f"-{index}" for index, selector in enumerate(distinct) if index}
    return [
        gang and f"{workload.kind.name.lower()}-{gang}{endings.get(selector, '')}"
        for gang, selector in zip(gangs, selectors, strict=True)
    ]


def _is_marked(pod: Json) -> bool:
    labels, annotations = get_map(pod, "metadata", "labels"), get_map(pod, "metadata", "annotations")
    return not GANG_LABELS.isdisjoint(labels) or not NAMING_ANNOTATIONS.isdisjoint(annotations)
