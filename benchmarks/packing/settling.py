"""Nodes join one at a time in random order, a scheduler fills each, and `decide` plans for the pods that are left.

This drives the world of `gpuscaler simulate` by hand, with its clock stopped. A node takes longer to boot than the
nodes of one launch take to join, so the nodes that are launched while one round is joining make up the next round.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.packing.kube_scheduler import KubeScheduler
from benchmarks.packing.peers import bins_of
from gpuscaler.binpack.joining import Joining
from gpuscaler.binpack.problem import Bin, Item
from gpuscaler.binpack.task import Effort, PackingTask
from gpuscaler.decide.scale_up.last_packing import reuse_last_packing
from gpuscaler.model.settings import Settings
from gpuscaler.simulate.offers import Offer, Size
from gpuscaler.simulate.scaler import Scaler
from gpuscaler.simulate.workload import Job
from gpuscaler.simulate.world import Conditions, TraceInstance, TraceWorld

_PLUGIN_LAG = 3
"""How many more nodes turn Ready before a node advertises its GPUs."""
_ORDERS = range(1000, 1200)
"""Join orders of the model. The search uses none of them."""


class Settled(NamedTuple):
    holding: float
    """USD an hour for the nodes that end up with a pod."""
    launched: float
    """USD an hour for every node, though one that stays empty is only paid for until its idle timeout."""
    rounds: int


def pending_burst(jobs: Sequence[Job], offers: Sequence[Offer], slices: int) -> TraceWorld:
    """Return a world with no nodes, in which every job that fits an instance type has a pending pod."""
    world = TraceWorld(jobs, offers, Conditions(slices))
    for pod in world.pods:
        world.submit(pod)
    return world


class Settling:
    """One burst under gpuscaler, from its first plan until every pod is bound."""

    def __init__(self, world: TraceWorld) -> None:
        self._world, self._scaler = world, Scaler(world, Settings())
        self._starting: list[TraceInstance] = []

    def reconcile(self) -> float:
        """Run `decide`, and return the hourly price of the instances that it launched."""
        before = len(self._world.history)
        groups = list(self._scaler.reconcile().launches)
        new = sorted(self._world.history[before:], key=lambda instance: groups.index(instance.offer.name))
        self._starting += new
        return _price(new)

    def settle(self, seed: int, scheduler: KubeScheduler | None = None) -> Settled:
        """Join the launched nodes, and reconcile after each. With no real scheduler, the world's model binds pods."""
        world, rng, rounds = self._world, random.Random(seed), 0
        if scheduler:
            scheduler.submit(world.waiting)
        while world.waiting:
            if not self._starting:
                raise SystemExit(f"{len(world.waiting)} pods are pending, and nothing was launched for them")
            rounds += 1
            joining, self._starting = rng.sample(self._starting, len(self._starting)), []
            for step in range(len(joining) + _PLUGIN_LAG):
                if step < len(joining):
                    joining[step].launched -= world.conditions.boot
                    if scheduler:
                        scheduler.register(joining[step])
                if step >= _PLUGIN_LAG:
                    instance = joining[step - _PLUGIN_LAG]
                    for pod in scheduler.fill(instance, world.waiting) if scheduler else ():
                        world.bind(pod, instance)
                    world.advertise(instance)
                    self.reconcile()
        return Settled(_holding(world), _price(world.history), rounds)


@contextmanager
def plain_packing() -> Iterator[None]:
    """Make `decide` launch the cheapest packing, and keep starting nodes for the pods that they were launched for."""
    with (
        patch("gpuscaler.binpack.pack.settled", lambda fleet, _: fleet),
        patch("gpuscaler.decide.scale_up.pods.reuse_last_packing", lambda *given: reuse_last_packing(*given) or True),
    ):
        yield


def over_join_orders(world: TraceWorld) -> tuple[float, float]:
    """Return the mean price of every node launched, and the share of join orders that need a second round.

    This joins the world's instances on the packer's model of the scheduler. A pod that is left gets its own node.
    """
    offers = world.offers
    homes = [[b for b, offer in enumerate(offers) if offer.holds(pod.job, pod.size)] for pod in world.waiting]
    items = [Item(pod.size, 1, frozenset(homes[place]), 0, (place,)) for place, pod in enumerate(world.waiting)]
    task = PackingTask(items, list(bins_of(offers)))
    own = [min(offers[b].price for b in bins) for bins in task.homes]
    joining, nodes = Joining(task, Effort(0)), Counter(offers.index(instance.offer) for instance in world.history)
    late = [sum(own[item] for item in joining.items_of(joining.join(nodes, order).left)) for order in _ORDERS]
    return _price(world.history) + fmean(late), fmean(map(bool, late))


def settle_peer(world: TraceWorld, plan: Callable[[Sequence[Size]], list[Bin]], seed: int) -> float:
    """Return the hourly price of the nodes that end up with a pod, if a peer's model plans again after each round."""
    rng, offers = random.Random(seed), bins_of(world.offers)
    while world.waiting:
        bought = plan([pod.size for pod in world.waiting])
        for chosen in rng.sample(bought, len(bought)):
            if instance := world.launch(offers[chosen]):
                world.advertise(instance)
    return _holding(world)


def _holding(world: TraceWorld) -> float:
    return _price([instance for instance in world.history if instance.pods])


def _price(instances: Sequence[TraceInstance]) -> float:
    return sum(instance.offer.price for instance in instances)
