"""Tell the log, the bus and the cluster what has become of each action.

A removal is remembered from its first step until the instance has gone. So it is reported once, also where EC2 ends
the instance, a reply is lost, or the reconcile is killed.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from gpuscaler.decide.view.node import tenants
from gpuscaler.decide.view.pricing import instance_price
from gpuscaler.errors import LastingError, RefusedError, UnavailableError
from gpuscaler.log import logger
from gpuscaler.model.actions import VOLUNTARY, Action, InstanceStep, Launch, Quarantine, Start, Step, Untaint
from gpuscaler.model.bus_event import MAX_PODS, BusEvent, DetailType
from gpuscaler.model.digests import digest
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import StandbyPhase
from gpuscaler.model.plan import NodeState, Plan, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import Departure, UnpostedEvent
from gpuscaler.model.well_known import LEAVING_TAINT
from gpuscaler.model.why import Why
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.lease import HeldLease
from gpuscaler.reconcile.outbox import announce, log_event

_OUTCOMES = {Step.TERMINATE: "terminated", Step.HALT: "stopped"}


class ActionEvents:
    def __init__(self, clients: Clients, lease: HeldLease, snapshot: Snapshot, plan: Plan) -> None:
        self._clients, self._lease, self._snapshot, self._plan = clients, lease, snapshot, plan
        self._groups = {group.name: group for group in snapshot.account.groups}
        self._instances = {instance.id: instance for group in self._groups.values() for instance in group.instances}

    def report_departures(self) -> None:
        """Report each instance that has gone since its removal began, and forget the removals that were cancelled."""
        leaving = {node.instance for node in self._plan.nodes if node.state is NodeState.LEAVING}
        for name, departure in self._lease.state.departures.items():
            instance = self._instances.get(name)
            is_stopped = instance is not None and instance.set_aside and instance.power in ("stopping", "stopped")
            if departure.group in self._groups and (not instance or instance.ending or is_stopped):
                outcome = "stopped" if is_stopped else "terminated"
                reason = Reason(departure.reason) if departure.reason in tuple(Reason) else Reason.INSTANCE_GONE
                why = Why(reason, f"{departure.node or name}, which was being removed, has been {outcome}")
                event = self._removed(name, why, outcome)
                log_event(event)
                announce(self._clients, self._lease, self._snapshot, event)
            elif name not in leaving:
                self._forget(name)

    def before(self, action: Action) -> None:
        """Remember a removal before its step is tried, so that the intent's write stores it."""
        if not isinstance(action, InstanceStep) or isinstance(action, Start) or action.step is Step.HALT:
            return
        departures = self._lease.state.departures
        earlier = departures.get(action.instance)
        if self._instances[action.instance].power == "stopped":  # Its removal was reported when it stopped.
            return
        departure = Departure(
            group=action.group,
            node=action.node,
            reason=action.why.reason,
            purpose=action.purpose,
            price=self._price(action),
            pods=earlier.pods if earlier else tuple(pod.key for pod in self._tenants(action.node)[:MAX_PODS]),
        )
        self._lease.stage(departures=departures | {action.instance: departure})

    def succeeded(self, action: Action, had_failed: bool) -> None:
        event = None
        match action:
            case Launch():
                event = self._requested(action, DetailType.NODES_REQUESTED, action.why)
            case Start(step=Step.BOOT) if had_failed or not self._is_starting(action):
                event = self._requested(action, DetailType.NODES_REQUESTED, action.why)
            case InstanceStep(step=Step.TAINT):
                event = self._draining(action)
            case InstanceStep(step=Step.TERMINATE | Step.HALT) if action.instance in self._lease.state.departures:
                event = self._removed(action.instance, action.why, _OUTCOMES[action.step])
            case Quarantine() if action.evict:
                evicted = (pod for pod in self._tenants(action.node) if pod.key in action.evict)
                self._post(action.node, evicted, "NodeDraining", action.why.text, warning=True)
            case Untaint() if self._is_tainted(action.node):
                self._post(action.node, self._tenants(action.node), "DrainCancelled", action.why.text)
        logger.info(action.why.message, extra=self.log_fields(action, event))
        if event:
            announce(self._clients, self._lease, self._snapshot, event)

    def failed(self, action: Action, error: UnavailableError, had_failed: bool) -> None:
        message, event = f"could not {action.why.message}: {error}", None
        # A lasting error backs the group off, so it comes once for each attempt.
        if (isinstance(action, Launch) and isinstance(error, LastingError)) or (
            isinstance(action, Start)
            and action.step is Step.BOOT
            and isinstance(error, RefusedError)
            and not had_failed
        ):
            event = self._requested(action, DetailType.LAUNCH_FAILED, Why(Reason.LAUNCH_FAILING, message))
            announce(self._clients, self._lease, self._snapshot, event)
        elif isinstance(action, InstanceStep) and not isinstance(action, Start) and not had_failed:
            self._post(action.node, (), "RemovalFailed", message, warning=True)
        logger.error(message, extra=self.log_fields(action, event))

    def log_fields(self, action: Action, event: BusEvent | None = None) -> dict[str, Any]:
        """Return the fields of an action's line in the log, under the names that events give them."""
        if event:
            return {"action": action.kind, "event": event.type, **event.fields()}
        pods = (action.pod,) if hasattr(action, "pod") else getattr(action, "evict", ())
        fields = {
            "instance": getattr(action, "instance", None),
            "node": getattr(action, "node", None),
            "pods": list(self._served(action.group) if isinstance(action, Launch) else pods)[:MAX_PODS] or None,
            "hourlyPrice": self._price(action) if isinstance(action, Launch | InstanceStep) else None,
        }
        present = {name: value for name, value in fields.items() if value is not None}
        return {"action": action.kind, "group": action.group, "reason": action.why.reason, **present}

    def _requested(self, action: Launch | Start, detail_type: DetailType, why: Why) -> BusEvent:
        return BusEvent(
            detail_type,
            why,
            group=action.group,
            instance=action.instance if isinstance(action, Start) else None,
            pods=self._served(action.group),
            hourly_price=self._price(action),
            extra=FrozenDict({"count": action.count if isinstance(action, Launch) else 1}),
        )

    def _draining(self, step: InstanceStep) -> BusEvent:
        pods = self._tenants(step.node)
        self._post(step.node, pods, "NodeDraining", step.why.text, warning=step.purpose not in VOLUNTARY)
        return BusEvent(
            DetailType.NODE_DRAINING,
            step.why,
            group=step.group,
            instance=step.instance,
            node=step.node,
            pods=tuple(pod.key for pod in pods),
            hourly_price=self._price(step),
            extra=FrozenDict({"purpose": step.purpose}),
        )

    def _removed(self, instance: str, why: Why, outcome: str) -> BusEvent:
        departure = self._lease.state.departures[instance]
        self._forget(instance)
        self._post(departure.node, self._tenants(departure.node), "NodeRemoved", why.text)
        return BusEvent(
            DetailType.NODE_REMOVED,
            why,
            group=departure.group,
            instance=instance,
            node=departure.node,
            pods=departure.pods,
            hourly_price=departure.price,
            extra=FrozenDict({"purpose": departure.purpose, "outcome": outcome}),
        )

    def _forget(self, instance: str) -> None:
        self._lease.stage(
            departures={key: kept for key, kept in self._lease.state.departures.items() if key != instance}
        )

    def _post(self, node: str | None, pods: Iterable[Pod], reason: str, message: str, warning: bool = False) -> None:
        """Leave Kubernetes Events for a node and its pods in the state. They are posted after the urgent actions."""
        if not node:
            return
        now = self._clients.clock.now()
        # `kubectl describe node` looks for Events whose uid is the node's name, as the kubelet writes them.
        objects = [("Node", node, node), *(("Pod", pod.key, pod.uid) for pod in pods)]
        events = {
            digest([uid, reason, now.isoformat()], 6): UnpostedEvent(
                at=now, kind=kind, name=name, uid=uid, reason=reason, message=message, warning=warning
            )
            for kind, name, uid in objects
        }
        self._lease.stage(unposted=self._lease.state.unposted | events)

    def _price(self, action: Launch | InstanceStep) -> float | None:
        if isinstance(action, Launch):
            return None if action.cost is None else round(action.cost / action.count, 6)
        return instance_price(self._groups[action.group], self._instances[action.instance], self._snapshot)

    def _served(self, group: str) -> tuple[str, ...]:
        return tuple(pod.name for pod in self._plan.pods if pod.verdict is Verdict.LAUNCH and pod.group == group)

    def _is_starting(self, step: Start) -> bool:
        """Tell whether an earlier reconcile has started the instance, though EC2 still shows it stopped."""
        group = self._snapshot.state.as_intended(self._groups[step.group], self._snapshot.now)
        return any(each.id == step.instance and each.standby_phase is StandbyPhase.START for each in group.instances)

    def _is_tainted(self, name: str) -> bool:
        nodes = (node for node in self._snapshot.cluster.nodes if node.name == name)
        return any(taint.key == LEAVING_TAINT for node in nodes for taint in node.taints)

    def _tenants(self, node: str | None) -> list[Pod]:
        return tenants(self._bound.get(node or "", ()), self._snapshot.now)

    @cached_property
    def _bound(self) -> dict[str, list[Pod]]:
        bound = defaultdict(list)
        for pod in self._snapshot.cluster.pods:
            if pod.node and not pod.finished:
                bound[pod.node].append(pod)
        return bound
