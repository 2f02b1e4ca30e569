"""A model of kube-scheduler: pods in queue order, each to the best-scored node that passes the filters.

It stands in for a batch scheduler too, by binding the pods of a PodGroup only once their minimum fits.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpuscaler.decide.placement.pod_classes import is_waiting, queue_order
from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.kube.kinds import CONFIG_MAP, KINDS, PDB, RESOURCE_SLICE
from gpuscaler.kube.node_devices import PublishedDevices
from gpuscaler.model.gang_kinds import pod_group_of
from gpuscaler.model.pod import DEFAULT_SCHEDULER, Pod
from gpuscaler.model.pod_groups import PodGroup, PodGroups
from gpuscaler.model.resources import CPU, MEMORY
from gpuscaler.model.snapshot import Cluster
from gpuscaler.parsing.fields import rfc3339
from gpuscaler.schedule.filters import NodeInfo
from gpuscaler.schedule.scheduler_state import SchedulerState
from gpuscaler.sim.api_server import COLLECTIONS, ApiServer
from gpuscaler.sim.resource_claims import ResourceClaims
from gpuscaler.sim.timeline import Timeline

_UNUSED = (CONFIG_MAP, PDB)


class _Placed(NamedTuple):
    pod: Pod
    node: NodeInfo
    taken: frozenset[int]
    """The node's devices that were taken before the pod came."""


class Scheduler:
    def __init__(self, api: ApiServer, timeline: Timeline) -> None:
        self._api, self._timeline = api, timeline
        self._claims = ResourceClaims(api)
        self.refuses: dict[str, str] = {}
        """Pods that a filter we do not model keeps off every node, and its message."""
        self._last_seen: object = None

    def step(self) -> None:
        if all(item["spec"].get("nodeName") for item in self._api.all("pods")):
            return
        objects = {kind: self._api.all(COLLECTIONS[kind]) for kind in KINDS if kind not in _UNUSED}
        if (seen := (objects, dict(self.refuses))) == self._last_seen:
            return
        self._last_seen, builder = seen, ClusterBuilder()
        for kind, items in objects.items():
            builder.add(kind, items)
        cluster = builder.build()
        scheduler_state, pod_groups = SchedulerState(cluster), PodGroups(cluster.pod_groups)
        published = PublishedDevices(builder.parsed(RESOURCE_SLICE))
        batches: dict[PodGroup | str, list[Pod]] = defaultdict(list)
        for pod in sorted(filter(_is_queued, cluster.pods), key=queue_order):
            if self._claims.exist_for(pod):
                batches[pod_groups.get(pod_group_of(pod)) or pod.key].append(pod)
        bound = Counter(pod_groups.get(pod_group_of(pod)) for pod in cluster.pods if pod.node and not pod.deleting)
        for batch, pods in batches.items():
            is_whole = not isinstance(batch, PodGroup) or (
                not batch.held_for
                and len(self._place(pods, scheduler_state.fork(), cluster)) + bound[batch] >= batch.minimum
            )
            placed = self._place(pods, scheduler_state, cluster) if is_whole else {}
            for pod in pods:
                if found := placed.get(pod.key):
                    self._claims.allocate(found.pod, found.node, found.taken, published.ids_on(found.node.name))
                self._answer(pod, found.node.name if found else None, len(cluster.nodes))

    def _place(self, pods: Sequence[Pod], scheduler_state: SchedulerState, cluster: Cluster) -> dict[str, _Placed]:
        allocatable = {node.name: node.allocatable for node in cluster.nodes}

        def score(node_info: NodeInfo) -> tuple[int, float]:
            free = sum(
                scheduler_state.free(node_info).get(name, 0) / allocatable[node_info.name].get(name, 1)
                for name in (CPU, MEMORY)
            )
            return -sum(taint.effect == "PreferNoSchedule" for taint in node_info.taints), free

        placed = {}
        for waiting in pods:
            pod = scheduler_state.resolved(waiting)
            if isinstance(pod, Pod) and pod.key not in self.refuses:
                fitting = [
                    node_info for node_info in scheduler_state.nodes.values() if scheduler_state.admits(pod, node_info)
                ]
                if node_info := max(fitting, key=score, default=None):
                    placed[pod.key] = _Placed(pod, node_info, scheduler_state.taken(node_info))
                    scheduler_state.place(pod, node_info)
        return placed

    def _answer(self, pod: Pod, node: str | None, nodes: int) -> None:
        if node:
            self._mark(pod, {"status": "True"}, {"nodeName": node})
        elif not pod.unschedulable:
            message = self.refuses.get(pod.key, f"0/{nodes} nodes are available.")
            self._mark(pod, {"status": "False", "reason": "Unschedulable", "message": message}, {})
            self._timeline.note("scheduler", f"{pod.key} is unschedulable: {message}")

    def _mark(self, pod: Pod, condition: dict[str, str], spec: dict[str, str]) -> None:
        conditions = [{"type": "PodScheduled", "lastTransitionTime": rfc3339(self._timeline.now()), **condition}]
        item = {"metadata": {"namespace": pod.namespace, "name": pod.name}}
        self._api.patch("pods", item, {"spec": spec, "status": {"conditions": conditions}})


def _is_queued(pod: Pod) -> bool:
    can_resize = pod.scheduler == DEFAULT_SCHEDULER or bool(pod_group_of(pod))
    return is_waiting(pod) and not pod.gates and not pod.deleting and can_resize
