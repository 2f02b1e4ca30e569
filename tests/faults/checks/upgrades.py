"""What may be done to replace an outdated node."""

from tests.builders import minutes, seconds
from tests.faults.checks.launches import NoDemandIsLaunchedForTwice
from tests.faults.fleet import CANARY_TIME
from tests.faults.world import is_leaving, name_of, restarts_of

_FAILS_TO_START = minutes(4) + seconds(2)
_CRASH_LOOP = 3


def _is_for_an_upgrade(instance):
    return bool(instance) and is_leaving(instance.node, "outdated")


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
