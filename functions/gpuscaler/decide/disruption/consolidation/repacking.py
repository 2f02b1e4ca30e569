"""Plans one move in full: room for every pod, its price, and an order of evictions that the scheduler carries out."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from gpuscaler.decide.disruption.consolidation.destinations import Destinations
from gpuscaler.decide.disruption.consolidation.eviction_order import Choices
from gpuscaler.decide.disruption.consolidation.sources import Source
from gpuscaler.decide.disruption.rescheduling import reschedule_elsewhere
from gpuscaler.decide.disruption.room import make_room
from gpuscaler.decide.placement.placement import NewNodes, Placement
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.well_known import SPARSE_TAINT
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo


@dataclass(frozen=True)
class Repacking:
    sources: tuple[Source, ...]
    placement: Placement
    """With the launches that it needs, and the pods on their targets."""
    targets: tuple[NodeInfo, ...]
    empty: tuple[NodeInfo, ...]
    """The targets that are paid for only because of the move."""
    price: float
    """What those cost an hour."""
    choices: Choices
    """What the scheduler has to choose from, once the targets are usable and no longer steered away from."""

    @property
    def saving(self) -> float:
        return sum(source.price for source in self.sources) - self.price

    @property
    def movers(self) -> list[Pod]:
        return [pod for source in self.sources for pod in source.movers]


def repack(
    base: Placement, destinations: Destinations, sources: Sequence[Source], spare: Set[str], may_launch: bool
) -> Repacking | Why:
    """Place the sources' pods on nodes in use, on the `spare` ones and on new ones. A Why continues "kept by ..."."""
    view, going = base.view, {source.name for source in sources}
    offered = (*destinations.in_use, *(node for node in base.upcoming if not destinations.is_empty(node)))
    usable = (*offered, *(node for node in destinations.spare if node.name in spare))
    allowed = {node.name for node in usable if destinations.suits(node, sources)} - going
    barred = {node.name for node in (*base.ready, *base.upcoming)} - allowed
    closed = {group.name: 0 for group in view.groups if not (may_launch and destinations.may_launch(group, sources))}
    room = make_room(base, [pod for source in sources for pod in source.movers], barred, closed)
    if room.refusal:
        # The refusal is about the groups that were closed above, and would blame their maximums.
        left = [pod.key for source in sources for pod in source.movers if pod.key not in room.targets]
        return Why(Reason.FITS_NOWHERE_ELSE, f"{abbreviate(left)}, whose room on other nodes is taken or gone")
    targets = tuple(dict.fromkeys(room.targets.values()))
    others = [pod for source in sources for pod in source.others if not pod.is_expendable]
    leaving = going | {node.name for node in base.ready if destinations.is_leaving(node)}
    if isinstance(moves := reschedule_elsewhere(others, room.placement, leaving, targets), Why):
        return moves
    empty = tuple(node for node in targets if destinations.is_empty(node))
    price = sum(destinations.price(node) or 0 for node in empty if not room.placement.is_new(node))
    for group in view.groups:
        before, after = (each.launched.get(group.name, NewNodes()) for each in (base, room.placement))
        price += group.cost(after.count - before.count, after.reserved - before.reserved) or 0
    names, real = {node.name for node in targets}, {node.name: node for node in view.snapshot.cluster.nodes}
    choices = Choices(
        base.scheduler_state,
        [*targets, *(base.scheduler_state.nodes[name] for name in real if name not in names and name not in leaving)],
        names | (allowed - spare),
        lambda node: node.name not in names and (has_sparse_taint(node) or destinations.is_steered(node)),
        {name: node.allocatable for name, node in real.items()},
    )
    return Repacking(tuple(sources), room.placement, targets, empty, price, choices)


def has_sparse_taint(node: NodeInfo) -> bool:
    return any(taint.key == SPARSE_TAINT for taint in node.taints)
