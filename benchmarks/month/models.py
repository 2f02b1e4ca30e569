"""The busy month of Alibaba's trace under gpuscaler, and under models of Karpenter and Cluster Autoscaler.

    python -m benchmarks.month openb_pod_list_default.csv

All run in the same simulated world. Neither peer's program runs. It exits 1 if a target is missed.
"""

import argparse
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import sub
from pathlib import Path

from benchmarks.packing import peers
from benchmarks.packing.solver import new_highs
from gpuscaler.cli.simulate import read_jobs
from gpuscaler.errors import InputError
from gpuscaler.model.settings import Settings, parse_settings
from gpuscaler.simulate.offers import DEFAULT_TYPES, Offer, Size, fits, offers_of
from gpuscaler.simulate.outcome import bill, figures, wait
from gpuscaler.simulate.scaler import Scaler
from gpuscaler.simulate.world import HOUR, Conditions, Policy, TraceInstance, TracePod, TraceWorld

IDLE = Settings().idle_timeout.total_seconds()
SCAN = 10
AIM, MOST_SECONDS = 0.8, 300
COLUMNS = (
    *("Bill", "Wait, 95th percentile", "Wait, mean", "Evictions"),
    *("  nodes starting", "  empty nodes", "  spare GPUs of busy nodes"),
)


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

    def grow(self) -> None:
        world = self.world
        if any(world.now - pod.since >= 30 for pod in world.waiting):
            for chosen in peers.cluster_autoscaler(
                self.unplaced(world.waiting, world.instances.values()), [*self.bins], random.Random(world.now)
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


OURS: dict[str, Callable[[TraceWorld], Policy]] = {
    "gpuscaler": partial(Scaler, settings=Settings()),
    "gpuscaler, steerPods: false": partial(Scaler, settings=parse_settings(b"steerPods: false")),
}
MODELS: dict[str, Callable[[TraceWorld], Policy]] = {
    "Karpenter, empty nodes only": partial(Karpenter, evicts=False),
    "Karpenter, consolidating": partial(Karpenter, evicts=True),
    "Karpenter, one-GPU types first, empty only": partial(Karpenter, evicts=False, small_first=True),
    "Karpenter, one-GPU types first, consolidating": partial(Karpenter, evicts=True, small_first=True),
    "Cluster Autoscaler, empty nodes only": partial(ClusterAutoscaler, evicts=False),
    "Cluster Autoscaler, evicting": partial(ClusterAutoscaler, evicts=True),
}


def lower_bound(pods: Sequence[TracePod], offers: Sequence[Offer]) -> float:
    """Return the cost of the cheapest node-hours that hold the pod-hours, if a pod could run at any time on any type
    that it fits.
    """
    hours: dict[Size, float] = defaultdict(float)
    for pod in pods:
        hours[pod.size] += pod.job.duration / HOUR
    highs = new_highs()
    shares = {(size, offer): highs.addVariable() for size in hours for offer in offers if fits(size, offer.room)}
    for size, total in hours.items():
        highs.addConstr(sum(shares[size, offer] for offer in offers if (size, offer) in shares) == total)
    for offer in offers:
        bought = highs.addVariable(obj=offer.price)
        for dimension, room in enumerate(offer.room):
            used = (share * (size[dimension] / room) for (size, holder), share in shares.items() if holder is offer)
            highs.addConstr(sum(used) - bought <= 0)
    highs.run()
    return float(highs.getObjectiveValue())


def main() -> None:
    parser = argparse.ArgumentParser(description="The busy month under gpuscaler and models of its peers.")
    parser.add_argument("trace", type=Path)
    parser.add_argument("--days", default="116-149")
    parser.add_argument("--slices", type=int, nargs="+", default=[1, 4], choices=range(1, 101), metavar="N")
    parser.add_argument("--most-allocated", action="store_true", help="the scheduler picks the fullest node")
    given = parser.parse_args()
    try:
        jobs = read_jobs(given.trace, given.days)
    except InputError as error:
        raise SystemExit(str(error)) from None
    met = True
    for slices in given.slices:
        offers, runs, seconds = offers_of(DEFAULT_TYPES, slices), {}, {}
        print(f"\n{slices} to a GPU\n| | {' | '.join(map(str.strip, COLUMNS))} | CPU seconds |")
        for name, policy in (OURS | MODELS).items():
            runs[name] = world = TraceWorld(jobs, offers, Conditions(slices, most_allocated=given.most_allocated))
            began = time.process_time()
            world.run(policy(world))
            seconds[name] = time.process_time() - began
            if world.finished < len(world.pods):
                raise SystemExit(f"{name} left {len(world.pods) - world.finished} pods unfinished")
            print(
                f"| {name} | {' | '.join(map(figures(world).__getitem__, COLUMNS))} | {seconds[name]:.0f} |", flush=True
            )
        ours, best = runs["gpuscaler"], min(MODELS, key=lambda name: bill(runs[name]))
        bound = lower_bound(ours.pods, offers)
        print(f"{len(ours.pods):,} pods, and {ours.too_large} that fit no type. Lower bound ${bound:,.2f}")
        print(f"gpuscaler costs {bill(ours) / bill(runs[best]):.3f} of the cheapest model ({best}); the aim is {AIM}")
        met &= bill(ours) <= AIM * bill(runs[best]) and wait(ours, 0.95) <= wait(runs[best], 0.95)
        met &= seconds["gpuscaler"] <= MOST_SECONDS
    raise SystemExit(0 if met else 1)


if __name__ == "__main__":
    main()
