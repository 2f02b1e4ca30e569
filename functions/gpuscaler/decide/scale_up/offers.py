"""The nodes that can be launched, and what each counts for in the choice between groups."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.view.cluster import GroupView

_UNKNOWN_PRICE = 10_000.0
_SPOT_AT_RISK = 1_000.0
_MIN_PRICE = 0.0001
"""Even a prepaid node is not launched where one on its way will do."""


def rank_price(placement: Placement, group: GroupView, nodes: int = 1) -> float:
    """Return what this many more nodes of the group count for in the choice between groups."""
    reserved = min(nodes, placement.reserved_places(group))
    return reserved * _MIN_PRICE + (nodes - reserved) * _usual_price(group)


def _usual_price(group: GroupView) -> float:
    if group.asg.reservation:
        return _MIN_PRICE
    return _UNKNOWN_PRICE if group.price is None else max(group.price, _MIN_PRICE) + _SPOT_AT_RISK * group.spot_at_risk


def launchable_groups(placement: Placement) -> list[GroupView]:
    return [group for group in placement.view.groups if not placement.why_no_more(group)]


class Offer(NamedTuple):
    group: GroupView
    is_reserved: bool
    most: int

    @property
    def price(self) -> float:
        return _MIN_PRICE if self.is_reserved else _usual_price(self.group)


def offers(placement: Placement) -> Iterator[Offer]:
    """Yield the nodes that each group can launch. One that falls back offers its reserved and its paid ones apart."""
    for group in launchable_groups(placement):
        most = placement.launchable(group)
        if reserved := min(most, placement.reserved_places(group)):
            yield Offer(group, True, reserved)
        if most > reserved and not placement.why_over_a_limit(group, reserved + 1):
            yield Offer(group, False, most - reserved)
