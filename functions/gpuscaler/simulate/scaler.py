"""The real `decide` as a policy: the world becomes a snapshot, and the plan's actions are carried out on the world.

It runs a second after a pod is found unschedulable, on the minute, and during a consolidation when the plan is next
due. A minute's tick is skipped when no pod waits, no timer or search is due and no node has filled, emptied or passed
half, since it would then do nothing.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from gpuscaler.aws.catalogue import bundled
from gpuscaler.decide.disruption.consolidation.history import SEARCH_EVERY
from gpuscaler.decide.disruption.drain import TAINT_SEEN
from gpuscaler.decide.pipeline import decide
from gpuscaler.decide.report.next_due import POLL
from gpuscaler.decide.view.node_state import startup_timeout
from gpuscaler.errors import GpuscalerError, InputError
from gpuscaler.model import well_known
from gpuscaler.model.actions import Action, Cancel, Launch, PatchNode, Remove, SetSparseTaint, Step, Tag, Untaint
from gpuscaler.model.constraints import Requirement, Taint
from gpuscaler.model.failures import Cause, Failure, InterruptionNotice, NoticeType
from gpuscaler.model.formatting import duration
from gpuscaler.model.frozen import FrozenDict, V
from gpuscaler.model.group import Group, Instance
from gpuscaler.model.node import Condition, Node
from gpuscaler.model.plan import Plan, Verdict
from gpuscaler.model.pod import Owner, Pod, PodRequirements
from gpuscaler.model.resources import NVIDIA_GPU
from gpuscaler.model.settings import GroupSettings, Settings
from gpuscaler.model.snapshot import Account, Cluster, Snapshot
from gpuscaler.model.state import State
from gpuscaler.parsing.fields import rfc3339
from gpuscaler.simulate.offers import DIMENSIONS
from gpuscaler.simulate.predictions import Predictions
from gpuscaler.simulate.world import TraceInstance, TracePod, TraceWorld

TICK = 60
_REACTION = 1
_SPARSE = Taint(well_known.SPARSE_TAINT, "true", "PreferNoSchedule")


class Scaler:
    """The policy that runs `decide`."""

    def __init__(self, world: TraceWorld, settings: Settings) -> None:
        self._world, self._state, self._predictions = world, State(), Predictions()
        self._offers = {offer.name: offer for offer in world.offers}
        self._timings = {name: settings.for_group(name) for name in self._offers}
        for group_settings in self._timings.values():
            _refuse_what_is_not_modelled(group_settings, world)
        # Tags are for Cluster Autoscaler, and a dry run would have no bill to show.
        untagged = settings.groups | {"*": settings.groups.get("*", GroupSettings())}
        groups = {name: each.model_copy(update={"write_tags": False}) for name, each in untagged.items()}
        self._settings = settings.model_copy(update={"groups": groups, "dry_run": False})
        self._undelivered = dict.fromkeys(self._offers, 0)
        # No group of the model picks a victim, so instances launch protected and need no upkeep.
        self._groups = {name: replace(offer.group, protects_new=True) for name, offer in self._offers.items()}
        self._failures: dict[str, Failure] = {}
        self._instances: dict[TraceInstance, Instance] = {}
        self._nodes: dict[TraceInstance, Node] = {}
        self._pods: dict[TracePod, Pod] = {}
        self._idle_until: dict[TraceInstance, float] = {}
        self._due: set[tuple[float, bool]] = set()
        self._last_fullness: dict[TraceInstance, bool] = {}
        self._starting: list[TraceInstance] = []
        self._settled = True
        self._consolidates = any(each.consolidate != "annotated" for each in self._timings.values())
        self._steers_all = all(each.steer_pods and not each.replace_outdated for each in self._timings.values())
        self._keeps_headroom = any(group_settings.headroom for group_settings in self._timings.values())

    def notice(self, urgent: bool) -> None:
        self._settled = False
        if urgent:
            self._wake(self._world.now + _REACTION, True)
        else:
            self._tick_after(self._world.now)
        if self._state.move and any(instance.usable for instance in self._starting):
            # The polls of a starting node are left out, but for the one that finds it usable.
            poll = POLL.total_seconds()
            self._wake((self._world.now // poll + 1) * poll, True)

    def _tick_after(self, time: float) -> None:
        self._wake((time // TICK + 1) * TICK, False)

    def _wake(self, time: float, urgent: bool) -> None:
        if (time, urgent) not in self._due:
            self._due.add((time, urgent))
            self._world.at(time, partial(self._woken, time, urgent))

    def _woken(self, time: float, urgent: bool) -> None:
        self._due.remove((time, urgent))
        if urgent or (self._world.waiting and not self._settled) or self._tick_may_act():
            self.reconcile()

    def _tick_may_act(self) -> bool:
        if self._keeps_headroom or any(self._undelivered.values()) or self._may_steer():
            return True
        if self._may_consolidate():
            return True
        return any(
            instance.tainted
            or (instance in self._idle_until) == bool(instance.pods)
            or (instance in self._idle_until and self._idle_until[instance] <= self._world.now)
            for instance in self._world.instances.values()
            if instance.usable
        )

    def _may_consolidate(self) -> bool:
        """Tell whether a move has its nodes and can go on, or a search for one is due."""
        instances = self._world.instances.values()
        if self._state.move:
            return all(instance.usable for instance in instances)
        return self._consolidates and self._next_search() <= self._world.now and any(each.pods for each in instances)

    def _next_search(self) -> float:
        return self._seconds(self._state.searched_at + SEARCH_EVERY) if self._state.searched_at else self._world.now

    def _may_steer(self) -> bool:
        """Tell whether the nodes that are under half used have changed, and are not the ones steered away from."""
        fullness = self._fullness()
        if fullness == self._last_fullness:
            return False
        return not self._steers_all or any(
            instance.prefer_no_schedule != (len(fullness) > 1 and fullness.get(instance, False))
            for instance in self._world.instances.values()
        )

    def _fullness(self) -> dict[TraceInstance, bool]:
        """Return, for each node with a free device, whether it is under half used."""
        roomy = (instance for instance in self._world.instances.values() if instance.usable and instance.free[0])
        return {instance: 2 * instance.free[0] > instance.offer.room[0] for instance in roomy}

    def reconcile(self) -> Plan:
        """Decide on the world as it is now, carry out the actions, and return the plan."""
        self._last_fullness = self._fullness()
        if self._keeps_headroom and self._world.finished == len(self._world.pods):
            groups = {
                name: group_settings.model_copy(update={"headroom": []})
                for name, group_settings in self._settings.groups.items()
            }
            self._settings, self._keeps_headroom = self._settings.model_copy(update={"groups": groups}), False
        plan = decide(self._snapshot(), self._settings, predictor=self._predictions)
        self._state = self._state.but(**plan.memory)
        self._settled = all(pod.verdict in (Verdict.LAUNCH, Verdict.WAIT) for pod in plan.pods)
        for action in plan.actions:
            self._take(action)
        self._deliver()
        if not self._settled or self._tick_may_act():
            self._tick_after(self._world.now)
        self._starting = [instance for instance in self._world.instances.values() if not instance.usable]
        if self._state.move and plan.next_due and any(isinstance(action, Remove) for action in plan.actions):
            self._wake(self._seconds(plan.next_due), True)
        elif self._consolidates and self._next_search() > self._world.now:
            self._tick_after(math.ceil(self._next_search()) - 0.5)
        return plan

    def _deliver(self) -> None:
        """Retry the launches that each group lacks, as Auto Scaling does. A new failure triggers a reconcile."""
        for name, offer in self._offers.items():
            while self._undelivered[name] and self._world.launch(offer):
                self._undelivered[name] -= 1
            if not self._undelivered[name]:
                self._failures.pop(name, None)
            elif name not in self._failures:
                self._failures[name] = Failure(
                    self._time(self._world.now),
                    Cause.SHORTAGE,
                    "no capacity",
                    offer.group.types[0],
                    offer.group.zones[0],
                )
                self.notice(True)

    def _take(self, action: Action) -> None:
        match action:
            case Launch():
                self._undelivered[action.group] += action.count
            case Cancel():
                self._undelivered[action.group] -= action.count
            case PatchNode():
                self._mark(self._world.instances[action.node], action.labels, action.annotations)
            case Untaint():
                instance = self._world.instances[action.node]
                self._nodes[instance] = replace(self._nodes[instance], taints=())
                self._mark(
                    instance, FrozenDict(), FrozenDict(dict.fromkeys((well_known.LEAVING_SINCE, well_known.IDLE_SINCE)))
                )
                self._world.reopen(instance)
            case SetSparseTaint():
                self._world.instances[action.node].prefer_no_schedule = action.away
            case Remove():
                self._remove(self._world.instances[action.instance], action)
            case Tag():
                pass
            case _:
                raise GpuscalerError(f"the simulation has no model of this step: {action.why.message}")

    def _remove(self, instance: TraceInstance, move: Remove) -> None:
        now = self._world.now
        if move.step is Step.TAINT:
            instance.tainted = True
            taint = Taint(well_known.LEAVING_TAINT, move.purpose, "NoSchedule")
            self._nodes[instance] = replace(self._nodes[instance], taints=(taint,))
            self._mark(instance, FrozenDict(), FrozenDict({well_known.LEAVING_SINCE: rfc3339(self._time(now))}))
            self._wake(now + TAINT_SEEN.total_seconds() + 1, True)
        elif move.step is Step.EVICT:
            for trace_pod in [
                each for each in instance.pods if f"{each.job.namespace}/{_pod_name(each)}" in move.evict
            ]:
                self._world.evict(trace_pod)
        elif move.step is Step.TERMINATE:
            self._world.end(instance)
            self._undelivered[move.group] += not move.decrement

    def _mark(
        self, instance: TraceInstance, labels: FrozenDict[str | None], annotations: FrozenDict[str | None]
    ) -> None:
        node = self._nodes[instance]
        self._nodes[instance] = replace(
            node, labels=_patched(node.labels, labels), annotations=_patched(node.annotations, annotations)
        )
        if annotations.get(well_known.IDLE_SINCE):
            until = self._world.now // 1 + self._timings[instance.offer.name].idle_timeout.total_seconds()
            self._idle_until[instance] = until
            self._tick_after(max(self._world.now, until - 0.5))
        elif well_known.IDLE_SINCE in annotations:
            self._idle_until.pop(instance, None)

    def _snapshot(self) -> Snapshot:
        world, catalogue = self._world, bundled()
        instances = world.instances.values()
        pods = [*world.waiting, *(trace_pod for instance in instances for trace_pod in instance.pods)]
        self._pods = {trace_pod: self._pod(trace_pod) for trace_pod in pods}
        self._instances = {
            instance: self._instances.get(instance) or _described(instance, self._time(instance.launched))
            for instance in instances
        }
        self._nodes = {
            instance: self._node(instance) for instance in instances if instance.usable or world.now >= instance.ready
        }
        interruption_notices = tuple(
            InterruptionNotice(instance.id, NoticeType.INTERRUPTION, self._time(instance.warned))
            for instance in instances
            if instance.warned
        )
        account = Account(
            tuple(map(self._group, self._offers)),
            catalogue.types,
            catalogue.prices,
            interruption_notices=interruption_notices,
        )
        cluster = Cluster(tuple(self._pods.values()), tuple(self._nodes.values()))
        return Snapshot(self._time(world.now), cluster, account, self._state)

    def _group(self, name: str) -> Group:
        offer, group = self._offers[name], self._groups[name]
        members = tuple(member for instance, member in self._instances.items() if instance.offer is offer)
        desired, failure = len(members) + self._undelivered[name], self._failures.get(name)
        if (desired, members, failure) != (group.desired, group.instances, group.failure):
            self._groups[name] = replace(group, desired=desired, instances=members, failure=failure)
        return self._groups[name]

    def _node(self, instance: TraceInstance) -> Node:
        node_template = instance.offer.node_template
        if not (node := self._nodes.get(instance)):
            joined = self._time(min(self._world.now, instance.ready))
            bare = _patched(node_template.allocatable, {NVIDIA_GPU: None})
            labels = FrozenDict({**node_template.labels, well_known.HOSTNAME: instance.id})
            ready = (Condition("Ready", "True", since=joined),)
            node = Node(instance.id, instance.id, labels=labels, allocatable=bare, conditions=ready, created=joined)
        if instance.prefer_no_schedule != (_SPARSE in node.taints):
            node = replace(node, taints=tuple(sorted(set(node.taints) ^ {_SPARSE})))
        if instance.usable and NVIDIA_GPU not in node.allocatable:
            node = replace(node, allocatable=node_template.allocatable, capacity=node_template.allocatable)
        return node

    def _pod(self, trace_pod: TracePod) -> Pod:
        name, host = _pod_name(trace_pod), trace_pod.instance.id if trace_pod.instance else ""
        pod = self._pods.get(trace_pod)
        if not pod or pod.name != name:
            requests = FrozenDict(
                {key: amount for key, amount in zip(DIMENSIONS, trace_pod.size, strict=True) if amount}
            )
            types = trace_pod.job.types
            selector = () if types is None else (Requirement(well_known.INSTANCE_TYPE, "In", types),)
            requirements, owner = (
                PodRequirements(requests, FrozenDict({NVIDIA_GPU: trace_pod.size[0]}), selector),
                Owner("Job", f"job-{trace_pod.number}"),
            )
            created = self._time(trace_pod.created)
            pod = Pod(
                trace_pod.job.namespace, name, requirements, name, owner=owner, created=created, unschedulable=True
            )
        if pod.node == host:
            return pod
        started = self._time(trace_pod.since)
        return replace(
            pod, node=host, phase="Running", ready=True, ready_changed=started, bound=started, unschedulable=False
        )

    def _time(self, seconds: float) -> datetime:
        return self._world.conditions.origin + timedelta(seconds=seconds)

    def _seconds(self, time: datetime) -> float:
        return (time - self._world.conditions.origin).total_seconds()


def _pod_name(trace_pod: TracePod) -> str:
    return f"job-{trace_pod.number:07}-{trace_pod.restarts}"


def _refuse_what_is_not_modelled(settings: GroupSettings, world: TraceWorld) -> None:
    if settings.scale_down == "stop":
        raise InputError("scaleDown: stop cannot be simulated")
    timeout = startup_timeout(settings, None)
    if world.conditions.boot + world.conditions.boot_spread + world.conditions.plugin >= timeout.total_seconds():
        raise InputError(f"no node would start within the startupTimeout of {duration(timeout)}")


def _described(instance: TraceInstance, launched: datetime) -> Instance:
    group = instance.offer.group
    return Instance(
        instance.id,
        group.types[0],
        group.zones[0],
        power="running",
        launched=launched,
        spot=group.spot,
        protected=True,
    )


def _patched(values: Mapping[str, V], changes: Mapping[str, V | None]) -> FrozenDict[V]:
    return FrozenDict({key: value for key, value in {**values, **changes}.items() if value is not None})
