"""Whether an image, or a version of a launch template, has been seen to work. Until it has, it gets one node.

A pass is seen on the nodes, so losing the state costs at most one more canary.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from datetime import datetime, timedelta
from functools import cached_property

from gpuscaler.decide.disruption.drift.rollout import Stop
from gpuscaler.decide.disruption.evidence import is_replica
from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.diagnose.crashes import MIN_RESTARTS
from gpuscaler.model import well_known
from gpuscaler.model.formatting import duration, pluralize
from gpuscaler.model.group import IMAGE_DRIFT
from gpuscaler.model.plan import NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.state import Trial
from gpuscaler.model.why import Why

READY_LIMIT = timedelta(minutes=30)
"""How long a pod that has moved may take to become Ready, as while it pulls its image and loads a model."""
_LONGEST_TRIAL = timedelta(hours=2)
"""An older node that has shown nothing either way no longer keeps another from being tried."""
_REBINDING = timedelta(minutes=5)
_PASSING_FAULT = timedelta(minutes=2)
_MAX_MOVED = 20


def trial_keys(group: GroupView) -> tuple[str, ...]:
    """Name what must have passed before pods are moved to the group's new nodes in numbers."""
    asg, drifts = group.asg, {node.instance.drift for node in group.nodes} - {()}
    keys = [f"image {asg.image}"] if asg.image else []
    may_differ_more = any(node.instance.drift and node.instance.origin_unknown for node in group.nodes)
    if not keys or drifts != {(IMAGE_DRIFT,)} or may_differ_more:
        keys.append(f"launch template {asg.template or asg.revision}")
    return tuple(keys)


class Canaries:
    """The trial of each image and version that a group of ours would launch."""

    def __init__(self, view: ClusterView, is_rolling: bool) -> None:
        """A failure is recorded only if it comes while there are nodes to replace."""
        self._view, self._now, self._canary_time = view, view.snapshot.now, view.settings.canary_time
        self._keys = {group.name: trial_keys(group) for group in view.groups if group.can_resize}
        self._groups: dict[str, list[GroupView]] = defaultdict(list)
        for group in view.groups:
            for key in self._keys.get(group.name, ()):
                self._groups[key].append(group)
        self._nodes = {
            key: [node for group in groups for node in group.nodes if _is_new_kind(node)]
            for key, groups in self._groups.items()
        }
        self._trials = {key: self._trial(key, is_rolling) for key in self._groups}

    def untried(self, groups: Iterable[str]) -> set[str]:
        """Return the keys of these groups that have not passed."""
        return {key for name in groups for key in self._keys.get(name, ()) if not self._trials[key].passed}

    def groups_of(self, keys: Iterable[str]) -> set[str]:
        return {group.name for key in keys for group in self._groups[key]}

    def why_stopped(self, group: str) -> Why | None:
        """Say why no pod moves to or from the group. The message continues "it is kept by ..."."""
        for key in self._keys.get(group, ()):
            if self._trials[key].failed_at:
                return Why(Reason.ROLLOUT_STOPPED, f"the failed canary of {key}")
            unjudged = () if self._trials[key].passed else filter(self._may_recover, self._nodes[key])
            if sick := next((node for node in (*self._recent(key), *unjudged) if node.unhealthy), None):
                return Why(Reason.CANARY, f"{sick.name}, a new node of {key}, which {sick.why.message}")
        return None

    def why_on_trial(self, keys: Iterable[str]) -> Why | None:
        """Name the canary whose pods are being watched. The message continues "it is kept by ..."."""
        for key in sorted(keys):
            moved_at = self._trials[key].moved_at
            are_coming = moved_at is not None and self._now - moved_at < _REBINDING
            for node in self._recent(key):
                is_young = self._now - _usable_since(node) < self._canary_time
                if are_coming or any(is_young or is_replica(pod) for pod in node.work):
                    until = f"until its pods have been Ready for {duration(self._canary_time)}"
                    return Why(Reason.CANARY, f"{node.name}, the canary of {key}, {until}")
        return None

    def why_no_other(self, keys: Set[str], launched: Set[str]) -> Why | None:
        """Say why these keys get no further node, given the groups that this plan has `launched` in."""
        for key in sorted(keys):
            coming = any(group.undelivered or group.name in launched for group in self._groups[key])
            young = (
                node
                for node in self._recent(key)
                if not node.works or self._now - _usable_since(node) < self._canary_time
            )
            if coming or next(young, None):
                return Why(
                    Reason.CANARY, f"the canary of {key}, which has not run for {duration(self._canary_time)} yet"
                )
        return self.why_on_trial(keys)

    def holding_old_nodes(self, group: str) -> set[str]:
        """Return the keys whose canary's pods may need a drained node of the group back."""
        moved_to = {key for key, trial in self._trials.items() if trial.moved and not trial.passed}
        return self.untried([group]) | moved_to

    def why_fallback_is_kept(self, group: str) -> Why | None:
        """Keep a group's empty old nodes while a failed canary has pods that will need them."""
        for key in sorted(self.holding_old_nodes(group)):
            for node in self._nodes[key] if self._trials[key].failed_at else ():
                if node.work and (
                    node.unhealthy
                    or node.purpose
                    or any(not pod.ready for pod in self._watched(node, self._trials[key]))
                ):
                    return Why(Reason.CANARY, f"the pods of {node.name}, the failed canary of {key}")
        return None

    def failed_nodes(self) -> Iterator[tuple[str, NodeView, Sequence[Pod]]]:
        """Yield each node of what has failed, with its key and its pods that are known to work elsewhere."""
        for key, trial in self._trials.items():
            for node in self._nodes[key] if trial.failed_at else ():
                yield key, node, self._watched(node, trial)

    def stops(self) -> tuple[Stop, ...]:
        return tuple(
            Stop(key, tuple(group.name for group in self._groups[key]), trial.fault, trial.failed_at)
            for key, trial in self._trials.items()
            if trial.failed_at
        )

    def records(self, moves: Iterable[tuple[Pod, str]] = ()) -> dict[str, Trial]:
        """Return the trials to store, once each of these pods has been evicted for a node of that group."""
        trials = dict(self._trials)
        for pod, group in moves:
            for key in self.untried([group]):
                owners = {*trials[key].moved, *([_owner(pod)] if pod.ready else [])}
                trials[key] = trials[key].but(moved=tuple(sorted(owners))[:_MAX_MOVED], moved_at=self._now)
        return {key: trial for key, trial in trials.items() if trial != Trial()}

    def _recent(self, key: str) -> list[NodeView]:
        return [node for node in self._nodes[key] if self._now - node.started_at < _LONGEST_TRIAL + self._canary_time]

    def _trial(self, key: str, is_rolling: bool) -> Trial:
        snapshot, nodes = self._view.snapshot, self._nodes[key]
        trial = snapshot.state.trials.get(key, Trial())
        closings = [snapshot.breaker_closed_at(group.name) for group in self._groups[key]]
        closed = max(filter(None, closings), default=None)
        revisions = sorted({group.asg.revision for group in self._groups[key]})
        has_new_version = not set(trial.revisions) <= set(revisions)
        if trial.failed_at and (not is_rolling or has_new_version or (closed and closed >= trial.failed_at)):
            trial = Trial()
        if trial.passed or trial.failed_at:
            return trial
        judged = [node for node in nodes if not closed or node.started_at > closed]
        fault = next(filter(None, (self._fault(node, trial) for node in judged)), "")
        # A node that is only too old has run what its replacement will.
        has_run = any(node.works and (node.outdated or self._has_passed(node, trial)) for node in nodes)
        if has_run and not (fault and trial.moved):
            return Trial(passed=True)
        return (
            trial.but(failed_at=self._now, fault=fault, revisions=tuple(revisions)) if fault and is_rolling else trial
        )

    def _may_recover(self, node: NodeView) -> bool:
        """Tell whether an unhealthy node's fault is too recent to fail a trial."""
        since = node.timer(well_known.UNHEALTHY_SINCE) or self._now
        return not node.never_worked and self._now - since < _PASSING_FAULT

    def _fault(self, node: NodeView, trial: Trial) -> str:
        if node.unhealthy and not self._may_recover(node):
            return node.report().why.text
        for pod in self._watched(node, trial) if node.works else ():
            # A pod's time to become Ready begins when its node is usable.
            is_late = min(pod.unready_for(self._now), self._now - _usable_since(node)) >= READY_LIMIT
            if not pod.ready and (is_late or pod.restarts >= MIN_RESTARTS):
                state = f"not Ready for {duration(pod.unready_for(self._now))}, {pluralize(pod.restarts, 'restart')}"
                hint = f"kubectl describe pod -n {pod.namespace} {pod.name}"
                return f"{pod.key} fails on {node.name} ({state}), and worked on other nodes. Next: {hint}"
        return ""

    def _has_passed(self, node: NodeView, trial: Trial) -> bool:
        if self._now - _usable_since(node) < self._canary_time:
            return False
        if not (watched := self._watched(node, trial)):
            # Jobs may all be shorter than that. One that has just begun is too little to move replicas on.
            return any(
                self._has_stayed_ready(pod) or (pod.ready and not is_replica(pod) and not self._working)
                for pod in node.work
            )
        first = min(pod.bound_at(self._now) for pod in watched)
        return all(
            self._has_stayed_ready(pod) for pod in watched if pod.bound_at(self._now) < first + self._canary_time
        )

    def _has_stayed_ready(self, pod: Pod) -> bool:
        return pod.ready and self._now - (pod.ready_changed or pod.bound_at(self._now)) >= self._canary_time

    def _watched(self, node: NodeView, trial: Trial) -> Sequence[Pod]:
        """Return the node's pods that are known to work elsewhere. Any other may fail by its own fault."""
        return [
            pod
            for pod in node.work
            if is_replica(pod) and not pod.deleting and (_owner(pod) in trial.moved or _owner(pod) in self._working)
        ]

    @cached_property
    def _working(self) -> set[str]:
        """Return the controllers that have a Ready replica on an outdated node."""
        pods = (pod for node in self._view.nodes if node.instance.drift for pod in node.work)
        return {_owner(pod) for pod in pods if pod.ready and is_replica(pod)}


def _is_new_kind(node: NodeView) -> bool:
    is_running = node.instance.fills_a_place and node.state is not NodeState.STOPPED
    return is_running and not (node.instance.drift or node.instance.origin_unknown or node.interruption)


def _usable_since(node: NodeView) -> datetime:
    return node.timer(well_known.USABLE) or (node.node and node.node.created) or node.started_at


def _owner(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.owner.name}" if pod.owner else pod.key
