"""Instance types: from DescribeInstanceTypes, or from the dated copy in the package."""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cache
from importlib.resources import files

from gpuscaler.model.group import InstanceType
from gpuscaler.wire.fields import Json, integer, part, parts, required, text, texts

BUNDLED = files("gpuscaler.aws") / "catalogue.csv"
PRICE_COLUMN = "usd_per_hour"


@dataclass(frozen=True)
class Catalogue:
    types: Mapping[str, InstanceType]
    prices: Mapping[str, float]
    """On demand, for Linux, in us-east-1."""


@cache
def bundled() -> Catalogue:
    return read_catalogue(BUNDLED.read_text(encoding="utf-8").splitlines())


def read_catalogue(lines: Iterable[str]) -> Catalogue:
    columns = [(field.name, field.type) for field in fields(InstanceType) if callable(field.type)]
    types, prices = {}, {}
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        types[row["name"]] = InstanceType(**{name: kind(row[name]) for name, kind in columns if row[name]})
        if row[PRICE_COLUMN]:
            prices[row["name"]] = float(row[PRICE_COLUMN])
    return Catalogue(types, prices)


def parse_instance_type(item: Json) -> InstanceType:
    network = part(item, "NetworkInfo")
    default_card = [
        card
        for card in parts(network, "NetworkCards")
        if integer(card, "NetworkCardIndex") == integer(network, "DefaultNetworkCardIndex")
    ]
    interfaces = integer(next(iter(default_card), network), "MaximumNetworkInterfaces")
    gpus, neurons = parts(part(item, "GpuInfo"), "Gpus"), parts(part(item, "NeuronInfo"), "NeuronDevices")
    device = next(iter((*neurons, *gpus)), {})
    maker = "AWS" if neurons else text(device, "Manufacturer").replace("Annapurna", "AWS")
    architectures = texts(part(item, "ProcessorInfo"), "SupportedArchitectures")
    return InstanceType(
        name=required(item, "InstanceType"),
        arch="arm64" if any(each.startswith("arm64") for each in architectures) else "amd64",
        vcpus=integer(part(item, "VCpuInfo"), "DefaultVCpus", None),
        memory_mib=integer(part(item, "MemoryInfo"), "SizeInMiB", None),
        eni_pods=interfaces * (integer(network, "Ipv4AddressesPerInterface") - 1) + 2,
        maker=maker,
        model=text(device, "Name"),
        # A fractional GPU has a Count of 0.
        devices=integer(device, "Count") or integer(device, "LogicalGpuCount"),
        device_memory_mib=integer(part(device, "MemoryInfo"), "SizeInMiB"),
        device_cores=integer(part(device, "CoreInfo"), "Count"),
        device_share=float(device.get("GpuPartitionSize") or 1),
        efa_interfaces=integer(part(network, "EfaInfo"), "MaximumEfaInterfaces"),
        local_disk_gb=integer(part(item, "InstanceStorageInfo"), "TotalSizeInGB"),
    )
