"""Log what the fleet costs and who holds its devices, for the dashboard and for `history`.

A line holds the whole present and no changes, so it needs no stored state, and one that is lost spoils no other.
"""

from collections import Counter
from datetime import timedelta

from gpuscaler.log import logger
from gpuscaler.model import usage_line
from gpuscaler.model.costs import Costs, Usage
from gpuscaler.model.formatting import hourly
from gpuscaler.model.plan import Plan
from gpuscaler.model.resources import CPU, GIB, MEMORY
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.usage_line import LONGEST_GAP, MAX_NAMESPACES, MAX_SHAPES, OTHERS, UNALLOCATED
from gpuscaler.model.well_known import CLUSTER_TAG
from gpuscaler.parsing.fields import Json


def log_usage(snapshot: Snapshot, plan: Plan, cluster: str | None) -> None:
    tagged = (group.tags.get(CLUSTER_TAG, "") for group in snapshot.account.groups)
    last = snapshot.state.finished
    span = snapshot.now - last.began if last else timedelta()
    shapes = sorted(_shapes(snapshot, plan).items(), key=lambda item: (-item[0][1] * item[1], item[0]))
    line = {
        "version": usage_line.VERSION,
        "cluster": cluster or next(tagged, ""),
        "at": snapshot.now.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "seconds": round(span.total_seconds(), 3) if timedelta() <= span <= LONGEST_GAP else 0,
        "costs": _cost_rows(plan.costs),
        "unpriced": plan.costs.unpriced,
        "pods": [[*shape, count] for shape, count in shapes[:MAX_SHAPES]],
        "morePods": sum(count for _, count in shapes[MAX_SHAPES:]),
    }
    logger.info(f"the fleet costs {hourly(plan.costs.hourly)}", extra={usage_line.KEY: line})


def _cost_rows(costs: Costs) -> list[Json]:
    """List the dearest namespaces, then the rest as one, then what no pod holds. The rows add up to the whole."""
    rows = sorted(costs.namespaces.items(), key=lambda item: (-item[1].hourly, -item[1].devices, item[0]))
    free = Usage(costs.unallocated, max(0, costs.devices - sum(usage.devices for _, usage in rows)))
    if rest := rows[MAX_NAMESPACES:]:
        rows[MAX_NAMESPACES:] = [(OTHERS, sum((usage for _, usage in rest), Usage()))]
    return [
        {"namespace": name, "hourly": round(usage.hourly, 6), "gpus": round(usage.devices, 4)}
        for name, usage in (*rows, (UNALLOCATED, free))
    ]


def _shapes(snapshot: Snapshot, plan: Plan) -> Counter[tuple[str, float, float, float, str]]:
    """Count the pods that hold devices, by namespace, GPUs, CPUs, GiB of memory and the model of their GPU."""
    types = snapshot.account.instance_types
    instances = (instance for group in snapshot.account.groups for instance in group.instances)
    models = {instance.id: types[instance.type].model for instance in instances if instance.type in types}
    held = {
        key: (usage.devices, models.get(node.instance, ""))
        for node in plan.nodes
        for key, usage in node.cost.pods.items()
        if usage.devices
    }
    shapes = Counter[tuple[str, float, float, float, str]]()
    for pod in snapshot.cluster.pods:
        if pod.node and pod.key in held:
            (gpus, model), requests = held[pod.key], pod.requirements.requests
            # Rounding a share up could keep the slices of one GPU from fitting on it again.
            share = int(gpus * 10**6 + 0.01) / 10**6
            shapes[
                pod.namespace, share, requests.get(CPU, 0) / 1000, round(requests.get(MEMORY, 0) / GIB, 4), model
            ] += 1
    return shapes
