"""A cluster as the scheduler sees it: every node with its pods, and all the filters behind one question."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace

from gpuscaler.model.constraints import HostPort
from gpuscaler.model.pod import Pod, PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import Resources
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.why import Why
from gpuscaler.schedule.claims import Claims
from gpuscaler.schedule.devices import allocation, free_counts
from gpuscaler.schedule.filters import NodeInfo, existing_node_info, pods_that_fit, why_constraints_fail, why_too_small
from gpuscaler.schedule.topology import Topology
from gpuscaler.schedule.volumes import Volumes


class SchedulerState:
    """The nodes never change. What has been placed on them is kept apart, so that a fork copies only that."""

    def __init__(self, cluster: Cluster, overrides: Iterable[NodeInfo] = ()) -> None:
        """`overrides` are nodes on their way, and existing ones that are to be taken for other than they show."""
        bound: dict[str, list[Pod]] = {node.name: [] for node in cluster.nodes}
        for pod in cluster.pods:
            if pod.node in bound and not pod.finished:
                bound[pod.node].append(pod)
        nodes = {node.name: node for node in overrides}
        existing = {
            node.name: nodes.get(node.name) or existing_node_info(node, bound[node.name]) for node in cluster.nodes
        }
        self.nodes: Mapping[str, NodeInfo] = existing | nodes
        self.topology = Topology(cluster.pods, {namespace.name: namespace.labels for namespace in cluster.namespaces})
        self._volumes = Volumes(cluster)
        self._claims = Claims(cluster)
        self._taken: dict[str, frozenset[int]] = {}
        self._allocated: dict[str, str] = {}
        """By shared claim, the node on which it has been allocated."""
        self._free: dict[str, Resources] = {}
        self._ports: dict[str, Sequence[HostPort]] = {}
        for node in self.nodes.values():
            self.topology.add_node(node)
            for pod in bound.get(node.name, ()):
                self.topology.place(pod, node)

    def fork(self) -> "SchedulerState":
        """Return a state on which to try placements. This one must not change while the fork is in use."""
        other = copy(self)
        other.topology, other._free, other._ports = self.topology.fork(), dict(self._free), dict(self._ports)
        other._taken, other._allocated = dict(self._taken), dict(self._allocated)
        return other

    def resolved(self, pod: Pod) -> Pod | Why:
        """Add to a pod what its volumes and claims ask, or say why no node can take it. Call this before `why_not`."""
        reach = self._volumes.reach(pod) if pod.claims else ()
        if isinstance(reach, Why):
            return reach
        return self._claims.added_to(
            replace(pod, requirements=replace(pod.requirements, volumes=reach)) if reach else pod
        )

    def shared_claim(self, pod: Pod, neighbours: Iterable[Pod]) -> str | None:
        """Return a claim that ties the pod to the node of a neighbour, which the scheduler does not know."""
        if not (own := self._volumes.of_one_node(pod)):
            return None
        theirs = (claim.key for other in neighbours if other.key != pod.key for claim in other.claims)
        return min(own.intersection(theirs), default=None)

    def free(self, node: NodeInfo) -> Resources:
        return self._free.get(node.name, node.free)

    def holds(self, requests: Resources, node: NodeInfo) -> int:
        """Count the pods with these requests that the node still has room for."""
        return pods_that_fit(requests, self._free.get(node.name, node.free))

    def why_not(self, pod: Pod, node: NodeInfo) -> Why | None:
        return (
            self._why_constraints_fail(pod.requirements, node)
            or (self.why_no_devices(pod.requirements, node) if pod.requirements.device_claims else None)
            or why_too_small(pod.requirements.requests, self.free(node))
            or self.topology.why_not(pod, node)
        )

    def admits(self, pod: Pod, node: NodeInfo) -> bool:
        requirements = pod.requirements
        has_room = self.holds(requirements.requests, node) and self.allows(pod, node)
        return bool(has_room) and not (requirements.device_claims and self.why_no_devices(requirements, node))

    def taken(self, node: NodeInfo) -> frozenset[int]:
        return self._taken.get(node.name) or node.taken

    def why_no_devices(self, requirements: PodRequirements, node: NodeInfo) -> Why | None:
        for claim in requirements.device_claims:
            if self._allocated.get(claim.key, node.name) != node.name:
                message = f"cannot use the ResourceClaim {claim.key}, which goes to another node with another pod"
                return Why(Reason.CLAIM_ELSEWHERE, message)
        found = allocation(requirements, node.devices, self.taken(node), self._allocated)
        return found if isinstance(found, Why) else None

    def allows(self, pod: Pod, node: NodeInfo) -> bool:
        """Tell whether every filter passes, apart from that of room."""
        return not (self._why_constraints_fail(pod.requirements, node) or self.topology.why_not(pod, node))

    def _why_constraints_fail(self, requirements: PodRequirements, node: NodeInfo) -> Why | None:
        why = why_constraints_fail(requirements, node, ports=self._ports.get(node.name))
        if why and why.reason is Reason.SELECTOR_ERROR and node.name in self._taken:
            return self.why_no_devices(requirements, node)  # The device on which it fails may be taken by now.
        return why

    def place(self, pod: Pod, node: NodeInfo) -> None:
        self.take(pod.requirements, node)
        self.topology.place(pod, node)

    def fill(self, node: NodeInfo) -> None:
        self._free[node.name] = {}

    def take(self, requirements: PodRequirements, node: NodeInfo, count: int = 1) -> None:
        """Use up room on the node, with no pod for affinities to count."""
        self._free[node.name] = free = dict(self.free(node))
        for name, value in requirements.requests.items():
            free[name] = free.get(name, 0) - value * count
        if node.devices:
            for _ in range(count):
                found = allocation(requirements, node.devices, self.taken(node), self._allocated)
                if not isinstance(found, Why):
                    self._taken[node.name] = self.taken(node) | found.taken
                self._allocated |= {
                    c.key: node.name for c in requirements.device_claims if c.key and not c.is_allocated
                }
            free |= free_counts(node.devices, self.taken(node))
        if requirements.ports:
            self._ports[node.name] = (*self._ports.get(node.name, node.ports), *requirements.ports)
