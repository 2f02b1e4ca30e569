"""EC2, the kubelets and the scheduler as a queue of events. A policy is told what happens, and launches and ends nodes.

A pod that loses its node goes on from where it stopped, as if it had just written a checkpoint.
"""

import heapq
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from operator import add, sub
from typing import Protocol

from gpuscaler.model.resources import MIB
from gpuscaler.simulate.offers import Offer, Size, fits
from gpuscaler.simulate.workload import DAY, Job

HOUR = 3600
SPOT_NOTICE = 120


@dataclass(frozen=True)
class Conditions:
    slices: int = 1
    boot: float = 90
    """Seconds from a launch until the node is Ready."""
    plugin: float = 30
    """Seconds more until it advertises its GPUs."""
    shortage: float = 0
    """The chance that EC2 has none of a type throughout a given hour."""
    spot_loss: float = 0
    """Interruptions to a node-hour."""
    seed: int = 0
    most_allocated: bool = False
    """Whether the scheduler picks the fullest node, and not the emptiest."""


@dataclass(eq=False)
class Task:
    """A job's pod."""

    number: int
    job: Job
    size: Size
    left: float
    since: float
    """When it last began to wait, or to run."""
    waited: float = 0
    machine: "Machine | None" = None
    restarts: int = 0


@dataclass(eq=False)
class Machine:
    id: str
    offer: Offer
    launched: float
    free: Size
    changed: float
    """When it became usable, or a pod last came or went."""
    usable: bool = False
    tainted: bool = False
    shunned: bool = False
    """Whether it has a taint that is only a preference. That outweighs the scores of its resources."""
    warned: float | None = None
    ended: float | None = None
    tasks: list[Task] = field(default_factory=list)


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
        """Something has changed. It is urgent if a pod was refused, or EC2 gave a warning."""


class World:
    def __init__(self, jobs: Sequence[Job], offers: Sequence[Offer], conditions: Conditions) -> None:
        self.offers, self.conditions = offers, conditions
        tasks = [Task(n, job, _size(job, conditions.slices), job.duration, job.start) for n, job in enumerate(jobs)]
        self.tasks = [task for task in tasks if any(fits(task.size, offer.room) for offer in offers)]
        self.too_large = len(tasks) - len(self.tasks)
        self.now = self.began = min(job.start for job in jobs)
        self.machines: dict[str, Machine] = {}
        self.history: list[Machine] = []
        self.waiting: list[Task] = []
        self.spending = Spending()
        self.finished = self.evicted = self.interrupted = 0
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._chance = random.Random(conditions.seed)
        self._last_work = max(job.start for job in jobs)

    def run(self, policy: Policy, progress: Callable[[int], object] = lambda finished: None) -> None:
        """Until nothing more happens, or a day after the last pod that could run has ended."""
        self._policy, self._progress = policy, progress
        for task in self.tasks:
            self.at(task.job.start, partial(self._submit, task))
        while self._events and self._events[0][0] <= self._last_work + DAY:
            if self.finished == len(self.tasks) and not self.machines:
                break
            self.now, _, happen = heapq.heappop(self._events)
            happen()
        for machine in list(self.machines.values()):
            self.end(machine)
        for task in self.waiting:
            task.waited += self.now - task.since

    def at(self, time: float, happen: Callable[[], object]) -> None:
        heapq.heappush(self._events, (time, next(self._order), happen))

    def launch(self, offer: Offer) -> Machine | None:
        """None in a shortage, which strikes the same hours whatever the policy."""
        given = self.conditions
        if given.shortage and random.Random(f"{given.seed} {offer.name} {self.now // HOUR}").random() < given.shortage:
            return None
        machine = Machine(f"i-{len(self.history):017x}", offer, self.now, offer.room, self.now)
        self.machines[machine.id] = machine
        self.history.append(machine)
        self.at(usable := self.now + given.boot + given.plugin, partial(self._advertise, machine))
        if given.spot_loss:
            self.at(usable + self._chance.expovariate(given.spot_loss) * HOUR, partial(self._warn, machine))
        return machine

    def end(self, machine: Machine) -> None:
        if machine.ended is None:
            self.evict(machine)
            self._charge(machine)
            machine.ended = self.now
            del self.machines[machine.id]
            self._policy.notice(False)

    def evict(self, machine: Machine) -> None:
        machine.tainted = True
        for task in list(machine.tasks):
            self._unbind(task, machine)
            task.left -= self.now - task.since
            task.restarts += 1
            self.evicted += machine.warned is None
            self.interrupted += machine.warned is not None
            self._submit(task)

    def reopen(self, machine: Machine) -> None:
        machine.tainted = False
        self._fill(machine)

    def _submit(self, task: Task) -> None:
        task.since = self.now
        able = [each for each in self.machines.values() if _takes(each, task)]
        if able:
            pick = min if self.conditions.most_allocated else max
            preferred = [each for each in able if not each.shunned] or able
            self._bind(task, pick(preferred, key=lambda each: _room_left(each, task)))
        else:
            self.waiting.append(task)
        self._policy.notice(not able)

    def _fill(self, machine: Machine) -> None:
        for task in self.waiting:
            if _takes(machine, task):
                self._bind(task, machine)
        self.waiting = [task for task in self.waiting if not task.machine]
        self._policy.notice(False)

    def _bind(self, task: Task, machine: Machine) -> None:
        self._charge(machine)
        machine.tasks.append(task)
        machine.free = tuple(map(sub, machine.free, task.size))
        task.waited += self.now - task.since
        task.machine, task.since = machine, self.now
        self._last_work = max(self._last_work, self.now + task.left)
        self.at(self.now + task.left, partial(self._finish, task, task.restarts))

    def _unbind(self, task: Task, machine: Machine) -> None:
        self._charge(machine)
        machine.tasks.remove(task)
        machine.free = tuple(map(add, machine.free, task.size))
        task.machine = None

    def _finish(self, task: Task, restarts: int) -> None:
        if (machine := task.machine) and task.restarts == restarts:
            self._unbind(task, machine)
            self.finished += 1
            self._progress(self.finished)
            self._fill(machine)

    def _advertise(self, machine: Machine) -> None:
        if machine.ended is None:
            self._charge(machine)
            machine.usable = True
            self._fill(machine)

    def _warn(self, machine: Machine) -> None:
        if machine.ended is None:
            machine.warned = self.now
            self.at(self.now + SPOT_NOTICE, partial(self.end, machine))
            self._policy.notice(True)

    def _charge(self, machine: Machine) -> None:
        cost = machine.offer.price * (self.now - machine.changed) / HOUR
        machine.changed = self.now
        if not machine.usable:
            self.spending.starting += cost
        elif not machine.tasks:
            self.spending.empty += cost
        else:
            spare = machine.free[0] / machine.offer.room[0]
            self.spending.spare += cost * spare
            self.spending.held += cost * (1 - spare)


def _size(job: Job, slices: int) -> Size:
    return job.devices(slices), job.cpu_milli, job.memory_mib * MIB, 1


def _takes(machine: Machine, task: Task) -> bool:
    return machine.usable and not machine.tainted and fits(task.size, machine.free)


def _room_left(machine: Machine, task: Task) -> float:
    """By default the scheduler scores CPU and memory alone."""
    return sum((machine.free[each] - task.size[each]) / machine.offer.room[each] for each in (1, 2))
