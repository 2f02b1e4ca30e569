"""What is paid for and does no work.

No dollar is listed twice: a pod has its share of its node, the node has what no pod holds, and a reservation has the
places that no instance fills.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gpuscaler.decide.pipeline import Stages
from gpuscaler.decide.report.stalled_pods import Stalled, stalled_pods
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.pricing import price_of, stand_in
from gpuscaler.decide.view.reservations import reserved_places
from gpuscaler.model.costs import NodeCost
from gpuscaler.model.formatting import pluralize
from gpuscaler.model.group import Group
from gpuscaler.model.plan import NodeState
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.status.unallocated import Causes
from gpuscaler.status.workloads import workload_of

_ROUNDING = 1e-6


@dataclass(frozen=True, slots=True)
class Waste:
    kind: str
    subject: str
    hourly: float | None
    stand_ins: tuple[str, ...]
    devices: float
    message: str
    command: tuple[str, ...]


def find_waste(stages: Stages, costs: Mapping[str, NodeCost]) -> list[Waste]:
    """Return the waste, dearest first."""
    found = (*_of_pods(stages.view, costs), *_of_nodes(stages, costs), *_of_reservations(stages.view.snapshot))
    return sorted(found, key=lambda each: (-(each.hourly or 0), -each.devices, each.subject))


def _of_pods(view: ClusterView, costs: Mapping[str, NodeCost]) -> Iterator[Waste]:
    """Yield one entry for the pods of a workload that are in the same state."""
    alike: dict[tuple[str, str, str], list[Stalled]] = defaultdict(list)
    for each in stalled_pods(view, costs):
        alike[each.pod.namespace, workload_of(each.pod), each.state].append(each)
    for (_, workload, state), pods in alike.items():
        first, nodes = pods[0], [costs[each.node_view.instance.id] for each in pods]
        others = f", like {pluralize(len(pods) - 1, 'more pod')} of {workload}" if pods[1:] else ""
        yield Waste(
            kind="not-running",
            subject=f"pod/{first.pod.key}",
            hourly=None if all(node.hourly is None for node in nodes) else sum(each.usage.hourly for each in pods),
            stand_ins=tuple(sorted({node.stand_in for node in nodes} - {""})),
            devices=sum(each.usage.devices for each in pods),
            message=f"{state} {first.extent}{others}",
            command=first.command,
        )


def _of_nodes(stages: Stages, costs: Mapping[str, NodeCost]) -> Iterator[Waste]:
    """Yield what no pod holds of each node that is past its start."""
    causes = Causes(stages)
    for group in stages.view.groups:
        for node in group.nodes:
            cost = costs[node.instance.id]
            free = cost.unallocated
            is_free = max(free.hourly, free.devices) > _ROUNDING or (cost.hourly is None and not cost.pods)
            if is_free and node.state is not NodeState.STARTING:
                kind, message, command = causes.of(group, node)
                price, stand_ins = None if cost.hourly is None else free.hourly, tuple(filter(None, [cost.stand_in]))
                yield Waste(kind, f"node/{node.name}", price, stand_ins, free.devices, message, command)


def _of_reservations(snapshot: Snapshot) -> Iterator[Waste]:
    for name, places in reserved_places(snapshot).items():
        reservation = snapshot.account.reservations[name]
        if places <= 0 or reservation.state != "active" or reservation.has_ended(snapshot.now):
            continue
        on_demand = Group(name, 0, 0, 0), [reservation.type], [reservation.zone], snapshot
        price, hardware = price_of(*on_demand), snapshot.account.instance_types.get(reservation.type)
        used, flag = reservation.total - places, f"--capacity-reservation-id={name}"
        lead = f"{places} of its {reservation.total} {reservation.type} {'is' if places == 1 else 'are'} unused"
        release = ("modify-capacity-reservation", flag, f"--instance-count={used}")
        waste = Waste(
            kind="reservation",
            subject=name,
            hourly=None if price is None else price * places,
            stand_ins=tuple(filter(None, [stand_in(*on_demand)])),
            devices=hardware.devices * places if hardware else 0,
            message=f"{lead}, and billed beside the fleet. What you release may not be there to reserve again",
            command=("aws", "ec2", *(release if used else ("cancel-capacity-reservation", flag))),
        )
        if reservation.block:
            waste = replace(
                waste,
                stand_ins=("the on-demand price, for a Capacity Block",),
                message=f"{lead}. A Capacity Block is paid in advance, so only more work makes use of it",
                command=("aws", "ec2", "describe-capacity-reservations", f"--capacity-reservation-ids={name}"),
            )
        yield waste
