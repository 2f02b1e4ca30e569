"""Models of Karpenter and Cluster Autoscaler as policies of the simulated world. Neither program runs."""

import random
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import sub

from benchmarks.packing import peers
from gpuscaler.model.settings import Settings
from gpuscaler.simulate.offers import Size, fits
from gpuscaler.simulate.world import Policy, TraceInstance, TracePod, TraceWorld

IDLE = Settings().idle_timeout.total_seconds()
SCAN = 10


class Peer:
    """What both models share: every ten seconds they launch for pods that no upcoming node holds, and remove nodes."""

    def __init__(self, world: TraceWorld, evicts: bool) -> None:
        self.world, self.evicts = world, evicts
        self.bins = peers.bins_of(world.offers)
        self._scanning = False
        self._changed = 0.0

    def notice(self, urgent: bool) -> None:
        self._changed = self.world.now
        if not self._scanning:
            self._scanning = True
            self.world.at((self.world.now // SCAN + 1) * SCAN, self._scan)

    def _scan(self) -> None:
        self.grow()
        self.shrink()
        self._scanning = self.world.now - self._changed <= IDLE + 6 * SCAN
        if self._scanning:
            self.world.at(self.world.now + SCAN, self._scan)

    def grow(self) -> None:
        raise NotImplementedError

    def shrink(self) -> None:
        raise NotImplementedError

    def unplaced(self, pods: Sequence[TracePod], instances: Iterable[TraceInstance]) -> list[Size]:
        """Return the sizes of the pods that a first fit, most CPU first, leaves without a node."""
        if not pods:
            return []
        rooms, left = [other.free for other in instances if not other.tainted and other.free[0]], []
        for size in sorted((pod.size for pod in pods), key=lambda size: size[1:], reverse=True):
            index = next((index for index, room in enumerate(rooms) if fits(size, room)), None)
            if index is None:
                left.append(size)
            else:
                rooms[index] = tuple(map(sub, rooms[index], size))
        return left

    def displaced(self, instance: TraceInstance) -> list[Size]:
        others = (other for other in self.world.instances.values() if other.usable and other is not instance)
        return self.unplaced(instance.pods, others)


class Karpenter(Peer):
    def __init__(self, world: TraceWorld, evicts: bool, small_first: bool = False) -> None:
        super().__init__(world, evicts)
        small = [[bin_type for bin_type, offer in self.bins.items() if offer.gpus == 1]] if small_first else []
        self._pools = [*small, list(self.bins)]
        self._replacing: tuple[TraceInstance, TraceInstance] | None = None
        self._refused = 0.0
        self._kept: dict[TraceInstance, float] = {}

    def notice(self, urgent: bool) -> None:
        super().notice(urgent)
        if urgent:
            self._refused = self.world.now
            self.world.at(self.world.now + 1, self.grow)

    def grow(self) -> None:
        if self.world.now >= self._refused + 1:
            for chosen in peers.karpenter(
                self.unplaced(self.world.waiting, self.world.instances.values()), *self._pools
            ):
                self.world.launch(self.bins[chosen])

    def shrink(self) -> None:
        """Remove the empty nodes, and then one node whose pods fit on the others, with at most one new and cheaper
        node.
        """
        world = self.world
        if self._replacing and self._replacing[1].usable:
            world.end(self._replacing[0])
            self._replacing = None
        calm = [other for other in world.instances.values() if other.usable and world.now - other.changed >= IDLE]
        for instance in calm:
            if not instance.pods:
                world.end(instance)
        if not self.evicts or self._replacing or world.waiting:
            return
        for instance in sorted(
            (instance for instance in calm if instance.pods), key=lambda instance: len(instance.pods)
        ):
            if self._kept.get(instance, -1) > self._changed:
                continue
            fresh = peers.karpenter(self.displaced(instance), *self._pools)
            if not fresh:
                world.end(instance)
                return
            if len(fresh) == 1 and fresh[0].price < instance.offer.price and (new := world.launch(self.bins[fresh[0]])):
                instance.tainted, self._replacing = True, (instance, new)
                return
            self._kept[instance] = world.now


class ClusterAutoscaler(Peer):
    def __init__(self, world: TraceWorld, evicts: bool) -> None:
        super().__init__(world, evicts)
        self._unneeded: dict[TraceInstance, float] = {}
        self._ties = random.Random(world.conditions.seed)

    def grow(self) -> None:
        world = self.world
        if any(world.now - pod.since >= 30 for pod in world.waiting):
            for chosen in peers.cluster_autoscaler(
                self.unplaced(world.waiting, world.instances.values()), [*self.bins], self._ties
            ):
                world.launch(self.bins[chosen])

    def shrink(self) -> None:
        now = self.world.now
        unneeded = filter(self._is_unneeded, self.world.instances.values())
        self._unneeded = {instance: self._unneeded.get(instance, now) for instance in unneeded}
        for instance, since in self._unneeded.items():
            if now - since >= IDLE and self._is_unneeded(instance):
                self.world.end(instance)

    def _is_unneeded(self, instance: TraceInstance) -> bool:
        if not instance.pods:
            return instance.usable
        return self.evicts and 2 * instance.free[0] > instance.offer.room[0] and not self.displaced(instance)


MODELS: dict[str, Callable[[TraceWorld], Policy]] = {
    "Karpenter, empty nodes only": partial(Karpenter, evicts=False),
    "Karpenter, consolidating": partial(Karpenter, evicts=True),
    "Karpenter, one-GPU types first, empty only": partial(Karpenter, evicts=False, small_first=True),
    "Karpenter, one-GPU types first, consolidating": partial(Karpenter, evicts=True, small_first=True),
    "Cluster Autoscaler, empty nodes only": partial(ClusterAutoscaler, evicts=False),
    "Cluster Autoscaler, evicting": partial(ClusterAutoscaler, evicts=True),
}
