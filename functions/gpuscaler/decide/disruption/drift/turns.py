"""Chooses the outdated nodes whose turn it is, and launches room for their pods before any is drained.

Every plan chooses again from what it sees. A node under way comes first, and a node that was launched earlier is used
before another is, so any reconcile can take the next step.
"""

from collections import Counter
from collections.abc import Sequence

from gpuscaler.decide.disruption.budgets import BudgetTracker
from gpuscaler.decide.disruption.drift.blockers import (
    why_in_place_waits,
    why_left_alone,
    why_needed_by_a_pod,
    why_room_returns,
)
from gpuscaler.decide.disruption.drift.canary import Canaries
from gpuscaler.decide.disruption.drift.movers import Candidate, Movers
from gpuscaler.decide.disruption.drift.retreat import failed_canaries
from gpuscaler.decide.disruption.drift.rollout import Rollout, Turn
from gpuscaler.decide.disruption.drift.surge import next_surge, why_launches_pause
from gpuscaler.decide.disruption.room import Room, make_room
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.scale_up.run import ScaleUp
from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model.actions import Purpose
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.plan import Memory, NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why

_MAX_REFUSED = 20
"""How many different nodes one plan tries in vain to find room for."""


def roll_out(view: ClusterView, growth: ScaleUp, groups: Sequence[GroupView]) -> Rollout:
    outdated = [(group, node) for group in groups for node in group.nodes if _is_to_be_replaced(node)]
    canaries = Canaries(view, is_rolling=bool(outdated))
    if not outdated:
        return Rollout(growth.room, memory=Memory(trials=canaries.records(), surge=None))
    return _Turns(view, growth, outdated, canaries).rollout()


def _is_to_be_replaced(node_view: NodeView) -> bool:
    """Tell whether an outdated node is in service. Any other leaves, or is reported, for its own reason."""
    is_ours = not node_view.interruption and node_view.purpose in (None, Purpose.OUTDATED)
    return bool(node_view.outdated) and is_ours and node_view.works and node_view.instance.fills_a_place


class _Turns:
    def __init__(
        self, view: ClusterView, growth: ScaleUp, outdated: Sequence[tuple[GroupView, NodeView]], canaries: Canaries
    ) -> None:
        self._view, self._growth, self._outdated, self._canaries = view, growth, outdated, canaries
        self._budgets, self._placement = BudgetTracker(view), growth.room.fork()
        self._stopped = {group.name: why for group in view.groups if (why := canaries.why_stopped(group.name))}
        replaced = [group for group in view.groups if group.settings.replace_outdated]
        self._barred = {node.name for group in replaced for node in group.nodes if node.outdated}
        self._barred |= {node.name for node in view.nodes if node.asg.name in self._stopped}
        self._why_no_launch = why_launches_pause(view) or why_room_returns(view)
        self._untried = canaries.groups_of(canaries.untried(group.name for group in view.groups))
        self._more = {group.name: 0 for group in view.groups if group.name in self._stopped or self._why_no_launch}
        self._turns: list[Turn] = []
        self._waiting: list[tuple[NodeView, Why]] = []
        self._together: list[Candidate] = []
        """The nodes whose pods go only to what has passed its trial. They are packed together, last."""
        self._rough: Placement | None = None
        """The placement with their pods added node by node, which shows quickly that one more node's pods fit."""
        self._claimed: set[str] = set()
        """The trials that a node of this plan has as its own."""
        self._refused: dict[object, Why] = {}
        self._reserved: dict[str, Why] = {}
        self._moves: list[tuple[Pod, str]] = []
        self._going: Counter[str] = Counter()
        self._spares: Counter[str] = Counter()

    def rollout(self) -> Rollout:
        movers, candidates = Movers(self._growth.room), []
        for group, node_view in self._outdated:
            if why := why_left_alone(group, node_view, self._view) or self._stopped.get(group.name):
                self._waiting.append((node_view, why))
            else:
                candidates.append(movers.of(group, node_view))
            if not node_view.work and (why := self._canaries.why_fallback_is_kept(group.name)):
                self._reserved[node_view.name] = why
        candidates.sort(
            key=lambda candidate: (candidate.rank, candidate.node_view.started_at, candidate.node_view.name)
        )
        for candidate in candidates:
            if why := self._give_turn(candidate):
                self._waiting.append((candidate.node_view, why))
            else:
                self._budgets.spend(candidate.node_view, Purpose.OUTDATED)
                self._going[candidate.group.name] += 1
        if self._together:
            self._take(self._together, self._tried_room(self._placement, self._together))
        has_launched = self._placement.launched != self._growth.room.launched
        return Rollout(
            self._placement,
            tuple(self._turns),
            tuple(self._waiting),
            self._canaries.stops(),
            self._reserved,
            frozenset(node.name for group, node in self._outdated if self._is_steered(group)),
            failed_canaries(self._canaries, self._placement),
            Memory(trials=self._canaries.records(self._moves), surge=next_surge(self._view, self._turns, has_launched)),
        )

    def _is_steered(self, group: GroupView) -> bool:
        return not (group.name in self._stopped or group.asg.is_being_replaced)

    def _give_turn(self, candidate: Candidate) -> Why | None:
        """Give the node its turn, or say what it waits for."""
        node_view = candidate.node_view
        if candidate.rank[0] == 0:
            self._budgets.spend(node_view, Purpose.OUTDATED)
        if why := self._budgets.why_not(node_view, Purpose.OUTDATED):
            return why
        if why := why_needed_by_a_pod(candidate, self._growth):
            return why
        if candidate.movers:
            return self._move(candidate)
        return self._close(candidate) if candidate.waits_for else self._remove(candidate)

    def _close(self, candidate: Candidate) -> Why | None:
        """Close a node that only waits for its pods. New work then goes to new nodes, so one at first."""
        keys = self._canaries.untried([candidate.group.name])
        if not candidate.node_view.purpose and (why := self._why_claimed(keys)):
            return why
        self._claimed |= keys
        self._turns.append(Turn(candidate.node_view, waits_for=candidate.waits_for))
        return None

    def _remove(self, candidate: Candidate) -> Why | None:
        """Remove an empty node, once a current one stands in for it where it is needed."""
        group, node_view = candidate.group, candidate.node_view
        keys = self._canaries.holding_old_nodes(group.name)
        if node_view.purpose and (why := self._canaries.why_on_trial(keys)):
            self._claimed |= keys
            self._turns.append(Turn(node_view, waits_for=why))
            return None
        working = sum(node.works and not node.interruption and node.instance.fills_a_place for node in group.nodes)
        is_needed = node_view.name in self._growth.reserved or working - self._going[group.name] <= group.asg.minimum
        if not is_needed or self._takes_a_spare(group, node_view, NodeState.IDLE):
            self._turns.append(Turn(node_view, candidate.others))
            return None
        if not self._takes_a_spare(group, node_view, NodeState.STARTING) and (why := self._launch_spare(candidate)):
            return self._replace_in_place(candidate, why) if why.reason is Reason.NO_ROOM_TO_REPLACE else why
        starting = Why(Reason.REPLACEMENT_STARTING, f"its replacement in group {group.name}, which is not usable yet")
        self._turns.append(Turn(node_view, closes=False, waits_for=starting))
        return None

    def _takes_a_spare(self, group: GroupView, node_view: NodeView, state: NodeState) -> bool:
        """Set aside one of the group's current nodes that nothing else needs, or one that is still to be delivered."""
        taken = {*self._growth.reserved, *self._growth.wanted, *self._reserved}
        for node in group.nodes:
            if node.state is state and not node.outdated and not node.work and node.name not in taken:
                self._reserved[node.name] = Why(Reason.OUTDATED, f"{node_view.name}, which it is to replace")
                return True
        if state is NodeState.STARTING and self._spares[group.name] < group.undelivered:
            self._spares[group.name] += 1
            return True
        return False

    def _launch_spare(self, candidate: Candidate) -> Why | None:
        group, keys = candidate.group, self._canaries.untried([candidate.group.name])
        if why := self._why_no_launch or self._why_claimed(keys) or self._why_no_other(keys):
            return why
        if why := self._placement.why_no_more(group):
            return _no_room(why.prefixed(f"group {group.name} "))
        self._placement = self._placement.fork()
        self._placement.add_new_node(group)
        if self._rough and not self._rough.why_no_more(group):
            self._rough = self._rough.fork()
            self._rough.add_new_node(group)
        else:
            self._rough = None
        self._placement.give_purpose(group.name, f"the outdated {candidate.node_view.name}", Reason.OUTDATED)
        return None

    def _move(self, candidate: Candidate) -> Why | None:
        """Find room for a node's replicas."""
        group, is_closed = candidate.group, candidate.node_view.purpose is not None
        alike = group.name, frozenset(Counter(pod.requirements for pod in candidate.movers).items())
        if not is_closed and (alike in self._refused or len(self._refused) >= _MAX_REFUSED):
            return self._refused.get(alike) or Why(Reason.ROLLOUT_WAITING, "the nodes whose turn comes first")
        before = self._placement, self._rough
        if group.asg.size - self._going[group.name] <= group.asg.minimum and not candidate.waits_for:
            # The group needs another node in any case, so its pods should use that one.
            self._launch_spare(candidate)
        room = make_room(self._placement, candidate.movers, self._barred, self._more) if self._untried else None
        if room and not room.refusal and (keys := self._canaries.untried(room.groups)):
            why = self._move_to_canary(candidate, room, keys)
        elif refusal := (room and room.refusal) or self._join_the_others(candidate):
            self._placement, self._rough = before
            why = self._why_no_launch or self._replace_in_place(candidate, _no_room(refusal))
        else:
            why = None
        if why:
            self._placement, self._rough = before
            self._refused[alike] = why
        return why

    def _join_the_others(self, candidate: Candidate) -> Why | None:
        """Add the node to those that are packed together, or say why its pods have no room beside theirs."""
        room = self._tried_room(self._rough, [candidate]) if self._rough else None
        if not room or room.refusal:
            alone = self._tried_room(self._placement, [candidate])
            is_settled = alone.refusal or not self._together
            room = alone if is_settled else self._tried_room(self._placement, [*self._together, candidate])
        if not room.refusal:
            self._together.append(candidate)
            self._rough = room.placement
        return room.refusal

    def _move_to_canary(self, candidate: Candidate, room: Room, keys: set[str]) -> Why | None:
        """Move the pods that fit on one node of what has not been tried."""
        is_closed = candidate.node_view.purpose is not None
        if why := self._why_claimed(keys) or (None if is_closed else self._canaries.why_on_trial(keys)):
            return why
        full, untried = self._why_no_other(keys), self._untried
        new = [
            str(node.group) for node in room.targets.values() if room.placement.is_new(node) and node.group in untried
        ]
        more = self._more | dict.fromkeys(untried, 0) | ({new[0]: 1} if new and not full else {})
        # A pod that has to wait for the canary is bought no dearer node meanwhile.
        more = {group.name: 0 for group in self._view.groups if group.name not in room.groups} | more
        limited = make_room(self._placement, candidate.movers, self._barred, more) if new else room
        if not limited.targets and not is_closed:
            return full or self._why_claimed(keys, always=True)
        self._claimed |= keys
        self._take([candidate], limited, full or self._why_claimed(keys))
        return None

    def _replace_in_place(self, candidate: Candidate, no_room: Why) -> Why | None:
        """With `drainFirst`, drain a node that has no room beside it, if its going makes that room."""
        group, node_view = candidate.group, candidate.node_view
        if why := why_in_place_waits(candidate, self._placement, no_room):
            return why
        keys = self._canaries.untried([group.name])
        if not node_view.purpose:
            coming = sum(self._changing(other) for other in self._view.groups if other.settings.drain_first)
            if why := self._budgets.why_not(node_view, Purpose.OUTDATED, coming):
                return why
            on_trial = self._canaries.groups_of(keys)
            is_changing = any(self._changing(other) for other in self._view.groups if other.name in on_trial)
            if why := self._why_claimed(keys, always=is_changing) or self._why_no_other(keys):
                return why
        self._claimed |= keys
        self._turns.append(Turn(node_view, candidate.movers or candidate.others))
        self._moves += [(pod, group.name) for pod in candidate.movers if node_view.purpose]
        return None

    def _changing(self, group: GroupView) -> int:
        """Count the group's instances that are on their way in or out."""
        launched = self._placement.launched.get(group.name)
        moving = sum(
            node.state is NodeState.STARTING or (node.instance.ending and node.instance.billed) for node in group.nodes
        )
        return moving + group.undelivered + (launched.count if launched else 0)

    def _tried_room(self, base: Placement, candidates: Sequence[Candidate]) -> Room:
        """Find room for the nodes' pods in the groups that have passed their trials."""
        barred = self._barred | {node.name for node in (*base.ready, *base.upcoming) if node.group in self._untried}
        pods = [pod for candidate in candidates for pod in candidate.movers]
        return make_room(base, pods, barred, self._more | dict.fromkeys(self._untried, 0))

    def _take(self, candidates: Sequence[Candidate], room: Room, why_left: Why | None = None) -> None:
        """Commit to the room, and give the nodes their turns. `why_left` is why some pods get no room yet."""
        before, self._placement, self._rough = self._placement.launched, room.placement, None
        for group in [name for name, new in self._placement.launched.items() if new != before.get(name)]:
            own = [candidate for candidate in candidates if candidate.group.name == group]
            names = abbreviate([candidate.node_view.name for candidate in own or candidates])
            self._placement.give_purpose(group, f"the pods of the outdated {names}", Reason.OUTDATED)
        self._placement.narrow(self._placement.upcoming, self._more)
        for candidate in candidates:
            node_view = candidate.node_view
            targets = {pod: room.targets[pod.key] for pod in candidate.movers if pod.key in room.targets}
            kept = Why(Reason.OUTDATED, f"the pods of the outdated {node_view.name}, which are to move there")
            self._reserved |= dict.fromkeys((node.name for node in targets.values()), kept)
            ready = tuple(pod for pod, node in targets.items() if self._placement.is_ready(node))
            waits_for = candidate.waits_for
            if len(targets) < len(candidate.movers):
                waits_for = why_left or _no_room(room.refusal or kept)
            if len(ready) < len(targets):
                waits_for = Why(Reason.REPLACEMENT_STARTING, "the room for its pods, which is not usable yet")
            closes = bool(node_view.purpose or (ready and len(ready) == len(targets)))
            self._turns.append(Turn(node_view, ready if closes else (), closes, waits_for))
            self._moves += [(pod, str(targets[pod].group)) for pod in ready if node_view.purpose]

    def _why_claimed(self, keys: set[str], always: bool = False) -> Why | None:
        claimed = keys if always else keys & self._claimed
        return Why(Reason.CANARY, f"the canary of {min(claimed)}, which comes first") if claimed else None

    def _why_no_other(self, keys: set[str]) -> Why | None:
        return self._canaries.why_no_other(keys, self._placement.launched.keys())


def _no_room(why: Why) -> Why:
    return Why(Reason.NO_ROOM_TO_REPLACE, f"a lack of room for its replacement: {why.message}")
