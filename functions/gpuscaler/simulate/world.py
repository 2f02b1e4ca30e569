"""EC2, the kubelets and the scheduler as a queue of events. A policy is told what happens, and launches and ends nodes.

A pod that loses its node goes on from where it stopped, as if it had just written a checkpoint.
"""

import heapq
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import count
from operator import add, sub
from typing import Protocol

from gpuscaler.simulate.offers import EPOCH, Offer, Size, fits, size_of
from gpuscaler.simulate.workload import DAY, Job

HOUR = 3600
SPOT_NOTICE = 120


@dataclass(frozen=True)
class Conditions:
    """How EC2, the nodes and the scheduler behave in one run."""

    slices: int = 1
    boot: float = 90
    """Seconds from a launch until the node is Ready."""
    plugin: float = 30
    """Seconds more until it advertises its GPUs."""
    shortage: float = 0
    """The chance that EC2 has none of a type throughout a given hour."""
    spot_loss: float = 0
    """Spot interruptions per node-hour."""
    seed: int = 0
    boot_spread: float = 0
    """The most seconds by which a node's boot is shorter or longer, at random."""
    origin: datetime = EPOCH
    """The time of second 0."""


@dataclass(eq=False)
class TracePod:
    """A job's pod."""

    number: int
    job: Job
    size: Size
    left: float
    since: float
    """When it last began to wait, or to run."""
    created: float = 0
    """When the job's latest pod was made."""
    waited: float = 0
    instance: "TraceInstance | None" = None
    restarts: int = 0
    evictions: list[float] = field(default_factory=list)
    """When it was evicted from a node that EC2 was not about to take."""


@dataclass(eq=False)
class TraceInstance:
    """An EC2 instance and its node."""

    id: str
    offer: Offer
    launched: float
    ready: float
    free: Size
    changed: float
    """When it became usable, or a pod last came or went."""
    usable: bool = False
    tainted: bool = False
    prefer_no_schedule: bool = False
    """Whether it has a PreferNoSchedule taint, which outweighs the scores of its resources."""
    warned: float | None = None
    ended: float | None = None
    pods: list[TracePod] = field(default_factory=list)
    billed: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Dollars by namespace: the instance's price, times the share of its devices that the namespace held."""


@dataclass
class Spending:
    """Dollars, by what the node was doing."""

    starting: float = 0
    empty: float = 0
    spare: float = 0
    """On the GPUs that no pod held, of nodes that had pods."""
    held: float = 0


class Policy(Protocol):
    def notice(self, urgent: bool) -> None:
        """Take note of a change. It is urgent if a pod is unschedulable, or EC2 sent an interruption notice."""


class TraceWorld:
    """The pods, the instances and the bill of one run."""

    def __init__(self, jobs: Sequence[Job], offers: Sequence[Offer], conditions: Conditions) -> None:
        self.offers, self.conditions = offers, conditions
        pods = [
            TracePod(n, job, size_of(job, conditions.slices), job.duration, job.start) for n, job in enumerate(jobs)
        ]
        self.pods = [pod for pod in pods if any(each.holds(pod.job, pod.size) for each in offers)]
        held = set(self.pods)
        self.unfit = [pod.job for pod in pods if pod not in held]
        self.now = self.began = min(job.start for job in jobs)
        self.instances: dict[str, TraceInstance] = {}
        self.history: list[TraceInstance] = []
        self.waiting: list[TracePod] = []
        self.spending = Spending()
        self.finished = self.interrupted = 0
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._notify: Callable[[bool], None] = lambda urgent: None
        self._chance, self._boots = random.Random(conditions.seed), random.Random(f"boots {conditions.seed}")
        self._last_work = max(job.start for job in jobs)

    @property
    def evicted(self) -> int:
        return sum(len(pod.evictions) for pod in self.pods)

    def run(self, policy: Policy, progress: Callable[[int], object] = lambda finished: None) -> None:
        """Process events until there are none, or until a day after the last pod that could run has ended."""
        self._notify, self._progress = policy.notice, progress
        for pod in self.pods:
            self.at(pod.job.start, partial(self.submit, pod))
        while self._events and self._events[0][0] <= self._last_work + DAY:
            if self.finished == len(self.pods) and not self.instances:
                break
            self.now, _, happen = heapq.heappop(self._events)
            happen()
        for instance in list(self.instances.values()):
            self.end(instance)
        for pod in self.waiting:
            pod.waited += self.now - pod.since

    def at(self, time: float, happen: Callable[[], object]) -> None:
        heapq.heappush(self._events, (time, next(self._order), happen))

    def launch(self, offer: Offer) -> TraceInstance | None:
        """Launch an instance, or return None in a shortage. Shortages fall in the same hours under every policy."""
        given = self.conditions
        if given.shortage and random.Random(f"{given.seed} {offer.name} {self.now // HOUR}").random() < given.shortage:
            return None
        ready = self.now + given.boot + self._boots.uniform(-given.boot_spread, given.boot_spread)
        instance = TraceInstance(f"i-{len(self.history):017x}", offer, self.now, ready, offer.room, self.now)
        self.instances[instance.id] = instance
        self.history.append(instance)
        self.at(usable := ready + given.plugin, partial(self.advertise, instance))
        if given.spot_loss and offer.group.spot:
            self.at(usable + self._chance.expovariate(given.spot_loss) * HOUR, partial(self._warn, instance))
        return instance

    def end(self, instance: TraceInstance) -> None:
        if instance.ended is None:
            self._drain(instance)
            self._charge(instance)
            instance.ended = self.now
            del self.instances[instance.id]
            self._notify(False)

    def _drain(self, instance: TraceInstance) -> None:
        """Taint the instance, and submit its pods again."""
        instance.tainted = True
        for pod in list(instance.pods):
            self.evict(pod)

    def evict(self, pod: TracePod) -> None:
        """End the running pod, and submit the one that its Job makes in its place."""
        if instance := pod.instance:
            self._unbind(pod, instance)
            pod.left -= self.now - pod.since
            pod.restarts += 1
            if instance.warned is None:
                pod.evictions.append(self.now)
            else:
                self.interrupted += 1
            self.submit(pod)

    def reopen(self, instance: TraceInstance) -> None:
        """Lift the instance's taint, and bind the pending pods that fit."""
        instance.tainted = False
        self._fill(instance)

    def submit(self, pod: TracePod) -> None:
        """Bind the pod to the best-scored node that has room for it, or leave it pending."""
        pod.since = pod.created = self.now
        able = [instance for instance in self.instances.values() if _takes(instance, pod)]
        if able:
            preferred = [instance for instance in able if not instance.prefer_no_schedule] or able
            self.bind(pod, max(preferred, key=lambda instance: _room_left(instance, pod)))
        else:
            self.waiting.append(pod)
        self._notify(not able)

    def _fill(self, instance: TraceInstance) -> None:
        for pod in self.waiting:
            if not pod.instance and _takes(instance, pod):
                self.bind(pod, instance)
        self.waiting = [pod for pod in self.waiting if not pod.instance]
        self._notify(False)

    def bind(self, pod: TracePod, instance: TraceInstance) -> None:
        """Start the pod on the instance, and schedule its end."""
        self._charge(instance)
        instance.pods.append(pod)
        instance.free = tuple(map(sub, instance.free, pod.size))
        pod.waited += self.now - pod.since
        pod.instance, pod.since = instance, self.now
        self._last_work = max(self._last_work, self.now + pod.left)
        self.at(self.now + pod.left, partial(self._finish, pod, pod.restarts))

    def _unbind(self, pod: TracePod, instance: TraceInstance) -> None:
        self._charge(instance)
        instance.pods.remove(pod)
        instance.free = tuple(map(add, instance.free, pod.size))
        pod.instance = None

    def _finish(self, pod: TracePod, restarts: int) -> None:
        if (instance := pod.instance) and pod.restarts == restarts:
            self._unbind(pod, instance)
            self.finished += 1
            self._progress(self.finished)
            self._fill(instance)

    def advertise(self, instance: TraceInstance) -> None:
        """Make the GPUs of the instance usable, and bind the pending pods that fit, oldest first."""
        if instance.ended is None:
            self._charge(instance)
            instance.usable = True
            self._fill(instance)

    def _warn(self, instance: TraceInstance) -> None:
        if instance.ended is None:
            instance.warned = self.now
            self.at(self.now + SPOT_NOTICE, partial(self.end, instance))
            self._notify(True)

    def _charge(self, instance: TraceInstance) -> None:
        cost = instance.offer.price * (self.now - instance.changed) / HOUR
        instance.changed = self.now
        if not instance.usable:
            self.spending.starting += cost
        elif not instance.pods:
            self.spending.empty += cost
        else:
            spare = instance.free[0] / instance.offer.room[0]
            self.spending.spare += cost * spare
            self.spending.held += cost * (1 - spare)
            for pod in instance.pods:
                instance.billed[pod.job.namespace] += cost * pod.size[0] / instance.offer.room[0]


def _takes(instance: TraceInstance, pod: TracePod) -> bool:
    return (
        instance.usable
        and not instance.tainted
        and fits(pod.size, instance.free)
        and instance.offer.holds(pod.job, pod.size)
    )


def _room_left(instance: TraceInstance, pod: TracePod) -> float:
    """Score a node by the CPU and memory that the pod would leave, as the scheduler does by default."""
    return sum(
        (instance.free[dimension] - pod.size[dimension]) / instance.offer.room[dimension] for dimension in (1, 2)
    )
