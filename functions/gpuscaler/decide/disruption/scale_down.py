"""Removes nodes to save money: idle ones, those whose pods may all be moved, and those that a gang has released.

A removal is decided again at every step, and cancelled as soon as anything keeps the node.
"""

from collections import Counter
from collections.abc import Iterator

from gpuscaler.decide.disruption.drain import DRAIN_LIMIT
from gpuscaler.decide.disruption.evidence import is_safe_to_evict
from gpuscaler.decide.disruption.gate import Gate, Kept, Removal
from gpuscaler.decide.disruption.method import DisruptionContext, Outcome
from gpuscaler.decide.disruption.rescheduling import reschedule_elsewhere
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.decide.view.standby import may_stop
from gpuscaler.model import well_known
from gpuscaler.model.actions import Action, Grounds, InstanceStep, PatchNode, Purpose, Remove, Stop, Untaint
from gpuscaler.model.formatting import duration, hourly
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.plan import NodeState
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.parsing.fields import rfc3339


def scale_down(context: DisruptionContext, gate: Gate) -> Iterator[Outcome]:
    return _ScaleDown(context, gate).decide()


class _ScaleDown:
    def __init__(self, context: DisruptionContext, gate: Gate) -> None:
        self._growth, self._room, self._gate = context.growth, context.growth.room.fork(), gate
        self._view, self._now = context.view, context.view.snapshot.now
        self._released, self._wanted = context.growth.timeouts.instances, dict(context.growth.wanted)
        self._reserved = {**context.rollout.reserved, **context.consolidation.reserved, **context.growth.reserved}
        self._replacing = {turn.node_view.name for turn in context.rollout.turns}
        self._replacing |= {source.name for source in context.consolidation.sources}
        self._going = {node.name for node in self._view.nodes if node.purpose or node.instance.id in self._released}
        self._going |= self._replacing
        self._stopping: Counter[str] = Counter()

    def decide(self) -> Iterator[Action | Kept]:
        pairs = [
            (group, node_view) for group in self._view.groups for node_view in group.nodes if not node_view.interruption
        ]
        # Removals under way come first, then outdated nodes, then the most expensive, then the one idle for longest.
        pairs.sort(
            key=lambda pair: (
                not pair[1].purpose,
                not pair[1].outdated,
                -(pair[0].price or 0),
                pair[1].timer(well_known.IDLE_SINCE) or self._now,
            )
        )
        for group, node_view in pairs:
            if node_view.purpose is Purpose.IDLE:
                yield self._continue(group, node_view)
            elif group.can_resize and not node_view.purpose and node_view.name not in self._replacing:
                yield from self._consider(group, node_view)

    def _consider(self, group: GroupView, node_view: NodeView) -> Iterator[Action | Kept]:
        since, held = node_view.timer(well_known.IDLE_SINCE), self._reserved.get(node_view.name)
        is_starting = node_view.state is NodeState.STARTING and node_view.why.reason is not Reason.UNREADABLE
        if (node_view.instance.id in self._released and (node_view.usable or is_starting)) or (
            node_view.idle and node_view.name in self._growth.surplus
        ):
            yield self._remove(group, node_view)
        elif self._may_be_vacated(group, node_view) and isinstance(
            move := self._remove(group, node_view), InstanceStep
        ):
            yield move
        elif held or node_view.state is not NodeState.IDLE:
            if held and node_view.idle:
                yield Kept(node_view, f"is empty at {hourly(node_view.price)}, and", held)
            # An empty node whose fault comes and goes would otherwise never reach either of its timeouts.
            stays_empty = node_view.instance.ending or (node_view.unhealthy and not node_view.work)
            if node_view.node and well_known.IDLE_SINCE in node_view.node.annotations and not stays_empty:
                why = Why(Reason.NO_LONGER_IDLE, f"note that {node_view.name} is no longer idle")
                yield PatchNode(group.name, node_view.name, why, annotations=FrozenDict({well_known.IDLE_SINCE: None}))
        elif since is None:
            why = Why(Reason.BECAME_IDLE, f"note that {node_view.name} is idle")
            yield PatchNode(
                group.name, node_view.name, why, annotations=FrozenDict({well_known.IDLE_SINCE: rfc3339(self._now)})
            )
        elif self._now - since >= group.settings.idle_timeout:
            yield self._remove(group, node_view)

    def _may_be_vacated(self, group: GroupView, node_view: NodeView) -> bool:
        """Tell whether all of the node's work is safe to evict, and has been there as long as a node may be idle."""
        work = [pod for pod in node_view.work if not pod.deleting]
        if node_view.state is not NodeState.READY or group.price == 0 or not all(map(is_safe_to_evict, work)):
            return False
        arrived = max((pod.bound_at(self._now) for pod in work), default=self._now)
        return self._now - arrived >= group.settings.idle_timeout

    def _continue(self, group: GroupView, node_view: NodeView) -> Action:
        if not group.can_resize:
            blocker = Why(Reason.NOT_IN_SCALE_MODE, "its group, whose size is no longer ours to set")
        elif node_view.state_before_drain is NodeState.MAINTENANCE:
            blocker = Why(Reason.CORDONED, "whoever has set it aside")
        elif self._now - (node_view.timer(well_known.LEAVING_SINCE) or self._now) > DRAIN_LIMIT and node_view.tenants:
            blocker = Why(Reason.DRAIN_STUCK, f"pods that have not left in {duration(DRAIN_LIMIT)}")
        elif isinstance(outcome := self._remove(group, node_view), Kept):
            blocker = outcome.blocker
        else:
            return outcome
        why = Why(blocker.reason, f"cancel the removal of {node_view.name}: it is kept by {blocker.message}")
        return Untaint(group.name, node_view.name, why)

    def _remove(self, group: GroupView, node_view: NodeView) -> InstanceStep | Kept:
        """Pass the node through the gate, and take room elsewhere for its pods."""
        stops = (
            node_view.works
            and may_stop(group, node_view, self._stopping[group.name])
            and not self._gate.is_surplus(node_view)
        )
        reason, cause, *_ = self._cause(node_view)
        removal = Removal(
            node_view,
            Purpose.IDLE,
            Why(reason, f"{'stop' if stops else 'remove'} {node_view.name}, which {cause}"),
            Grounds(timed_out=self._growth.timeouts.timed_out.intersection(pod.key for pod in node_view.pods)),
            [pod for pod in node_view.tenants if not pod.deleting],
            Stop if stops else Remove,
        )
        wanted = (
            Why(Reason.WANTED, f"{self._wanted[node_view.name]}, which fits there")
            if node_view.name in self._wanted
            else None
        )
        refusal = self._gate.why_refused(removal)
        in_use = refusal if refusal and refusal.reason is Reason.IN_USE else None
        if blocker := in_use or wanted or self._reserved.get(node_view.name) or refusal:
            return Kept(node_view, f"{cause}, and", blocker)
        moved = [pod for pod in removal.evict if not pod.is_expendable and pod.key not in removal.grounds.timed_out]
        if isinstance(moves := reschedule_elsewhere(moved, self._room, self._going | {node_view.name}), Why):
            return Kept(node_view, f"{cause}, and", moves)
        for pod, node in moves:
            self._room.occupy(pod, node)
            self._wanted[node.name] = f"a pod from {node_view.name}"
        self._going.add(node_view.name)
        self._stopping[group.name] += stops
        return self._gate.grant(removal)

    def _cause(self, node_view: NodeView) -> Why:
        """Say why the node is to go. The message continues "the node ..."."""
        price, since = hourly(node_view.price), node_view.timer(well_known.IDLE_SINCE)
        if gang := self._released.get(node_view.instance.id):
            return Why(Reason.GANG_RELEASED, f"costs {price} for gang {gang}, whose time is up")
        if any(not pod.deleting for pod in node_view.work):
            return Why(Reason.SAFE_TO_EVICT, f"costs {price}, and whose work may be moved")
        return Why(Reason.IDLE, f"has been idle{f' for {duration(self._now - since)}' if since else ''} at {price}")
