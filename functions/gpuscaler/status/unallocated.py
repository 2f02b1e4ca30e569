"""Why a node's unallocated GPUs are still paid for, and what to run about it."""

from typing import NamedTuple

from gpuscaler.decide.disruption.consolidation.sources import Unready, as_source
from gpuscaler.decide.disruption.pdbs import PdbTracker
from gpuscaler.decide.pipeline import Stages
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.decide.view.node import NodeView, do_not_disrupt_key, why_do_not_disrupt
from gpuscaler.model.formatting import duration
from gpuscaler.model.group import Mode
from gpuscaler.model.plan import NodeState
from gpuscaler.model.reason import Reason
from gpuscaler.model.settings import Consolidate
from gpuscaler.model.why import Why

_LEVELS: tuple[Consolidate, ...] = ("replicas", "all")


class Cause(NamedTuple):
    kind: str
    message: str
    command: tuple[str, ...]


class Causes:
    """Explains each node by what the stages of one decision have found."""

    def __init__(self, stages: Stages) -> None:
        self._room, self._pause = stages.growth.room, stages.view.snapshot.pause
        self._pdbs, self._unready = PdbTracker(stages.view.snapshot.cluster), Unready(stages.view)
        self._kept = {kept.node_view.instance.id: kept.blocker for kept in stages.disruption.kept}
        self._moving = {source.name for source in stages.consolidation.sources}
        self._awaited = {*stages.growth.wanted, *stages.growth.reserved}

    def of(self, group: GroupView, node: NodeView) -> Cause:
        if node.cordoned and node.state is not NodeState.LEAVING:
            return Cause("cordoned", "it takes no pod, and is not removed", ("kubectl", "uncordon", node.name))
        if node.state is NodeState.READY:
            return Cause("unallocated", self._why_not_consolidated(group, node), _describe(node))
        if node.idle:
            return self._idle(group, node)
        explain = ("gpuscaler", "explain", f"node/{node.name}") if node.node else _describe(node)
        return Cause(node.state, f"it {(node.fault or node.why).message}", explain)

    def _idle(self, group: GroupView, node: NodeView) -> Cause:
        if not group.can_resize:
            return Cause("idle", f"gpuscaler does not remove it: {_why_not_ours(group)}", _describe(node))
        if node.node and (key := do_not_disrupt_key(node.node.annotations)):
            return Cause(
                "kept", f"it is kept by its annotation {key}", ("kubectl", "annotate", "node", node.name, f"{key}-")
            )
        if node.protected_by_user:
            flags = f"--auto-scaling-group-name={group.name}", "--instance-ids", node.instance.id
            command = "aws", "autoscaling", "set-instance-protection", *flags, "--no-protected-from-scale-in"
            return Cause("kept", "it is kept by scale-in protection that gpuscaler did not set", command)
        if why := self._kept.get(node.instance.id) or why_do_not_disrupt(node.node, node.pods, node.now):
            return Cause("kept", f"it is kept by {why.message}", _describe(node))
        if group.asg.placed <= group.asg.minimum:
            return Cause("kept", f"it is kept by the minimum size of group {group.name}", _describe(node))
        if self._pause:
            return Cause("kept", "it is kept by a pause", ("gpuscaler", "resume"))
        if node.name in self._awaited:
            return Cause("idle", "a pending pod fits there", _describe(node))
        return Cause("idle", f"it is removed once idle for {duration(group.settings.idle_timeout)}", _describe(node))

    def _why_not_consolidated(self, group: GroupView, node: NodeView) -> str:
        if unseen := next((pod for pod in node.work if pod.sees_devices and not pod.holds_device), None):
            return f"{unseen.key} may be using them without a request"
        if node.name in self._moving:
            return "its pods are being moved"
        if node.name in self._awaited:
            return "they are held for pods that are to come"
        if not group.can_resize:
            return f"its pods are not moved: {_why_not_ours(group)}"
        level = group.settings.consolidate
        whys = {each: self._why_stays(group, node, each) for each in _LEVELS}
        if why := whys["all"]:
            return f"its pods are not moved, because of {why.message}"
        if level == "annotated" or whys[level]:
            return f"`consolidate: {'all' if whys['replicas'] else 'replicas'}` would move its pods if that paid"
        return "its pods may be moved, but no move that pays can begin now"

    def _why_stays(self, group: GroupView, node: NodeView, level: Consolidate) -> Why | None:
        if isinstance(source := as_source(node, level, self._room, self._pdbs), Why):
            return source
        if node.protected_by_user:
            return Why(Reason.IN_USE, "scale-in protection that gpuscaler did not set")
        if group.asg.placed <= group.asg.minimum:
            return Why(Reason.AT_MINIMUM, f"the minimum size of group {group.name}")
        whys = (*map(self._unready.why_waits, source.movers), *(self._pdbs.why_not([pod]) for pod in node.tenants))
        return next(filter(None, whys), None)


def _why_not_ours(group: GroupView) -> str:
    is_scaled = group.asg.mode is Mode.SCALE
    return "Cluster Autoscaler manages its group" if is_scaled else f"its group is in {group.asg.mode} mode"


def _describe(node: NodeView) -> tuple[str, ...]:
    if node.node:
        return "kubectl", "describe", f"node/{node.name}"
    return "aws", "ec2", "get-console-output", "--latest", f"--instance-id={node.instance.id}"
