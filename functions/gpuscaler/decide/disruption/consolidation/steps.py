"""Begins a move, and chooses its next step: launch, wait until usable, close the sources, and evict pod by pod.

One move is under way at a time. Each plan checks it again from what it sees, and cancels it once it no longer holds.
The state only names its nodes, so losing it cancels the move, and the next search finds the nodes that were launched.
"""

from collections.abc import Sequence, Set
from dataclasses import replace
from datetime import timedelta

from gpuscaler.decide.disruption.consolidation import history
from gpuscaler.decide.disruption.consolidation.destinations import Destinations
from gpuscaler.decide.disruption.consolidation.move import Consolidation
from gpuscaler.decide.disruption.consolidation.repacking import Repacking, has_sparse_taint, repack
from gpuscaler.decide.disruption.consolidation.search import best_move, sources_of
from gpuscaler.decide.disruption.consolidation.sources import Source, Unready, as_source
from gpuscaler.decide.disruption.consolidation.worth import controller_key
from gpuscaler.decide.disruption.drain import TAINT_SEEN
from gpuscaler.decide.disruption.drift.rollout import Rollout
from gpuscaler.decide.disruption.gate import Gate
from gpuscaler.decide.disruption.pdbs import PdbTracker
from gpuscaler.decide.scale_up.run import ScaleUp
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model.actions import Purpose
from gpuscaler.model.formatting import abbreviate, duration, hourly
from gpuscaler.model.plan import Memory, NodeState, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.state import Move
from gpuscaler.model.well_known import LEAVING_SINCE
from gpuscaler.model.why import Why

WAIT_LIMIT = timedelta(minutes=30)
"""How long a move waits for one step, such as a moved replica that loads its model."""
_PLACED_WITHIN = timedelta(minutes=15)
"""An older pod that seems to fit is refused for a cause that is not modelled. Its room is kept, and no move waits."""


def consolidate(view: ClusterView, growth: ScaleUp, rollout: Rollout, idle: Consolidation) -> Consolidation:
    if move := view.snapshot.state.move:
        return _Steps(view, growth, rollout, idle).continue_move(move)
    if not history.is_search_due(view):
        return idle
    is_upgrading = rollout.turns or rollout.waiting or rollout.stops
    is_changing = _being_placed(view, growth) or any(report.verdict is Verdict.LAUNCH for report in growth.reports)
    if is_upgrading or is_changing or any(node.purpose is Purpose.CONSOLIDATION for node in view.nodes):
        return idle
    begun = _Steps(view, growth, rollout, idle).begin()
    # A dry run launches nothing, so it says the same first step at every reconcile.
    return replace(begun, memory=idle.memory) if view.settings.dry_run else begun


def _being_placed(view: ClusterView, growth: ScaleUp) -> list[str]:
    """Return the pending pods that the scheduler is about to bind, and a move's own for as long as they wait."""
    if not (fitting := {report.name for report in growth.pods if report.verdict is Verdict.FITS}):
        return []
    now, move = view.snapshot.now, view.snapshot.state.move
    since = (move.since if move else now) - _PLACED_WITHIN
    return [pod.key for pod in view.snapshot.cluster.pods if pod.key in fitting and (pod.created or now) >= since]


def _unplaced_replacements(view: ClusterView) -> list[str]:
    """Return the pods with no node that the controllers of the move's evicted pods have created since it began."""
    state = view.snapshot.state
    if state.move is None:
        return []
    moved = {key for key, tally in state.moved.items() if tally.at >= state.move.since}
    since = state.move.since.replace(microsecond=0)
    waiting = (pod for pod in view.snapshot.cluster.pods if not (pod.node or pod.finished or pod.deleting))
    return [pod.key for pod in waiting if (pod.created or since) >= since and controller_key(pod) in moved]


class _Steps:
    def __init__(self, view: ClusterView, growth: ScaleUp, rollout: Rollout, idle: Consolidation) -> None:
        self._view, self._growth, self._idle, self._now = view, growth, idle, view.snapshot.now
        self._room, self._pdbs = rollout.placement, PdbTracker(view.snapshot.cluster)
        self._replacing = [turn.node_view for turn in rollout.turns]
        self._claims = {
            **{node.name: Why(Reason.OUTDATED, "its own replacement") for node in self._replacing},
            **rollout.reserved,
            **growth.reserved,
            **{node: Why(Reason.WANTED, f"{pod}, which fits there") for node, pod in growth.wanted.items()},
        }
        """By node, what else needs it."""

    def begin(self) -> Consolidation:
        sources = [
            source
            for source in sources_of(self._room, lambda group: group.settings.consolidate, self._claims.keys())
            if not history.is_backed_off(source.node_view.instance.id, self._view)
        ]
        found = best_move(self._room, sources, self._claims.keys(), lambda some: not self._why_refused(some))
        if found is None:
            return replace(self._idle, memory=self._idle.memory | Memory(searched_at=self._now))
        move = Move(
            sources=tuple(source.node_view.instance.id for source in found.sources),
            groups=tuple(sorted({str(node.group) for node in found.empty})),
            saving=round(found.saving, 6),
            since=self._now,
            at=self._now,
        )
        names = abbreviate([source.name for source in found.sources])
        for group, new in found.placement.launched.items():
            if new != self._room.launched.get(group):
                purpose = f"the pods of {names}, whose move saves {hourly(found.saving)}"
                found.placement.give_purpose(group, purpose, Reason.CONSOLIDATION)
        return replace(self._next_step(move, found), placement=found.placement)

    def continue_move(self, move: Move) -> Consolidation:
        sources = []
        for group in self._view.groups:
            for node in (node for node in group.nodes if node.instance.id in move.sources and not node.instance.ending):
                if not group.can_resize:
                    return self._cancel(move, Why(Reason.NOT_IN_SCALE_MODE, "its group, which is not in scale mode"))
                source = self._claims.get(node.name) or as_source(
                    node, group.settings.consolidate, self._room, self._pdbs
                )
                if isinstance(source, Why):
                    return self._cancel(move, source)
                sources.append(source)
        if not sources:
            return replace(self._idle, memory=self._idle.memory | Memory(move=None, searched_at=None))
        if why := self._why_refused(sources) or self._why_stranded():
            return self._cancel(move, why)
        destinations = Destinations(self._room, self._claims.keys())
        spare = {node.name for node in destinations.spare if node.group in move.groups}
        found = repack(self._room, destinations, sources, spare, may_launch=False)
        if isinstance(found, Why):
            return self._cancel(move, found)
        if found.saving <= 0:
            return self._cancel(move, Why(Reason.NO_SAVING, "the price of the room that is left for its pods"))
        return self._next_step(move, found, spare)

    def _next_step(self, move: Move, found: Repacking, spare: Set[str] = frozenset()) -> Consolidation:
        sources = found.sources
        if self._is_on_a_timer(found):
            move = move.but(at=self._now)
        kept = Why(Reason.CONSOLIDATION, f"the pods of {abbreviate([s.name for s in sources])}, which are to move")
        unsettled = self._why_unsettled(sources)
        # The room of an evicted pod is kept until its replacement has come.
        targets = {node.name for node in found.targets} | (spare if unsettled else set())
        step = replace(
            self._idle,
            memory=self._idle.memory | Memory(move=move),
            sources=sources,
            saving=move.saving,
            closes=any(source.node_view.purpose for source in sources),
            reserved=dict.fromkeys(sorted(targets), kept),
        )
        evict = self._why_unusable(found) or unsettled or self._next_evictions(found)
        if isinstance(evict, Why):
            if self._now - move.at > WAIT_LIMIT:
                return self._cancel(move, evict._replace(message=f"{evict.message}, for {duration(WAIT_LIMIT)}"))
            return replace(step, waits_for=evict)
        if not evict or not all(map(self._is_closed, sources)):
            return replace(step, closes=True)
        step, keys = replace(step, evict=tuple(evict)), tuple(pod.key for pod in evict)
        if keys != move.evicting:
            controllers = (controller_key(pod) for pod in evict if pod in found.movers)
            moved = history.counted(step.memory["moved"], controllers, self._now)
            return replace(step, memory=step.memory | Memory(move=move.but(at=self._now, evicting=keys), moved=moved))
        # An eviction that is refused again and again is no progress.
        if self._now - move.at > WAIT_LIMIT:
            return self._cancel(move, Why(Reason.DRAIN_STUCK, f"{abbreviate(keys)}, whose eviction is refused"))
        return step

    def _is_on_a_timer(self, found: Repacking) -> bool:
        """Tell whether the move waits for a grace period or a startup, which have their own limits."""
        starting = {node.name for node in self._view.nodes if node.state is NodeState.STARTING}
        is_terminating = any(pod.deleting for source in found.sources for pod in source.node_view.work)
        return is_terminating or any(node.name in starting for node in found.targets)

    def _why_unusable(self, found: Repacking) -> Why | None:
        is_usable = all(map(self._room.is_ready, found.targets))
        return None if is_usable else Why(Reason.REPLACEMENT_STARTING, "the new nodes, which are not usable yet")

    def _is_closed(self, source: Source) -> bool:
        since = source.node_view.timer(LEAVING_SINCE)
        return source.node_view.purpose is not None and since is not None and self._now - since >= TAINT_SEEN

    def _why_unsettled(self, sources: Sequence[Source]) -> Why | None:
        """Name a pod that is on its way from a source or to a node. Where it lands changes the room for the next."""
        leaving = (pod.key for source in sources for pod in source.node_view.work if pod.deleting)
        if key := next(leaving, None):
            return Why(Reason.FINISHING, f"{key}, which is still terminating")
        waiting = (*_being_placed(self._view, self._growth), *_unplaced_replacements(self._view))
        return next((Why(Reason.WANTED, f"{key}, which the scheduler has yet to place") for key in waiting), None)

    def _why_stranded(self) -> Why | None:
        """Name a moved pod that the scheduler has not put on a ready node. The one that it left is known to run it."""
        verdicts = {report.name: report.verdict for report in self._growth.pods}
        for key in _unplaced_replacements(self._view):
            if verdicts.get(key) in (Verdict.WAIT, Verdict.LAUNCH, Verdict.BLOCKED):
                return Why(Reason.WANTED, f"{key}, which was moved and has got no other node")
        return None

    def _next_evictions(self, found: Repacking) -> list[Pod] | Why:
        if not found.movers:
            others = [pod for source in found.sources for pod in source.others]
            free = [pod for pod in others if not self._pdbs.why_not([pod])]
            granted = [pod for index, pod in enumerate(free) if not self._pdbs.why_not(free[: index + 1])]
            return granted or self._pdbs.why_not(others) or []
        order = replace(found.choices, is_sparse=has_sparse_taint).eviction_order(found.movers)
        if not order:
            return Why(Reason.MAY_LAND_ELSEWHERE, "the scheduler, which may put its pods on other nodes than planned")
        return self._pdbs.why_not(order[:1]) or Unready(self._view).why_waits(order[0]) or order[:1]

    def _why_refused(self, sources: Sequence[Source]) -> Why | None:
        """Ask the gate for all of the sources together, so that nothing is launched for a move that it would stop."""
        gate = Gate(self._view, {}, self._replacing)
        for source in sources:
            removal = self._idle.removal(source)
            if why := gate.why_refused(removal):
                return why
            gate.grant(removal)
        return None

    def _cancel(self, move: Move, why: Why) -> Consolidation:
        failed = history.counted(self._idle.memory["failed_moves"], move.sources, self._now)
        memory = self._idle.memory | Memory(move=None, searched_at=self._now, failed_moves=failed)
        return replace(self._idle, memory=memory, cancelled=why)
