"""Finds the first node for a pod without asking the same full nodes again for every pod."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import Resources, is_extended
from gpuscaler.schedule.filters import NodeInfo
from gpuscaler.schedule.scheduler_state import SchedulerState

_MAY_PASS = (Reason.TOPOLOGY_SPREAD, Reason.POD_AFFINITY, Reason.MAY_LAND_ELSEWHERE)
"""The refusals that may no longer hold once other pods are placed."""


class RoomIndex:
    """Remembers which nodes of a list are too full for which requests. Nodes only fill up, and the list only grows."""

    def __init__(self, state: SchedulerState, nodes: Sequence[NodeInfo]) -> None:
        self._state, self._nodes = state, nodes
        self._jumps: dict[tuple[tuple[str, int], ...], dict[int, int]] = {}

    def with_room_for(self, requests: Resources) -> Iterator[NodeInfo]:
        index = 0
        while (index := self._next(requests, index)) < len(self._nodes):
            yield self._nodes[index]
            index += 1

    def _next(self, requests: Resources, start: int) -> int:
        """Return the index of the first node with room. Pods of many sizes share what is known of their devices."""
        devices = {name: count for name, count in requests.items() if is_extended(name)}
        jumps, index = self._jumps.setdefault(tuple(requests.items()), {}), start
        while index < len(self._nodes):
            if index in jumps:
                index = jumps[index]
            elif self._state.holds(requests, self._nodes[index]):
                break
            else:
                index = index + 1 if devices == requests else self._next(devices, index + 1)
        if index > start:
            jumps[start] = index
        return index


class Candidates:
    """The nodes that one class of pods may still go to. A node that refuses is dropped, unless its reason may pass."""

    def __init__(self, nodes: Iterable[NodeInfo]) -> None:
        self._unasked = iter(nodes)
        self._added: deque[NodeInfo] = deque()
        self._open: list[NodeInfo] = []

    def add(self, node: NodeInfo) -> None:
        self._added.append(node)

    def first(
        self, state: SchedulerState, pod: Pod, is_allowed: Callable[[NodeInfo], bool] = lambda _: True
    ) -> NodeInfo | None:
        index = 0
        while index < len(self._open) or self._open_another():
            node = self._open[index]
            if not state.holds(pod.requirements.requests, node):
                del self._open[index]
            elif (why := state.why_not(pod, node)) is None and is_allowed(node):
                return node
            elif why is None or why.reason in _MAY_PASS:
                index += 1
            else:
                del self._open[index]
        return None

    def _open_another(self) -> bool:
        if node := next(self._unasked, None) or (self._added.popleft() if self._added else None):
            self._open.append(node)
        return node is not None
