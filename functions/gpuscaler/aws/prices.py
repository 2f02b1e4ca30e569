"""Live prices. They are kept in the state and refreshed after acting, so no launch waits for the Pricing API."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from gpuscaler.aws.clients import Aws, calling
from gpuscaler.errors import UnavailableError
from gpuscaler.log import logger
from gpuscaler.model.group import Group
from gpuscaler.model.state import Price, price_key

ON_DEMAND_LIFE = timedelta(hours=24)
SPOT_LIFE = RETRY_AFTER = timedelta(minutes=15)

_LINUX_ON_DEMAND = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
    "tenancy": "Shared",
}


def refreshed_prices(
    aws: Aws,
    groups: Sequence[Group],
    known: Mapping[str, Price],
    now: datetime,
    in_time: Callable[[], bool] = lambda: True,
) -> dict[str, Price]:
    """The prices that these groups need. One that cannot be had keeps its last good figure."""
    wanted = {(name, "") for group in groups for name in group.types}
    wanted |= {(name, zone) for group in groups if group.spot for name in group.types for zone in group.zones}
    prices, failed = {}, set()
    for name, zone in sorted(wanted):
        key, market = price_key(name, zone), "spot" if zone else "on-demand"
        old = known.get(key, Price(usd=None, next_check=now))
        prices[key] = old
        if old.next_check > now or not (market in failed or in_time()):
            continue
        prices[key] = old.but(next_check=now + RETRY_AFTER)
        if market in failed:
            continue
        try:
            usd = _spot_price(aws, name, zone, now) if zone else _on_demand_price(aws, name)
        except UnavailableError as error:
            logger.warning(f"keeping the last known {market} prices: {error}")
            failed.add(market)
            continue
        prices[key] = Price(usd=usd or old.usd, next_check=now + (SPOT_LIFE if zone else ON_DEMAND_LIFE))
    return prices


def on_demand_prices(aws: Aws, **terms: str) -> Iterator[tuple[str, float]]:
    terms = {"regionCode": aws.session.region_name} | _LINUX_ON_DEMAND | terms
    with calling("reading on-demand prices"):
        for page in aws.pricing.get_paginator("get_products").paginate(
            ServiceCode="AmazonEC2",
            Filters=[{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()],
        ):
            for product in page.get("PriceList", ()):
                yield from _hourly_prices(product)


def _hourly_prices(product: str) -> list[tuple[str, float]]:
    """A product of an unexpected form has no price, and a bundled one stands in."""
    try:
        fields = json.loads(product)
        name = fields["product"]["attributes"]["instanceType"]
        dimensions = [
            each for term in fields["terms"]["OnDemand"].values() for each in term["priceDimensions"].values()
        ]
        return [(name, usd) for each in dimensions if (usd := float(each["pricePerUnit"]["USD"])) > 0]
    except (ValueError, KeyError, TypeError, AttributeError):
        return []


def _on_demand_price(aws: Aws, name: str) -> float | None:
    return min((usd for _, usd in on_demand_prices(aws, instanceType=name)), default=None)


def _spot_price(aws: Aws, name: str, zone: str, now: datetime) -> float | None:
    with calling("reading spot prices"):
        pages = aws.ec2.get_paginator("describe_spot_price_history").paginate(
            Filters=[{"Name": "instance-type", "Values": [name]}],
            AvailabilityZone=zone,
            ProductDescriptions=["Linux/UNIX", "Linux/UNIX (Amazon VPC)"],
            StartTime=now,
        )
        history = [(each["Timestamp"], float(each["SpotPrice"])) for page in pages for each in page["SpotPriceHistory"]]
    return max(history)[1] if history else None
