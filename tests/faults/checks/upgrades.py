"""What may be done to replace an outdated node."""

from math import ceil

from gpuscaler.sim.api_server import is_ready
from tests.builders import minutes, seconds
from tests.faults.checks.check import Check
from tests.faults.checks.launches import NoDemandIsLaunchedForTwice
from tests.faults.fleet import CANARY_TIME, CLOSED_WINDOW
from tests.faults.world import gpus_of, is_leaving, is_work, name_of, restarts_of

_STEP_UNDER_WAY = seconds(40)
_FAILS_TO_START = minutes(4) + seconds(2)
_CRASH_LOOP = 3


def _is_for_an_upgrade(instance):
    return bool(instance) and is_leaving(instance.node, "outdated")


class AnUpgradeKeepsItsBudgets(Check):
    """The `disruptionBudgets` and the PodDisruptionBudgets, and room for each pod before it is evicted."""

    def before_node_write(self, method, node, body):
        world = self.world
        if not is_leaving(body, "outdated") or is_leaving(node, "outdated"):
            return
        self._require_an_open_window(f"{name_of(node)} is closed")
        this, budgets = world.instance_under(name_of(node)), world.fleet.upgrade.budgets
        # A node that gives way stays closed if the call that opens it fails.
        if not this or not world.invocation.is_clean:
            return
        for budget in [each for each in budgets if each["nodes"]] or [{"nodes": "10%"}]:
            covered = [each for each in world.instances() if budget.get("groups") in (None, each.pool.name)]
            closed = {each.id for each in covered if each.in_service and _is_for_an_upgrade(each)}
            count, nodes = len(closed - world.meant_to_go()) + 1, budget["nodes"]
            allowed = nodes if isinstance(nodes, int) else ceil(len(covered) * int(nodes[:-1]) / 100)
            self.require(this not in covered or count <= allowed, f"9: {count} nodes are closed, past {budget}")

    def before_eviction(self, pod, instance):
        world = self.world
        if not _is_for_an_upgrade(instance) or world.is_doomed(instance):
            return
        self._require_an_open_window(f"{name_of(pod)} is evicted")
        if not world.invocation.is_clean:
            return
        self.require(
            not is_ready(pod) or world.evictions_allowed(pod),
            f"9: the eviction of {name_of(pod)} is asked for, past its PodDisruptionBudget",
        )
        usable = [each for each in world.instances() if each.in_service and world.has_come_up(each)]
        free = [each.pool.gpus - sum(map(gpus_of, each.work)) for each in usable if not world.is_to_be_replaced(each)]
        self.require(
            not is_work(pod) or world.fleet.upgrade.drains_first or gpus_of(pod) <= max(free, default=0),
            f"2: {name_of(pod)} is evicted with no usable room",
        )

    def _require_an_open_window(self, what):
        has_window = any(not each["nodes"] for each in self.world.fleet.upgrade.budgets)
        is_closed = has_window and CLOSED_WINDOW[0] + _STEP_UNDER_WAY <= self.world.now() < CLOSED_WINDOW[1]
        self.require(not is_closed, f"9: {what} while disruptionBudgets allows no node")


class ABadImageGetsOneCanary(NoDemandIsLaunchedForTwice):
    """A bad image gets one node at a time for the rollout, and none once one has failed, until the state is lost."""

    def __init__(self, world):
        super().__init__(world)
        self._failed_at = {}

    def after_reconcile(self, plan, instances):
        super().after_reconcile(plan, instances)
        world, image = self.world, self.world.newest_image()
        old = [each for each in instances if world.is_to_be_replaced(each) and world.is_sound(each) and each.work]
        if not old:  # The next node to be outdated starts afresh.
            self._failed_at.pop(image, None)
        elif any(self._has_failed(each) for each in self._bad_nodes()):
            self._failed_at[image] = world.now()

    def before_surge(self, pool, added):
        if self.world.is_bad(self.world.newest_image()) and pool.name in self.world.fleet.upgrade.pools:
            self._require_no_failure(f"group {pool.name} grows")
            young = [each.id for each in self._bad_nodes() if self._age(each) < CANARY_TIME]
            self.require(added == 1 and not young, f"5: a bad image gets {added} more beside the canaries {young}")

    def before_eviction(self, pod, instance):
        if _is_for_an_upgrade(instance) and not self.world.is_doomed(instance) and self.world.invocation.is_clean:
            self._require_no_failure(f"{name_of(pod)} is evicted")

    def before_node_write(self, method, node, body):
        if is_leaving(body, "outdated") and not is_leaving(node, "outdated") and self.world.invocation.is_clean:
            self._require_no_failure(f"{name_of(node)} is closed")

    def _require_no_failure(self, what):
        failed_at = self._failed_at.get(self.world.newest_image())
        has_stopped = failed_at and failed_at > self.world.state_lost_at
        self.require(not has_stopped, f"5: {what} for a bad image, whose canary has failed")

    def _bad_nodes(self):
        world, image = self.world, self.world.newest_image()
        written_off = world.troubled | world.doomed | world.meant_to_go()
        found = [each for each in world.instances() if each.in_service and each.id not in written_off]
        return [each for each in found if world.is_bad(image) and world.image_of(each) == image]

    def _age(self, instance):
        return self.world.now() - self.world.groups[instance.pool.name].launched[instance.id]

    def _has_failed(self, instance):
        if not self.world.has_come_up(instance):
            return self._age(instance) > _FAILS_TO_START
        serving = [pod for pod in instance.work if pod["metadata"]["labels"]["app"] == "api"]
        return any(restarts_of(pod) >= _CRASH_LOOP for pod in serving)
