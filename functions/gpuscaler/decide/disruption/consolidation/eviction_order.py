"""Finds an order of evictions in which the scheduler carries a move out.

gpuscaler binds no pod. The scheduler puts each replacement on the best-scored node that has room, which may be the
only room for a pod that is evicted later, or a node that was meant to go. So each order is tried on a model of it.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass

from gpuscaler.model.pod import Pod
from gpuscaler.model.resources import CPU, MEMORY, Resources, is_extended
from gpuscaler.model.well_known import SPARSE_TAINT
from gpuscaler.schedule.filters import NodeInfo
from gpuscaler.schedule.scheduler_state import SchedulerState

_LEAST_ALLOCATED, _MOST_ALLOCATED = 1, -1
"""The scheduler's two usual scoring strategies. Its configuration cannot be read, so an order must work with both."""


@dataclass(frozen=True)
class Choices:
    """The nodes that the scheduler has to choose from."""

    state: SchedulerState
    nodes: Sequence[NodeInfo]
    allowed: Set[str]
    """A pod that lands on any other node spoils the move."""
    is_sparse: Callable[[NodeInfo], bool]
    """Whether a node has the sparse taint by then."""
    allocatable: Mapping[str, Resources]

    def eviction_order(self, pods: Sequence[Pod]) -> list[Pod] | None:
        nodes = {
            pod: [node for node in self.nodes if self.state.holds(pod.requirements.requests, node)] for pod in pods
        }
        largest_first = sorted(pods, key=_size, reverse=True)
        fewest_nodes_first = sorted(largest_first, key=lambda pod: sum(n.name in self.allowed for n in nodes[pod]))
        for order in (fewest_nodes_first, largest_first, largest_first[::-1]):
            # The first pod meets the others where they are now, and the last meets them all on their new nodes.
            trials = ((order[:1], _LEAST_ALLOCATED), (order, _LEAST_ALLOCATED), (order, _MOST_ALLOCATED))
            if all(self._lands_well(moved, nodes, strategy) for moved, strategy in trials):
                return order
        return None

    def _lands_well(self, pods: Sequence[Pod], nodes: Mapping[Pod, Sequence[NodeInfo]], strategy: int) -> bool:
        trial = self.state.fork()
        trial.topology = trial.topology.without(pods)
        for node in self.nodes:
            if node.name not in self.state.nodes:
                trial.topology.add_node(node)
        for pod in pods:
            taints = {node: self._soft_taints(node, pod) for node in nodes[pod] if trial.admits(pod, node)}
            # A PreferNoSchedule taint outweighs the other scores, some of which are not modelled.
            fewest = min(taints.values(), default=0)
            best = [node for node, count in taints.items() if count == fewest]
            if not best or any(node.name not in self.allowed for node in best):
                return False
            trial.place(pod, max(best, key=lambda node: strategy * self._share_left(trial, pod, node)))
        return True

    def _soft_taints(self, node: NodeInfo, pod: Pod) -> int:
        taints = [taint for taint in node.taints if taint.effect == "PreferNoSchedule" and taint.key != SPARSE_TAINT]
        tolerations = pod.requirements.tolerations
        return self.is_sparse(node) + sum(not any(each.tolerates(taint) for each in tolerations) for taint in taints)

    def _share_left(self, state: SchedulerState, pod: Pod, node: NodeInfo) -> float:
        free, whole = state.free(node), self.allocatable.get(node.name, node.free)
        return sum(
            (free.get(name, 0) - pod.requirements.requests.get(name, 0)) / (whole.get(name) or 1)
            for name in (CPU, MEMORY)
        )


def _size(pod: Pod) -> tuple[int, int, int]:
    requests = pod.requirements.requests
    devices = sum(count for name, count in requests.items() if is_extended(name))
    return devices, requests.get(CPU, 0), requests.get(MEMORY, 0)
