"""The JSON form of a plan. docs/interface.md gives the format."""

import json
from dataclasses import fields
from typing import Any

from gpuscaler.model.actions import Action
from gpuscaler.model.costs import Costs, NodeCost
from gpuscaler.model.pause import Pause
from gpuscaler.model.plan import GroupReport, Plan
from gpuscaler.model.resources import format_quantity
from gpuscaler.model.why import Why
from gpuscaler.parsing.fields import rfc3339

VERSION = 1
_INTERNAL = ("why", "despite", "grounds", "records_notice", "cost")


def plan_document(plan: Plan) -> dict[str, Any]:
    return {
        "version": VERSION,
        **({"pause": _pause(plan.pause)} if plan.pause else {}),
        "groups": [_group(group) for group in plan.groups],
        "actions": [_action(action) for action in plan.actions],
        "pods": [{"name": pod.name, "verdict": pod.verdict, "group": pod.group, **_why(pod.why)} for pod in plan.pods],
        "nodes": [
            {
                "instance": node.instance,
                "name": node.name,
                "group": node.group,
                "state": node.state,
                "outdated": bool(node.outdated),
                **_node_cost(node.cost),
                **_why(node.why),
            }
            for node in plan.nodes
        ],
        "findings": [
            {"subject": finding.subject, "severity": finding.severity, **_why(finding.why)} for finding in plan.findings
        ],
        "costs": costs_document(plan.costs),
    }


def plan_json(plan: Plan) -> str:
    """Render the plan with one row per line, which suits grep and diff as well as jq."""
    sections = plan_document(plan)
    blocks = [f'  "version": {sections.pop("version")}']
    if "pause" in sections:
        blocks.append(f'  "pause": {json.dumps(sections.pop("pause"))}')
    costs = sections.pop("costs")
    for name, rows in sections.items():
        body = ",".join(f"\n    {json.dumps(row)}" for row in rows)
        blocks.append(f'  "{name}": [{body}\n  ]' if rows else f'  "{name}": []')
    blocks.append(f'  "costs": {json.dumps(costs)}')
    return "{\n" + ",\n".join(blocks) + "\n}"


def costs_document(costs: Costs) -> dict[str, Any]:
    return {
        "hourly": figure(costs.hourly),
        "unallocated": figure(costs.unallocated),
        "namespaces": {name: figure(usage.hourly) for name, usage in costs.namespaces.items()},
    }


def figure(value: float) -> float:
    """Round away the error of binary fractions."""
    return round(float(value), 6)


def _node_cost(cost: NodeCost) -> dict[str, Any]:
    return {
        "hourlyPrice": cost.hourly,
        "priceStandIn": cost.stand_in or None,
        "market": cost.market,
        "devicesInUse": figure(cost.held.devices),
        "devices": cost.devices,
        "pods": list(cost.pods),
    }


def _pause(pause: Pause) -> dict[str, Any]:
    return {"until": rfc3339(pause.until) if pause.until else None, "removalsOnly": pause.removals_only}


def _group(group: GroupReport) -> dict[str, Any]:
    node_template = group.node_template
    return {
        "name": group.name,
        "mode": group.mode,
        "instanceTypes": group.types,
        "size": group.size,
        "maxSize": group.maximum,
        "hourlyPrice": group.hourly_price,
        "priceStandIn": group.stand_in or None,
        "market": group.market,
        "allocatable": {name: format_quantity(name, value) for name, value in sorted(node_template.allocatable.items())}
        if node_template
        else {},
        "devices": dict(node_template.published) if node_template else {},
        "labels": dict(sorted(node_template.labels.items())) if node_template else {},
        "daemonSets": {name: format_quantity(name, value) for name, value in sorted(node_template.daemons.items())}
        if node_template
        else {},
        "sources": dict(sorted(node_template.sources.items())) if node_template else {},
        "taints": [str(taint) for taint in node_template.taints] if node_template else [],
    }


def _action(action: Action) -> dict[str, Any]:
    own = {field.name: getattr(action, field.name) for field in fields(action) if field.name not in _INTERNAL}
    return {"kind": action.kind, **own, **_why(action.why)}


def _why(why: Why) -> dict[str, str]:
    return {"reason": why.reason, "message": why.text}
