"""The hourly price of a group's instances."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gpuscaler.decide.view.reservations import is_prepaid
from gpuscaler.model.costs import Market
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.group import Group, Instance
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import price_key
from gpuscaler.model.well_known import PRICE_TAG
from gpuscaler.model.why import Why

BUNDLED_REGION = "us-east-1"


def group_price(group: Group, snapshot: Snapshot) -> tuple[float | None, list[Why]]:
    """Return the group's price and any warnings about it.

    It is the highest among the group's types and zones, because AWS chooses among them.
    """
    warnings = []
    if PRICE_TAG in group.tags and _tagged_price(group) is None:
        warnings.append(Why(Reason.BAD_TAG, f"{PRICE_TAG} is {group.tags[PRICE_TAG]!r}, not a number such as 0.526"))
    price = price_of(group, group.types, group.zones, snapshot)
    if price is None and group.types:
        unpriced = [name for name in group.types if price_of(group, [name], group.zones, snapshot) is None]
        message = f"no price is known for {abbreviate(unpriced)}, so it ranks last; set the tag {PRICE_TAG}"
        warnings.append(Why(Reason.UNKNOWN_PRICE, message))
    return price, warnings


def price_of(group: Group, types: Sequence[str], zones: Sequence[str], snapshot: Snapshot) -> float | None:
    """Return the tagged price, 0 if prepaid, or the highest price of these types and zones.

    Return None if any is unknown.
    """
    if (tagged := _tagged_price(group)) is not None:
        return tagged
    if is_prepaid(group.reservation, snapshot):
        return 0.0
    prices = [_list_price(name, zone if group.spot else "", snapshot) for name in types for zone in zones or ("",)]
    known = [price for price in prices if price is not None]
    return max(known) if known and len(known) == len(prices) else None


def _list_price(name: str, spot_zone: str, snapshot: Snapshot) -> float | None:
    """Return the live or bundled price of a type.

    The on-demand price stands in for an unknown spot price, which is never higher.
    """
    live = _live_price(name, spot_zone, snapshot)
    return snapshot.account.list_prices.get(name) if live is None else live


def _live_price(name: str, spot_zone: str, snapshot: Snapshot) -> float | None:
    for key in (price_key(name, spot_zone), price_key(name)):
        if isinstance(live := snapshot.state.fact(key), float):
            return live
    return None


def has_foreign_price(group: Group, snapshot: Snapshot) -> bool:
    """Return whether a bundled price stands in for the group's own, in another region than that price is for."""
    return group.region not in ("", BUNDLED_REGION) and any(
        name in snapshot.account.list_prices and _live_price(name, zone, snapshot) is None
        for name, zone in _looked_up(group, group.types, group.zones, snapshot)
    )


def stand_in(group: Group, types: Sequence[str], zones: Sequence[str], snapshot: Snapshot) -> str:
    """Say which price stands in for that of these types and zones. Return an empty string if none does."""
    state, keys = snapshot.state, _looked_up(group, types, zones, snapshot)
    unread = [name for name, zone in keys if not isinstance(state.fact(price_key(name, zone)), float)]
    if not unread or any(_list_price(name, zone, snapshot) is None for name, zone in keys):
        return ""
    is_bundled = any(_live_price(name, "", snapshot) is None for name in unread)
    price = f"the bundled on-demand price of {BUNDLED_REGION}" if is_bundled else "the on-demand price"
    return f"{price}, for spot" if group.spot else price


def _looked_up(group: Group, types: Sequence[str], zones: Sequence[str], snapshot: Snapshot) -> list[tuple[str, str]]:
    """Return the types and spot zones whose list prices count. None do for a tagged or a prepaid group."""
    if _tagged_price(group) is not None or is_prepaid(group.reservation, snapshot):
        return []
    return [(name, zone if group.spot else "") for name in types for zone in zones or ("",)]


def _tagged_price(group: Group) -> float | None:
    try:
        price = float(group.tags[PRICE_TAG])
    except (KeyError, ValueError):
        return None
    return price if math.isfinite(price) and price >= 0 else None


def instance_price(group: Group, instance: Instance, snapshot: Snapshot) -> float | None:
    return price_of(_as_bought(group, instance), [instance.type], [instance.zone], snapshot)


def instance_stand_in(group: Group, instance: Instance, snapshot: Snapshot) -> str:
    return stand_in(_as_bought(group, instance), [instance.type], [instance.zone], snapshot)


def instance_market(group: Group, instance: Instance, snapshot: Snapshot) -> Market:
    return group_market(_as_bought(group, instance), snapshot)


def group_market(group: Group, snapshot: Snapshot) -> Market:
    if is_prepaid(group.reservation, snapshot):
        return Market.RESERVED
    return Market.SPOT if group.spot else Market.ON_DEMAND


def _as_bought(group: Group, instance: Instance) -> Group:
    """Return the group with the instance's own market, since one with an on-demand base has instances of both."""
    spot = group.spot and not group.mixes_markets if instance.spot is None else instance.spot
    if (spot, instance.reservation) == (group.spot, group.reservation):
        return group
    return replace(group, spot=spot, reservation=instance.reservation)
