"""Gathers a cluster's status, and writes it as JSON. docs/status.md gives the format."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from gpuscaler.decide.pipeline import run_stages
from gpuscaler.decide.report.consolidation import savings_by_level
from gpuscaler.decide.report.costs import fleet_costs, node_costs
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.model.costs import Costs, Market, NodeCost, Usage
from gpuscaler.model.group import Mode
from gpuscaler.model.plan import NodeState
from gpuscaler.model.plan_format import costs_document, figure
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.parsing.fields import rfc3339
from gpuscaler.status.startup import Phase, startup_phases
from gpuscaler.status.waste import Waste, find_waste
from gpuscaler.status.workloads import workload_of

VERSION = 1


class GroupCost(NamedTuple):
    """A group's running instances in one market."""

    name: str
    mode: Mode
    market: Market
    nodes: int
    costs: Costs
    stand_ins: tuple[str, ...]


class WorkloadCost(NamedTuple):
    namespace: str
    name: str
    pods: int
    usage: Usage


@dataclass(frozen=True)
class Status:
    """Each list has its dearest entry first."""

    at: datetime
    opted_in: int
    """How many groups have opted in, with or without instances."""
    costs: Costs
    groups: list[GroupCost]
    workloads: list[WorkloadCost]
    waste: list[Waste]
    starting: Usage
    """The part of what is unallocated that is on nodes that are starting, and so is not waste."""
    advice: list[str]
    unreadable: list[str]
    """Why pods may be missing from the split."""
    phases: list[Phase]


def status_of(snapshot: Snapshot, settings: Settings) -> Status:
    stages = run_stages(snapshot, settings)
    view, costs = stages.view, node_costs(stages.view)
    starting = (costs[node.instance.id].unallocated for node in view.nodes if node.state is NodeState.STARTING)
    unreadable = [
        f"{item.kind} {item.name} cannot be read: {item.cause}"
        for item in (*snapshot.cluster.unreadable, *snapshot.account.unreadable)
    ]
    if snapshot.cluster.dra_unread:
        unreadable.insert(0, f"claimed devices count as unallocated: {snapshot.cluster.dra_unread}")
    if not snapshot.cluster.pods and any(node.node for node in view.nodes):
        unreadable.insert(
            0, "no pod was found, so every node looks idle; add the output of kubectl get pods -A -o json"
        )
    return Status(
        at=snapshot.now,
        opted_in=len(view.groups),
        costs=fleet_costs(costs.values()),
        groups=sorted(_groups(view, costs), key=lambda each: (-each.costs.hourly, -each.costs.devices, each.name)),
        workloads=sorted(_workloads(view, costs), key=lambda each: (-each.usage.hourly, -each.usage.devices, each[:2])),
        waste=find_waste(stages, costs),
        starting=sum(starting, Usage()),
        advice=[finding.why.message for finding in savings_by_level(stages.growth)],
        unreadable=unreadable,
        phases=startup_phases(view.nodes),
    )


def _groups(view: ClusterView, costs: Mapping[str, NodeCost]) -> Iterable[GroupCost]:
    for group in view.groups:
        by_market = defaultdict(list)
        for cost in (costs[node.instance.id] for node in group.nodes if node.instance.billed):
            by_market[cost.market].append(cost)
        for market, nodes in by_market.items():
            stand_ins = tuple(sorted({node.stand_in for node in nodes} - {""}))
            yield GroupCost(group.name, group.asg.mode, market, len(nodes), fleet_costs(nodes), stand_ins)


def _workloads(view: ClusterView, costs: Mapping[str, NodeCost]) -> Iterable[WorkloadCost]:
    held = defaultdict(list)
    for node in view.nodes:
        for pod in node.pods:
            if usage := costs[node.instance.id].pods.get(pod.key):
                held[pod.namespace, workload_of(pod)].append(usage)
    return (WorkloadCost(*key, len(usages), sum(usages, Usage())) for key, usages in held.items())


def status_document(status: Status) -> dict[str, Any]:
    return {
        "version": VERSION,
        "at": rfc3339(status.at),
        "costs": costs_document(status.costs),
        **_devices(status.costs),
        "groups": [
            {"name": each.name, "mode": each.mode, "market": each.market, "nodes": each.nodes}
            | {"hourly": figure(each.costs.hourly), "priceStandIns": each.stand_ins, **_devices(each.costs)}
            for each in status.groups
        ],
        "workloads": [
            {"namespace": each.namespace, "name": each.name, "pods": each.pods, **_usage(each.usage)}
            for each in status.workloads
        ],
        "waste": [
            {
                "kind": each.kind,
                "subject": each.subject,
                "hourly": None if each.hourly is None else figure(each.hourly),
                "priceStandIns": each.stand_ins,
                "devices": figure(each.devices),
                "message": each.message,
                "command": shlex.join(each.command),
            }
            for each in status.waste
        ],
        "starting": _usage(status.starting),
        "startup": {
            each.name: {"median": _seconds(each.median), "longest": _seconds(each.longest), "nodes": each.nodes}
            for each in status.phases
        },
        "advice": status.advice,
        "unreadable": status.unreadable,
    }


def _devices(costs: Costs) -> dict[str, float]:
    return {"devicesInUse": figure(costs.devices_in_use), "devices": costs.devices, "unpricedNodes": costs.unpriced}


def _usage(usage: Usage) -> dict[str, float]:
    return {"hourly": figure(usage.hourly), "devices": figure(usage.devices)}


def _seconds(span: timedelta | None) -> float | None:
    return None if span is None else span.total_seconds()
