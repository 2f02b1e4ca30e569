"""How fast pods may be moved, for an upgrade or to save money."""

from math import ceil

from gpuscaler.sim.api_server import is_ready
from tests.builders import seconds
from tests.faults.checks.check import Check
from tests.faults.fleet import CLOSED_WINDOW
from tests.faults.world import gpus_of, is_leaving, is_work, name_of

_STEP_UNDER_WAY = seconds(40)


def _is_closed(node):
    return is_leaving(node, "outdated") or is_leaving(node, "consolidation")


class EveryMoveKeepsItsBudgets(Check):
    """The `disruptionBudgets` and the PodDisruptionBudgets, and for an upgrade, room for each evicted pod."""

    def before_node_write(self, method, node, body):
        world = self.world
        if not _is_closed(body) or _is_closed(node):
            return
        self._require_an_open_window(f"{name_of(node)} is closed")
        this, budgets = world.instance_under(name_of(node)), world.fleet.budgets
        # A node that gives way stays closed if the call that opens it fails.
        if not this or not world.invocation.is_clean:
            return
        for budget in [each for each in budgets if each["nodes"]] or [{"nodes": "10%"}]:
            covered = [each for each in world.instances() if budget.get("groups") in (None, each.pool.name)]
            closed = {each.id for each in covered if each.in_service and _is_closed(each.node)}
            count, nodes = len(closed - world.meant_to_go()) + 1, budget["nodes"]
            allowed = nodes if isinstance(nodes, int) else ceil(len(covered) * int(nodes[:-1]) / 100)
            self.require(this not in covered or count <= allowed, f"9: {count} nodes are closed, past {budget}")

    def before_eviction(self, pod, instance):
        world = self.world
        if not instance or not _is_closed(instance.node) or world.is_doomed(instance):
            return
        self._require_an_open_window(f"{name_of(pod)} is evicted")
        if not world.invocation.is_clean:
            return
        self.require(
            not is_ready(pod) or world.evictions_allowed(pod),
            f"9: the eviction of {name_of(pod)} is asked for, past its PodDisruptionBudget",
        )
        if not is_leaving(instance.node, "outdated"):
            return
        usable = [each for each in world.instances() if each.in_service and world.has_come_up(each)]
        free = [each.pool.gpus - sum(map(gpus_of, each.work)) for each in usable if not world.is_to_be_replaced(each)]
        self.require(
            not is_work(pod) or world.fleet.upgrade.drains_first or gpus_of(pod) <= max(free, default=0),
            f"2: {name_of(pod)} is evicted with no usable room",
        )

    def _require_an_open_window(self, what):
        has_window = any(not each["nodes"] for each in self.world.fleet.budgets)
        is_closed = has_window and CLOSED_WINDOW[0] + _STEP_UNDER_WAY <= self.world.now() < CLOSED_WINDOW[1]
        self.require(not is_closed, f"9: {what} while disruptionBudgets allows no node")
