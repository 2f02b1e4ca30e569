"""Bounds that several groups share: the hourly cost, EC2's quotas of vCPUs, and the counts of reservations."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.pricing import instance_price
from gpuscaler.model.failures import Quota, quota_of
from gpuscaler.model.formatting import hourly
from gpuscaler.model.group import Mode
from gpuscaler.model.reason import Reason
from gpuscaler.model.reservation import Reservation
from gpuscaler.model.state import quota_key
from gpuscaler.model.why import Why

ROUNDING = 1e-9


@dataclass(slots=True)
class SharedLimit:
    total: float
    used: float
    costs: Mapping[str, float]
    """Of one more node, by group."""
    of: Quota | Reservation | None = None
    """None for `maxHourlyCost`."""

    @property
    def left(self) -> float:
        return max(0.0, self.total - self.used) + ROUNDING

    def why_not(self, group_view: GroupView, nodes: int = 1) -> Why | None:
        cost = self.costs.get(group_view.name, 0) * nodes
        if cost <= self.left:
            return None
        if isinstance(self.of, Reservation):
            return Why(
                Reason.RESERVATION_FULL, f"has {int(self.left)} of the {self.total:g} places of its {self.of} left"
            )
        if self.of:
            quota = f"the {self.of.name} quota of {self.total:g}"
            message = f"needs {cost:g} vCPUs, and our groups take {self.used:g} of {quota}"
            return Why(Reason.QUOTA_EXCEEDED, f"{message}; raise the EC2 quota {self.of.code}")
        price = hourly(None if math.isinf(cost) else cost)
        return Why(
            Reason.COST_LIMIT, f"would add {price} to {hourly(self.used)}, and maxHourlyCost is {hourly(self.total)}"
        )


def shared_limits(view: ClusterView) -> list[SharedLimit]:
    found = [*_reservations(view), *_quotas(view)]
    if (most := view.settings.max_hourly_cost) is not None:
        ours = [group_view for group_view in view.group_views if group_view.group.mode is Mode.SCALE]
        # A node of unknown price could cross the limit, so it is never bought under one.
        costs = {group_view.name: math.inf if group_view.price is None else group_view.price for group_view in ours}
        found.insert(0, SharedLimit(most, sum(hourly_cost(group_view, view) for group_view in ours), costs))
    return found


def hourly_cost(group_view: GroupView, view: ClusterView) -> float:
    """Of its instances that are billed, and of those on their way."""
    group = group_view.group
    prices = [instance_price(group, each, view.snapshot) for each in group.instances if each.billed]
    return (
        sum((group_view.price or 0) if price is None else price for price in prices)
        + (group_view.price or 0) * group.undelivered
    )


def _reservations(view: ClusterView) -> Iterator[SharedLimit]:
    """EC2's count lags behind a launch, so it is never taken to be less than what our own groups show."""
    for name, reservation in view.snapshot.account.reservations.items():
        group_views = [group_view for group_view in view.group_views if group_view.group.reservation == name]
        ours = sum(each.instance.reservation == name and each.instance.billed for each in view.node_views)
        used = max(reservation.total - reservation.available, ours) + sum(
            group_view.group.undelivered for group_view in group_views
        )
        yield SharedLimit(reservation.total, used, {group_view.name: 1 for group_view in group_views}, reservation)


def _quotas(view: ClusterView) -> Iterator[SharedLimit]:
    """Only our own groups' use is counted, so this never refuses what EC2 would allow; its refusal covers the rest."""
    types = view.snapshot.account.instance_types
    used: dict[Quota, float] = defaultdict(float)
    costs: dict[Quota, dict[str, float]] = defaultdict(dict)
    for group_view in view.group_views:
        group = group_view.group
        quotas = {quota_of(name, group.spot) for name in group.types}
        if (
            not group_view.node_template
            or group.mixes_markets
            or group.reservation
            or len(quotas) != 1
            or not (quota := quotas.pop())
        ):
            continue
        costs[quota][group_view.name] = least = min(types[name].vcpus for name in group.types)
        running = [types[each.type].vcpus for each in group.instances if each.billed and each.type in group.types]
        used[quota] += sum(running) + least * group.undelivered
    for quota, by_group in costs.items():
        if isinstance(total := view.snapshot.state.fact(quota_key(quota.code)), float):
            yield SharedLimit(total, used[quota], by_group, quota)
