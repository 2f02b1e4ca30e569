"""Finds the move that gains most."""

from collections.abc import Callable, Iterator, Sequence, Set

from gpuscaler.decide.disruption.consolidation.destinations import Destinations
from gpuscaler.decide.disruption.consolidation.estimates import Estimates
from gpuscaler.decide.disruption.consolidation.repacking import Repacking, repack
from gpuscaler.decide.disruption.consolidation.sources import Source, Unready, as_source
from gpuscaler.decide.disruption.consolidation.worth import Worth
from gpuscaler.decide.disruption.pdbs import PdbTracker
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.model.settings import Consolidate
from gpuscaler.model.why import Why

_MAX_TRIES = 12
"""How many estimates one search plans in full."""


def sources_of(room: Placement, level: Callable[[GroupView], Consolidate], taken: Set[str]) -> Iterator[Source]:
    """Yield the nodes that a move could begin with. Each of their PodDisruptionBudgets allows an eviction now."""
    pdbs, unready = PdbTracker(room.view.snapshot.cluster), Unready(room.view)
    for group in room.view.groups:
        if not group.can_resize or group.asg.is_being_replaced or group.asg.placed <= group.asg.minimum:
            continue
        for node_view in group.nodes:
            if not node_view.usable or node_view.name in taken or node_view.protected_by_user:
                continue
            source = as_source(node_view, level(group), room, pdbs)
            if isinstance(source, Why) or not source.movers or any(map(unready.why_waits, source.movers)):
                continue
            if not any(pdbs.why_not([pod]) for pod in node_view.tenants):
                yield source


def best_move(
    room: Placement,
    sources: Sequence[Source],
    taken: Set[str],
    is_allowed: Callable[[Sequence[Source]], bool] = lambda _: True,
) -> Repacking | None:
    if not sources:
        return None
    destinations, worth = Destinations(room, taken), Worth(room.view)
    # An empty node on its way may have been launched for a move whose record was lost.
    may_launch = all(map(room.is_ready, destinations.spare))
    estimates = Estimates(room, destinations, worth, may_launch).best_first(sources)
    allowed = (estimate for estimate in estimates if is_allowed(estimate.sources))
    for _, estimate in zip(range(_MAX_TRIES), allowed, strict=False):
        move = repack(room, destinations, estimate.sources, estimate.spare, may_launch)
        if isinstance(move, Why) or worth.gain(move.sources, move.price, (node.name for node in move.targets)) <= 0:
            continue
        if move.choices.eviction_order(move.movers):
            return move
    return None
