"""Nodes join one at a time in random order, a scheduler fills each, and `decide` plans for what is left.

A node takes longer to boot than the nodes of one launch take to join. So those that are launched while one round of
nodes is joining make up the next round.
"""

import json
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import sub
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Protocol

from benchmarks.packing.peers import Size, fits
from benchmarks.packing.world import TYPES, World
from gpuscaler.binpack.problem import Bin
from rig.cluster import NODES, PODS, Cluster, Json, is_unschedulable
from rig.control_plane import control_plane, find_binaries
from rig.processes import Process

_SCHEDULER = "unthrottled"
_PATIENCE_SECONDS = 120


class Settled(NamedTuple):
    holding: float
    """USD an hour for the nodes that end up with a pod."""
    launched: float
    """For every node, though one that stays empty is only paid for until it has idled out."""
    rounds: int


class Scheduler(Protocol):
    def submit(self, world: World) -> None: ...

    def fill(self, node: Json, room: Size, pending: dict[str, Size]) -> list[str]:
        """Adds a node, and returns the pods that are bound to it once no other fits."""


def settle(world: World, scheduler: Scheduler, seed: int, *, patient: bool = False, staged: bool = False) -> Settled:
    """`decide` runs after every node; if `patient`, only after the last of each round.

    If `staged`, the one-GPU nodes of each round join before the others.
    """
    rng, pending, holding, launched, rounds = random.Random(seed), dict(world.sizes), 0.0, 0.0, 0
    scheduler.submit(world)
    while pending:
        if not world.coming:
            raise SystemExit(f"{len(pending)} pods are pending, and nothing was launched for them")
        rounds += 1
        for still_to_join in range(len(world.coming), 0, -1):
            small = [index for index in range(still_to_join) if staged and TYPES[world.coming[index]] == 1]
            group, node = world.join(rng.choice(small or range(still_to_join)))
            bound = scheduler.fill(node, world.rooms[group], pending)
            for pod in bound:
                world.bind(pod, node["metadata"]["name"])
                del pending[pod]
            launched += world.prices[group]
            holding += world.prices[group] * bool(bound)
            if still_to_join == 1 or not patient:
                world.reconcile()
    return Settled(holding, launched + sum(world.prices[group] for group in world.coming), rounds)


def settle_peer(pending: dict[str, Size], plan: Callable[[Sequence[Size]], list[Bin]], seed: int) -> float:
    """What holds pods in the end, on the model of the scheduler, if a peer's model plans again after each round."""
    rng, pending, holding = random.Random(seed), dict(pending), 0.0
    while pending:
        bought = plan(list(pending.values()))
        for each in rng.sample(bought, len(bought)):
            bound = OldestFirst().fill({}, each.capacity, pending)
            holding += each.price * bool(bound)
            for pod in bound:
                del pending[pod]
    return holding


class OldestFirst:
    """A model of the scheduler."""

    def submit(self, world: World) -> None:
        """It keeps no queue of its own."""

    def fill(self, node: Json, room: Size, pending: dict[str, Size]) -> list[str]:
        bound = []
        for pod, size in pending.items():
            if fits(size, room):
                bound.append(pod)
                room = tuple(map(sub, room, size))
        return bound


class KubeScheduler:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def submit(self, world: World) -> None:
        self._cluster.delete(PODS)
        self._cluster.delete(NODES)
        for pod in world.manifests:
            metadata, spec = {"name": pod["metadata"]["name"]}, pod["spec"] | {"schedulerName": _SCHEDULER}
            self._cluster.create(PODS, {"metadata": metadata, "spec": spec})
        for _ in _polls("the scheduler has tried every pod"):
            if all(map(is_unschedulable, self._cluster.items(PODS))):
                return

    def fill(self, node: Json, room: Size, pending: dict[str, Size]) -> list[str]:
        name = self._cluster.create(NODES, node)["metadata"]["name"]
        for _ in _polls(f"{name} is full"):
            pods = self._cluster.items(f"{PODS}?resourceVersion=0&fieldSelector=spec.nodeName={name}")
            bound, left = [pod["metadata"]["name"] for pod in pods], room
            for pod in bound:
                left = tuple(map(sub, left, pending[pod]))
            if not any(fits(size, left) for pod, size in pending.items() if pod not in bound):
                break
        return bound


@contextmanager
def kube_scheduler() -> Iterator[KubeScheduler]:
    """A kube-scheduler with its default profile, but free of its limit of 50 API calls a second."""
    with TemporaryDirectory() as name, control_plane(find_binaries(), folder := Path(name)) as plane:
        (folder / "access").write_text(plane.kubeconfig())
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(folder / "access"), "qps": 2000, "burst": 2000},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": _SCHEDULER}],
        }
        (folder / "scheduler.json").write_text(json.dumps(config))
        flags = f"--config={folder / 'scheduler.json'}", "--secure-port=0"
        with Process([find_binaries() / "kube-scheduler", *flags], folder / f"{_SCHEDULER}.log", {}):
            yield KubeScheduler(plane.connect())


def _polls(goal: str) -> Iterator[None]:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.03)
        yield
    raise SystemExit(f"gave up waiting until {goal}")
