"""What can be launched: a group for each instance type, whose nodes turn out just as `decide` predicts them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from operator import le

from gpuscaler.aws.catalogue import bundled
from gpuscaler.decide.pipeline import decide
from gpuscaler.errors import InputError
from gpuscaler.model import well_known
from gpuscaler.model.bootstrap import NodeBootstrap
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import Group, Mode
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.resources import CPU, MEMORY, MIB, NVIDIA_GPU, PODS
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Account, Cluster, Snapshot
from gpuscaler.parsing.text import one_line
from gpuscaler.simulate.gpu_models import nvidia_types
from gpuscaler.simulate.workload import Job

DEFAULT_TYPES = (
    *(f"{family}.{size}xlarge" for family in ("g4dn", "g6") for size in ("", 2, 4, 8, 12)),
    *("g4dn.metal", "g6.48xlarge"),
)
DIMENSIONS = (NVIDIA_GPU, CPU, MEMORY, PODS)
EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
ZONE = "us-east-1a"
_MAXIMUM = 10_000

Size = tuple[int, ...]
"""An amount of each of the dimensions."""


def size_of(job: Job, slices: int) -> Size:
    return job.devices(slices), job.cpu_milli, job.memory_mib * MIB, 1


def fits(size: Size, room: Size) -> bool:
    return all(map(le, size, room))


@dataclass(frozen=True, eq=False)
class Offer:
    """A group of one instance type, with the room, the physical GPUs and the hourly price of one of its nodes."""

    group: Group
    node_template: NodeTemplate
    room: Size
    gpus: int
    price: float

    @property
    def slices(self) -> int:
        return self.room[0] // self.gpus

    @property
    def type(self) -> str:
        return self.group.types[0]

    def holds(self, job: Job, size: Size) -> bool:
        """Return whether an empty node takes the job. With time-slicing, a container may get only one device."""
        return (
            fits(size, self.room)
            and (job.types is None or self.type in job.types)
            and (size[0] <= 1 or NVIDIA_GPU not in self.node_template.one_at_most)
        )

    @property
    def name(self) -> str:
        return self.group.name


def offers_of(types: Sequence[str], slices: int, spot: bool = False) -> list[Offer]:
    """Build an offer for each instance type, with the node that `decide` predicts for it."""
    return _offers(tuple(_group(name, slices, spot) for name in dict.fromkeys(types)))


def default_offers(jobs: Sequence[Job], slices: int, spot: bool = False) -> list[Offer]:
    """Build the default offers, and add the cheapest type that holds each job which they do not."""
    offers, catalogue = offers_of(DEFAULT_TYPES, slices, spot), bundled()
    shapes = {(size_of(job, slices), job.types): job for job in jobs}
    unheld = [(job, size) for (size, _), job in shapes.items() if not any(each.holds(job, size) for each in offers)]
    if not unheld:
        return offers
    names = [name for name in nvidia_types() if name in catalogue.prices and catalogue.types[name].device_share == 1]
    # A trace does not say whether its images are built for Arm.
    others = sorted(
        offers_of(names, slices, spot), key=lambda each: (catalogue.types[each.type].arch != "amd64", each.price)
    )
    needed = {next((each for each in others if each.holds(job, size)), None) for job, size in unheld}
    return offers + [each for each in others if each in needed]


def offers_from(groups: Sequence[Group]) -> list[Offer]:
    """Build an offer for each group that gpuscaler would launch, and that has whole GPUs and a list price.

    A trace's jobs tolerate every taint, and the model has no reservations.
    """
    catalogue = bundled()
    modelled = tuple(
        replace(
            group,
            bootstraps=tuple(replace(bootstrap, taints=()) for bootstrap in group.bootstraps),
            reservation="",
            first_reservation="",
            reserved_only=False,
        )
        for group in groups
        if group.mode is Mode.SCALE
        and group.types[0] in catalogue.prices
        and catalogue.types[group.types[0]].device_share == 1
    )
    return [offer for offer in _offers(modelled) if offer.room[0]]


def _offers(groups: tuple[Group, ...]) -> list[Offer]:
    catalogue = bundled()
    plan = decide(Snapshot(EPOCH, Cluster(), Account(groups, catalogue.types, catalogue.prices)), Settings())
    node_templates = {report.name: report.node_template for report in plan.groups}
    offers = []
    for group in groups:
        if not (node_template := node_templates[group.name]):
            raise InputError(f"the nodes of {group.name} cannot be predicted")
        room = tuple(node_template.room.get(name, 0) for name in DIMENSIONS)
        kind = catalogue.types[group.types[0]]
        offers.append(Offer(group, node_template, room, kind.devices, catalogue.prices[kind.name]))
    return offers


def _group(name: str, slices: int, spot: bool) -> Group:
    kind = bundled().types.get(name)
    if not kind or kind.maker != "NVIDIA" or kind.device_share < 1 or name not in bundled().prices:
        raise InputError(f"{one_line(name, 40)!r} is not a type with whole NVIDIA GPUs and a price, such as g6.xlarge")
    tags = {well_known.CLUSTER_TAG: "simulated", well_known.MODE_TAG: Mode.SCALE.value}
    tags[well_known.RESOURCE_TAG + NVIDIA_GPU] = str(kind.devices * slices)
    return Group(
        name,
        0,
        _MAXIMUM,
        0,
        (ZONE,),
        FrozenDict(tags),
        types=(name,),
        bootstraps=(NodeBootstrap(),),
        revision="1",
        spot=spot,
    )
