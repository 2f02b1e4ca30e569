"""Carry out a plan. One action's failure does not stop the others."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import assert_never

from gpuscaler.aws.clients import aws_errors, batches
from gpuscaler.decide.view.backoff import group_key
from gpuscaler.errors import DeadlineError, LastingError, UnavailableError
from gpuscaler.kube.node_writes import delete_node, delete_pod, patch_node, set_taints
from gpuscaler.kube.our_namespace import read_pause
from gpuscaler.log import logger
from gpuscaler.model.actions import (
    Action,
    Cancel,
    DeleteNode,
    DeletePod,
    Evidence,
    InstanceStep,
    Launch,
    PatchNode,
    Protect,
    Quarantine,
    SetSparseTaint,
    Step,
    Tag,
    Unprotect,
    Untaint,
)
from gpuscaler.model.failures import Cause
from gpuscaler.model.pause import Pause
from gpuscaler.model.plan import Plan
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import Backoff, FailedAction
from gpuscaler.model.well_known import OWN_LABELS, PROTECTED, SPARSE_TAINT
from gpuscaler.parsing.text import one_line
from gpuscaler.reconcile.action_events import ActionEvents
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.instance_steps import InstanceStepper
from gpuscaler.reconcile.lease import HeldLease
from gpuscaler.reconcile.resize import Resizer
from gpuscaler.reconcile.tagging import write_tags
from gpuscaler.reconcile.urgency import by_urgency

ROUTINE_TIME = timedelta(seconds=10)
"""How long a pass may start actions that are not urgent. A new warning or pod waits for the lease meanwhile."""
_MAX_FAILED_ACTIONS = 100
_AFTER_A_REFUSAL = timedelta(minutes=5)


def act(clients: Clients, lease: HeldLease, snapshot: Snapshot, plan: Plan) -> Plan:
    """Take the plan's actions, the urgent ones first, and record those that fail. Return the plan of those tried.

    An urgent action's error is raised once all have been tried, so that the queue message is delivered again. Any other
    action that fails, or for which there is no time, is left to the next reconcile.
    """
    lease.stage(**plan.memory)
    events = ActionEvents(clients, lease, snapshot, plan)
    events.report_departures()
    if clients.settings.dry_run:
        return _log_dry_run(lease, snapshot, plan, events)
    actor, failures, tried = _Actor(clients, lease, snapshot, plan), [], set()
    earlier, planned = lease.state.failed_actions, set(map(_subject, plan.actions))
    failed = {key: failure for key, failure in earlier.items() if key in planned}

    def attempt(action: Action) -> None:
        lease.keep()
        key = _subject(action)
        try:
            if actor.is_paused(action):
                logger.info(f"just paused: will not {action.why.message}", extra=events.log_fields(action))
                return
            events.before(action)
            actor.take(action)
        except UnavailableError as error:
            events.failed(action, error, key in earlier)
            message = one_line(f"{action.why.message}: {error}", 400)
            since, count = (earlier[key].since, earlier[key].count) if key in earlier else (snapshot.now, 0)
            if key in failed or len(failed) < _MAX_FAILED_ACTIONS:
                failed[key] = FailedAction(
                    since=since, count=count + 1, message=message, instance=getattr(action, "instance", "")
                )
            failures.extend([error] if action.urgent else [])
        else:
            events.succeeded(action, key in earlier)
            if failed.get(key) is earlier.get(key):
                failed.pop(key, None)
        tried.add(id(action))

    urgent, routine = by_urgency(plan.actions)
    for action in urgent:
        attempt(action)
    enough = clients.clock.now() + ROUTINE_TIME
    # Those that have failed before come last, or their timeouts could use up the time of every reconcile.
    for action in sorted(routine, key=lambda action: _subject(action) in earlier and not isinstance(action, Protect)):
        if clients.clock.now() >= enough or not lease.deadline.allows():
            break
        with suppress(DeadlineError):
            attempt(action)
    lease.stage(failed_actions=failed)
    if failures:
        raise failures[0]
    actions = tuple(action for action in plan.actions if id(action) in tried)
    return plan if len(actions) == len(plan.actions) else replace(plan, actions=actions, next_due=snapshot.now)


def _log_dry_run(lease: HeldLease, snapshot: Snapshot, plan: Plan, events: ActionEvents) -> Plan:
    """Log a dry run's actions, and store the annotations that they would write."""
    lease.stage(marks=_dry_run_annotations(snapshot, plan), failed_actions={})
    for action in plan.actions:
        logger.info(f"dry run: would {action.why.message}", extra=events.log_fields(action))
    return plan


def _subject(action: Action) -> str:
    """Name the action by what stays the same when it is tried again."""
    node = getattr(action, "node", None) or getattr(action, "instance", None)
    return f"{action.kind} node/{node}" if node else f"{action.kind} group/{action.group}"


def _dry_run_annotations(snapshot: Snapshot, plan: Plan) -> dict[str, dict[str, str]]:
    """Return the annotations that each Node would have by now. A dry run keeps them in its state.

    It sets no labels, so it keeps no record of which are ours.
    """
    marks = {node.name: snapshot.state.marks.get(node.name, {}) for node in snapshot.cluster.nodes}
    for action in plan.actions:
        if isinstance(action, PatchNode):
            marks[action.node] = {
                key: value
                for key, value in (marks[action.node] | action.annotations).items()
                if value and key != OWN_LABELS
            }
    return {name: annotations for name, annotations in marks.items() if annotations}


class _Actor:
    def __init__(self, clients: Clients, lease: HeldLease, snapshot: Snapshot, plan: Plan) -> None:
        self._clients, self._lease = clients, lease
        self._groups = {group.name: group for group in snapshot.account.groups}
        self._nodes = {node.instance: node.name for node in plan.nodes}
        self._marked_protected = {node.name for node in snapshot.cluster.nodes if PROTECTED in node.annotations}
        self._protected = set(plan.memory.get("protected", ()))
        self._pods = snapshot.cluster.pods
        self._resizer = Resizer(clients, lease, snapshot)
        self._stepper = InstanceStepper(clients, lease, snapshot, self._resizer)
        self._uncancelled_group = ""
        self._pause: Pause | None = None
        self._unprotected = {action.group for action in plan.actions if isinstance(action, Protect)}
        """The groups whose busy instances are still to be protected."""

    def is_paused(self, action: Action) -> bool:
        """Tell whether a pause that began after the decision forbids the action.

        The pause is read again before each action that could spend money or end work.
        """
        if Pause().forbids(action) and isinstance(action, Launch | Cancel | InstanceStep | Quarantine | Unprotect):
            self._pause = read_pause(self._clients.kube)
        pause = self._pause
        return pause is not None and pause.is_in_force(self._clients.clock.now()) and pause.forbids(action)

    def take(self, action: Action) -> None:
        match action:
            case Launch():
                self._launch(action)
            case Cancel():
                self._cancel(action)
            case Protect() | Unprotect():
                self._protect(action.group, action.instances, isinstance(action, Protect))
                self._unprotected -= {action.group} if isinstance(action, Protect) else set()
            case InstanceStep():
                self._move(action)
            case Untaint():
                self._stepper.restore(action.node)
            case Quarantine():
                self._stepper.quarantine(action, (pod for pod in self._pods if pod.key in action.evict))
            case SetSparseTaint():
                value = "true" if action.away else None
                set_taints(self._clients.kube, action.node, {SPARSE_TAINT: value}, {}, "PreferNoSchedule")
            case DeletePod():
                delete_pod(
                    self._clients.kube, next(pod for pod in self._pods if pod.key == action.pod and pod.finished)
                )
            case DeleteNode():
                delete_node(self._clients.kube, action.node)
            case Tag():
                write_tags(self._clients.aws, self._groups[action.group], action)
            case PatchNode():
                metadata = {"labels": action.labels, "annotations": action.annotations}
                patch_node(self._clients.kube, action.node, {"metadata": metadata})
            case _:
                assert_never(action)

    def _move(self, move: InstanceStep) -> None:
        """Take an instance's step, but shrink a group of several zones only once its busy instances are protected.

        Removing an instance can unbalance the zones, and Auto Scaling then terminates one of its own choosing.
        """
        shrinks = move.step in (Step.TERMINATE, Step.STANDBY) and move.grounds.evidence is not Evidence.INTERRUPTION
        if shrinks and move.group in self._unprotected and len(self._groups[move.group].zones) > 1:
            raise UnavailableError(f"the busy instances of group {move.group} are not protected from scale-in yet")
        if move.step is Step.HALT and move.instance in self._protected:
            # A stop deletes the Node, which records that the protection is ours. No group picks an instance on standby.
            self._protect(move.group, (move.instance,), False)
        self._stepper.take(move)

    def _cancel(self, action: Cancel) -> None:
        try:
            with self._clients.failing_calls.retried(f"cancelling in group {action.group}"):
                self._protect(action.group, action.protect, True)
                self._resizer.shrink(action)
        except UnavailableError as error:
            # A lasting error must not stop every launch for good, unless launching could cross the cost limit.
            if not isinstance(error, LastingError) or self._clients.settings.max_hourly_cost is not None:
                self._uncancelled_group = action.group
            raise

    def _launch(self, action: Launch) -> None:
        if self._uncancelled_group:
            raise UnavailableError(f"group {self._uncancelled_group} could still deliver what this was to replace")
        try:
            self._resizer.launch(action)
        except LastingError as error:  # Otherwise the cheapest group would be tried for ever, and no other.
            now = self._clients.clock.now()
            pause = Backoff(at=now, until=now + _AFTER_A_REFUSAL, reason=Cause.BROKEN, message=str(error))
            self._lease.stage(backoffs=self._lease.state.backoffs | {group_key(self._groups[action.group]): pause})
            raise

    def _protect(self, group: str, instances: tuple[str, ...], wanted: bool) -> None:
        """Set or lift scale-in protection.

        The protection is recorded as ours for as long as it may be set: in the state, and on the Nodes in case the
        state is lost.
        """

        def record() -> None:
            ours = set(self._lease.state.protected)
            self._lease.save(protected=tuple(sorted(ours.union(instances) if wanted else ours.difference(instances))))
            for name in filter(None, map(self._nodes.get, instances)):
                if wanted and name in self._marked_protected:
                    continue
                self._lease.keep()
                patch_node(
                    self._clients.kube, name, {"metadata": {"annotations": {PROTECTED: "1" if wanted else None}}}
                )

        if instances and wanted:
            record()
        with aws_errors(f"changing scale-in protection in group {group}"):
            for batch in batches(instances, 50):
                self._clients.aws.autoscaling.set_instance_protection(
                    AutoScalingGroupName=group, InstanceIds=batch, ProtectedFromScaleIn=wanted
                )
        if not wanted:
            record()
