"""Reads the saved output of `aws ec2 describe-spot-price-history` into the state's prices."""

import math
from collections.abc import Iterable
from datetime import datetime

from gpuscaler.errors import InputError
from gpuscaler.model.state import Fact, State, price_key
from gpuscaler.parsing.fields import Json, get_required, get_str, get_time

_LINUX = ("Linux/UNIX", "Linux/UNIX (Amazon VPC)")


def spot_price(point: Json) -> tuple[datetime, str, float]:
    """Return a price's time, its key in the state, and its amount."""
    name, zone = get_required(point, "InstanceType"), get_required(point, "AvailabilityZone")
    try:
        price = float(str(point.get("SpotPrice")))
    except ValueError:
        price = math.nan
    if not (at := get_time(point, "Timestamp")) or not 0 < price < math.inf:
        raise InputError(f"the spot price of {name} in {zone} needs a Timestamp, and a SpotPrice such as 0.2104")
    return at, price_key(name, zone), price


def with_spot_prices(state: State, history: Iterable[Json], now: datetime) -> State:
    """Return the state with the Linux price that was in force at `now`, or else the first one after it."""
    points = [spot_price(point) for point in history if get_str(point, "ProductDescription") in _LINUX]
    points.sort(key=lambda point: (point[0] <= now, -abs(now - point[0]), point[2]))
    facts = {key: Fact(value=price, next_check=now) for _, key, price in points}
    return state.but(facts={**state.facts, **facts}) if facts else state
