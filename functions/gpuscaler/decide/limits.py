"""Bounds that several groups share: the hourly cost, EC2's quotas of vCPUs, and the counts of reservations."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpuscaler.decide.pools import Pool, View
from gpuscaler.decide.pricing import instance_price
from gpuscaler.model.failures import Cause, Quota, quota_of
from gpuscaler.model.group import Mode
from gpuscaler.model.reservation import Reservation
from gpuscaler.model.state import quota_key
from gpuscaler.model.why import Why
from gpuscaler.model.words import hourly

ROUNDING = 1e-9


@dataclass(slots=True)
class Allowance:
    total: float
    used: float
    costs: Mapping[str, float]
    """Of one more node, by group."""
    of: Quota | Reservation | None = None
    """None for `maxHourlyCost`."""

    @property
    def left(self) -> float:
        return max(0.0, self.total - self.used) + ROUNDING

    def why_not(self, pool: Pool, nodes: int = 1) -> Why | None:
        cost = self.costs.get(pool.name, 0) * nodes
        if cost <= self.left:
            return None
        if isinstance(self.of, Reservation):
            return Why("ReservationFull", f"has {int(self.left)} of the {self.total:g} places of its {self.of} left")
        if self.of:
            quota = f"the {self.of.name} quota of {self.total:g}"
            message = f"needs {cost:g} vCPUs, and our groups take {self.used:g} of {quota}"
            return Why(Cause.QUOTA, f"{message}; raise the EC2 quota {self.of.code}")
        price = hourly(None if math.isinf(cost) else cost)
        return Why("CostLimit", f"would add {price} to {hourly(self.used)}, and maxHourlyCost is {hourly(self.total)}")


def allowances(view: View) -> list[Allowance]:
    found = [*_reservations(view), *_quotas(view)]
    if (most := view.settings.max_hourly_cost) is not None:
        ours = [pool for pool in view.pools if pool.group.mode is Mode.SCALE]
        # A node of unknown price could cross the limit, so it is never bought under one.
        costs = {pool.name: math.inf if pool.price is None else pool.price for pool in ours}
        found.insert(0, Allowance(most, sum(hourly_cost(pool, view) for pool in ours), costs))
    return found


def hourly_cost(pool: Pool, view: View) -> float:
    """Of its instances that are billed, and of those on their way."""
    group = pool.group
    prices = [instance_price(group, each, view.snapshot) for each in group.instances if each.billed]
    return (
        sum((pool.price or 0) if price is None else price for price in prices) + (pool.price or 0) * group.undelivered
    )


def _reservations(view: View) -> Iterator[Allowance]:
    """EC2's count lags behind a launch, so it is never taken to be less than what our own groups show."""
    for name, reservation in view.snapshot.account.reservations.items():
        pools = [pool for pool in view.pools if pool.group.reservation == name]
        ours = sum(each.instance.reservation == name and each.instance.billed for each in view.members)
        used = max(reservation.total - reservation.available, ours) + sum(pool.group.undelivered for pool in pools)
        yield Allowance(reservation.total, used, {pool.name: 1 for pool in pools}, reservation)


def _quotas(view: View) -> Iterator[Allowance]:
    """Only our own groups' use is counted, so this never refuses what EC2 would allow; its refusal covers the rest."""
    types = view.snapshot.account.instance_types
    used: dict[Quota, float] = defaultdict(float)
    costs: dict[Quota, dict[str, float]] = defaultdict(dict)
    for pool in view.pools:
        group = pool.group
        quotas = {quota_of(name, group.spot) for name in group.types}
        if (
            not pool.shape
            or group.mixes_markets
            or group.reservation
            or len(quotas) != 1
            or not (quota := quotas.pop())
        ):
            continue
        costs[quota][pool.name] = least = min(types[name].vcpus for name in group.types)
        running = [types[each.type].vcpus for each in group.instances if each.billed and each.type in group.types]
        used[quota] += sum(running) + least * group.undelivered
    for quota, by_group in costs.items():
        if isinstance(total := view.snapshot.state.fact(quota_key(quota.code)), float):
            yield Allowance(total, used[quota], by_group, quota)
