"""Rewrite the bundled catalogue of instance types and prices.

    python scripts/refresh_catalogue.py                  from AWS, with your credentials
    python scripts/refresh_catalogue.py --types FILE --prices FILE --date 2026-07-20

--types is the output of `aws ec2 describe-instance-types`; --prices is a CSV of instance_type and usd_per_hour.
A type that the source no longer lists is kept, since groups of it may still run.
"""

import argparse
import csv
import json
from collections.abc import Iterable
from dataclasses import astuple, fields
from pathlib import Path

import boto3

from gpuscaler.aws.catalogue import BUNDLED, PRICE_COLUMN, Catalogue, bundled, parse_instance_type
from gpuscaler.aws.clients import Aws
from gpuscaler.aws.prices_and_quotas import on_demand_prices
from gpuscaler.clock import Clock
from gpuscaler.model.group import InstanceType
from gpuscaler.parsing.fields import Json

REGION = "us-east-1"


def write(catalogue: Catalogue, date: str, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write(f"# EC2 instance types, and AWS list prices for Linux on demand in {REGION} on {date}\n")
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow([*(field.name for field in fields(InstanceType)), PRICE_COLUMN])
        for name, kind in sorted(catalogue.types.items()):
            rows.writerow([*astuple(kind), catalogue.prices.get(name, "")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--types", type=Path)
    parser.add_argument("--prices", type=Path)
    parser.add_argument("--date", default=str(Clock().now().date()))
    parser.add_argument("--output", type=Path, default=Path(str(BUNDLED)))
    arguments = parser.parse_args()
    aws = Aws(boto3.Session(region_name=REGION))

    items: Iterable[Json]
    if arguments.types:
        items = json.loads(arguments.types.read_bytes())["InstanceTypes"]
    else:
        items = [
            item
            for page in aws.ec2.get_paginator("describe_instance_types").paginate()
            for item in page["InstanceTypes"]
        ]
    if arguments.prices:
        rows = csv.DictReader(arguments.prices.read_text(encoding="utf-8-sig").splitlines())
        prices = {row["instance_type"]: float(row[PRICE_COLUMN]) for row in rows}
    else:
        prices = dict(on_demand_prices(aws))

    old = bundled()
    types = {**old.types, **{parsed.name: parsed for parsed in map(parse_instance_type, items)}}
    write(Catalogue(types, {**old.prices, **prices}), arguments.date, arguments.output)


if __name__ == "__main__":
    main()
