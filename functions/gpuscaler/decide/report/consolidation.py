"""What each level of `consolidate` would save now."""

from gpuscaler.decide.disruption.consolidation.search import best_move, sources_of
from gpuscaler.decide.disruption.consolidation.sources import Source
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.scale_up.run import ScaleUp
from gpuscaler.model.formatting import hourly, pluralize
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why

_MAX_MOVES, _MIN_MOVES, _MAX_NODES_SEARCHED = 20, 3, 8000
"""Each move searches every node, so a large fleet gets fewer."""


def savings_by_level(growth: ScaleUp) -> list[Finding]:
    """Plan move after move as each level would, with no disruption budget in the way."""
    if not any(group.settings.consolidate == "annotated" for group in growth.room.view.groups):
        return []
    room, taken = growth.room, {*growth.reserved, *growth.wanted}
    fewer, more = list(sources_of(room, lambda _: "replicas", taken)), list(sources_of(room, lambda _: "all", taken))
    said = {"replicas": _saving(room, fewer, taken)}
    said["all"] = said["replicas"] if len(more) == len(fewer) else _saving(room, more, taken)
    if not any(said.values()):
        return []
    message = ", and ".join(f"`consolidate: {level}` would save {text or 'nothing'}" for level, text in said.items())
    return [Finding("cluster", Severity.INFO, Why(Reason.CONSOLIDATION_WOULD_SAVE, message))]


def _saving(room: Placement, sources: list[Source], taken: set[str]) -> str:
    saving, pods, moves = 0.0, 0, 0
    most = max(_MIN_MOVES, min(_MAX_MOVES, _MAX_NODES_SEARCHED // max(1, len(room.ready))))
    while moves < most and (move := best_move(room, sources, taken)):
        room, saving, pods, moves = move.placement.fork(), saving + move.saving, pods + len(move.movers), moves + 1
        room.narrow([node for node in room.upcoming if not room.is_ready(node)], {})
        for source in move.sources:
            room.close(source.name)
        changed = {*(source.name for source in move.sources), *(node.name for node in move.targets)}
        sources = [source for source in sources if source.name not in changed]
    return f"{'at least ' * (moves == most)}{hourly(saving)} by moving {pluralize(pods, 'pod')}" if moves else ""
