"""A cluster as the scheduler sees it: every node with its pods, and all the filters in one question."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace

from gpuscaler.model.pod import Pod
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo, existing_node_info, why_constraints_fail, why_too_small
from gpuscaler.schedule.topology import Topology
from gpuscaler.schedule.volumes import Volumes


class SchedulerState:
    def __init__(self, cluster: Cluster, expected: Iterable[NodeInfo] = ()) -> None:
        """`expected` are nodes on their way."""
        bound: dict[str, list[Pod]] = {node.name: [] for node in cluster.nodes}
        for pod in cluster.pods:
            if pod.node in bound and not pod.finished:
                bound[pod.node].append(pod)
        self.node_infos: Mapping[str, NodeInfo] = {
            node.name: existing_node_info(node, bound[node.name]) for node in cluster.nodes
        }
        self.topology = Topology(cluster.pods, {each.name: each.labels for each in cluster.namespaces})
        self._volumes = Volumes(cluster)
        for node_info in (dict(self.node_infos) | {node_info.name: node_info for node_info in expected}).values():
            self.topology.add_node(node_info)
            for pod in bound.get(node_info.name, ()):
                self.topology.place(pod, node_info)

    def fork(self) -> "SchedulerState":
        """A copy on which to try placements. They must be on copies of the hosts."""
        other = copy(self)
        other.topology = self.topology.fork()
        return other

    def with_volumes(self, pod: Pod) -> Pod | Why:
        """The pod, needing what its volumes need; or why no node can take it. Ask this before `why_not`."""
        reach = self._volumes.reach(pod) if pod.claims else ()
        if isinstance(reach, Why):
            return reach
        return replace(pod, requirements=replace(pod.requirements, volumes=reach)) if reach else pod

    def why_not(self, pod: Pod, node_info: NodeInfo) -> Why | None:
        small = why_too_small(pod.requirements.requests, node_info.free)
        return why_constraints_fail(pod.requirements, node_info) or (small or self.topology.why_not(pod, node_info))

    def admits(self, pod: Pod, node_info: NodeInfo) -> bool:
        return bool(node_info.holds(pod.requirements.requests)) and not (
            why_constraints_fail(pod.requirements, node_info) or self.topology.why_not(pod, node_info)
        )

    def place(self, pod: Pod, node_info: NodeInfo) -> None:
        node_info.take(pod.requirements)
        self.topology.place(pod, node_info)
