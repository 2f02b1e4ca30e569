"""What may be done to save money by moving pods."""

from collections import defaultdict

from gpuscaler.sim.api_server import key_of
from tests.builders import minutes
from tests.faults.checks.check import Check
from tests.faults.world import fits, gpus_of, is_leaving, is_work, name_of, uid_of

_MOST_MOVES = 2
_BETWEEN_MOVES = minutes(10)
_LONGEST_CLOSED = minutes(45)
"""The half hour for which a move waits for a step, a node's start, and the ticks."""
_OUT_OF_TOUCH = minutes(3)


def _is_a_source(instance):
    return bool(instance) and is_leaving(instance.node, "consolidation")


class AMovedPodHasRoom(Check):
    """Its room is usable, open, and no worse than what it leaves: not spot for on-demand, nor a share for a GPU."""

    def before_eviction(self, pod, instance):
        world = self.world
        if not (_is_a_source(instance) and is_work(pod) and world.invocation.is_clean) or world.is_doomed(instance):
            return
        source = instance.pool
        usable = [
            each
            for each in world.instances()
            if each.in_service and world.has_come_up(each) and not _is_a_source(each) and fits(pod, each.pool)
        ]
        room = [each.pool for each in usable if each.pool.gpus - sum(map(gpus_of, each.work)) >= gpus_of(pod)]
        self.require(room, f"2: {name_of(pod)} is moved with no usable room")
        self.require(
            any(pool.spot <= source.spot and pool.shared <= source.shared for pool in room),
            f"2: {name_of(pod)} is moved, and its only room is spot or shared",
        )


class NoPodMovesBackAndForth(Check):
    """A pod may move once more, if the node that it came to is left mostly empty."""

    def __init__(self, world):
        super().__init__(world)
        self._moves = defaultdict(dict)
        """By the first of a line of pods, when the eviction of each was last asked for."""

    def before_eviction(self, pod, instance):
        world = self.world
        if not (_is_a_source(instance) and is_work(pod)) or world.is_doomed(instance):
            return
        moves = self._moves[world.sim.controllers.first_name(key_of(pod))]
        earlier = [at for uid, at in moves.items() if uid != uid_of(pod)]
        world.counts["pod_moved"] += uid_of(pod) not in moves
        moves[uid_of(pod)] = world.now()
        self.require(
            len(earlier) < _MOST_MOVES and all(world.now() - at >= _BETWEEN_MOVES for at in earlier),
            f"2: {name_of(pod)} is moved again, after {len(earlier)} moves",
        )

    def before_removal(self, instance, operation, given):
        self.world.counts["node_consolidated"] += _is_a_source(instance)


class NoMoveStalls(Check):
    """A node that is closed for a move soon loses a pod, or is given back."""

    def __init__(self, world):
        super().__init__(world)
        self._closed, self._last = {}, world.now()

    def after_reconcile(self, plan, instances):
        sources = [each for each in instances if each.in_service and _is_a_source(each)]
        # The sources of one move wait for each other.
        key = frozenset((each.id, *map(uid_of, each.pods)) for each in sources)
        gap, self._last = min(self.world.now() - self._last, _OUT_OF_TOUCH), self.world.now()
        self._closed = {key: self._closed[key] + gap if key in self._closed else minutes(0)}
        names = [each.id for each in sources]
        self.require(not sources or self._closed[key] <= _LONGEST_CLOSED, f"11: {names} stay closed for a move")
