"""Reads prices, quotas and zone offerings.

They are stored in the state and refreshed after acting, so no launch waits.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from gpuscaler.aws.clients import Aws, aws_errors
from gpuscaler.errors import UnavailableError
from gpuscaler.log import logger
from gpuscaler.model.failures import quota_of
from gpuscaler.model.group import Group
from gpuscaler.model.state import Fact, price_key, quota_key, zones_key

SELDOM = timedelta(hours=24)
OFTEN = timedelta(minutes=15)

_LINUX_ON_DEMAND = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
    "tenancy": "Shared",
}


class _Question(NamedTuple):
    api: str
    life: timedelta
    ask: Callable[[], float | list[str] | None]


def refreshed_facts(
    aws: Aws, groups: Sequence[Group], known: Mapping[str, Fact], now: datetime, in_time: Callable[[], bool]
) -> dict[str, Fact]:
    """Refresh the prices, quotas and offerings that the groups need. One that cannot be read keeps its last value."""
    facts, failed = {}, set()
    for key, (api, life, ask) in sorted(_questions(aws, groups, now).items()):
        facts[key] = old = known.get(key, Fact(value=None, next_check=now))
        if old.next_check > now or not (api in failed or in_time()):
            continue
        facts[key] = old.but(next_check=now + OFTEN)
        try:
            if api not in failed:
                value = ask()
                facts[key] = Fact(value=old.value if value is None else value, next_check=now + life)
        except UnavailableError as error:
            logger.warning(f"keeping the last known {api}: {error}")
            failed.add(api)
    return facts


def _questions(aws: Aws, groups: Sequence[Group], now: datetime) -> dict[str, _Question]:
    questions = {}
    for group, name in ((owner, name) for owner in groups for name in owner.types):
        questions[price_key(name)] = _Question("on-demand prices", SELDOM, partial(_on_demand_price, aws, name))
        questions[zones_key(name)] = _Question("zone offerings", SELDOM, partial(_zones, aws, name))
        for zone in group.zones if group.spot else ():
            questions[price_key(name, zone)] = _Question(
                "spot prices", OFTEN, partial(_spot_price, aws, name, zone, now)
            )
        if quota := quota_of(name, group.spot):
            questions[quota_key(quota.code)] = _Question("quotas", OFTEN, partial(_quota, aws, quota.code))
    return questions


def _zones(aws: Aws, name: str) -> list[str]:
    with aws_errors("reading zone offerings"):
        pages = aws.ec2.get_paginator("describe_instance_type_offerings").paginate(
            LocationType="availability-zone", Filters=[{"Name": "instance-type", "Values": [name]}]
        )
        return sorted(offering["Location"] for page in pages for offering in page["InstanceTypeOfferings"])


def _quota(aws: Aws, code: str) -> float | None:
    with aws_errors(f"reading the quota {code}"):
        return aws.quotas.get_service_quota(ServiceCode="ec2", QuotaCode=code).get("Quota", {}).get("Value")


def on_demand_prices(aws: Aws, **terms: str) -> Iterator[tuple[str, float]]:
    terms = {"regionCode": aws.session.region_name} | _LINUX_ON_DEMAND | terms
    with aws_errors("reading on-demand prices"):
        for page in aws.pricing.get_paginator("get_products").paginate(
            ServiceCode="AmazonEC2",
            Filters=[{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()],
        ):
            for product in page.get("PriceList", ()):
                yield from _hourly_prices(product)


def _hourly_prices(product: str) -> list[tuple[str, float]]:
    """Parse a Price List product. One of an unexpected form gives no price, so the bundled price is used."""
    try:
        fields = json.loads(product)
        name = fields["product"]["attributes"]["instanceType"]
        dimensions = [
            dimension for term in fields["terms"]["OnDemand"].values() for dimension in term["priceDimensions"].values()
        ]
        return [(name, usd) for dimension in dimensions if (usd := float(dimension["pricePerUnit"]["USD"])) > 0]
    except (ValueError, KeyError, TypeError, AttributeError):
        return []


def _on_demand_price(aws: Aws, name: str) -> float | None:
    return min((usd for _, usd in on_demand_prices(aws, instanceType=name)), default=None)


def _spot_price(aws: Aws, name: str, zone: str, now: datetime) -> float | None:
    with aws_errors("reading spot prices"):
        pages = aws.ec2.get_paginator("describe_spot_price_history").paginate(
            Filters=[{"Name": "instance-type", "Values": [name]}],
            AvailabilityZone=zone,
            ProductDescriptions=["Linux/UNIX", "Linux/UNIX (Amazon VPC)"],
            StartTime=now,
        )
        history = [
            (point["Timestamp"], float(point["SpotPrice"])) for page in pages for point in page["SpotPriceHistory"]
        ]
    return max(history)[1] if history else None
