"""What may be paid for."""

from gpuscaler.model.formatting import hourly
from gpuscaler.sim.api_server import is_ready
from tests.builders import minutes
from tests.faults.checks.check import Check
from tests.faults.world import name_of, uid_of

LONGEST_HOLD = minutes(2 + 2 + 4 + 3)
"""A gangTimeout before a gang can launch and one after, a startupTimeout, and the ticks and drains of a release."""
LONGEST_REPAIR = minutes(25)
LONGEST_WARM_UP = minutes(65)
"""A pod that is not Ready may be loading a model."""
_OUT_OF_TOUCH = minutes(3)
"""The most that the time between two reconciles counts for, since lost ticks are not gpuscaler's fault."""


class NoBillIsSilent(Check):
    """A billed node that does no work soon goes, or is named in a finding with its price."""

    def __init__(self, world):
        super().__init__(world)
        self._silent, self._last = {}, world.now()

    def after_reconcile(self, plan, instances):
        world, now = self.world, self.world.now()
        # Its timers start again when it loses its state, and it can do nothing while it cannot read.
        if now < world.blind_until or (world.stormy and now - self._last > _OUT_OF_TOUCH):
            self._silent = {}
        gap = min(now - self._last, _OUT_OF_TOUCH)
        self._last, earlier, self._silent = now, self._silent, {}
        for each in instances:
            if any(map(world.is_working, each.work)) or self._is_wanted(each) or is_named(each, plan):
                continue
            key = each.id, frozenset(map(uid_of, each.pods))
            self._silent[key] = earlier[key] + gap if key in earlier else minutes(0)
            limit = LONGEST_HOLD if world.is_sound(each) else LONGEST_REPAIR
            limit = limit if all(map(is_ready, each.work)) else LONGEST_WARM_UP
            what = "holds part of a gang" if any(map(world.gang_of, each.work)) else "does no work"
            self.require(
                self._silent[key] <= limit,
                f"5: {each.id} {what}, is billed, and is in no finding with its price",
            )

    def _is_wanted(self, instance):
        """Return whether a minimum or headroom asks for this node, though it be empty."""
        pool, world = instance.pool, self.world
        is_asked_for = world.has_headroom(pool) or len(world.groups[pool.name].in_service()) <= pool.minimum
        return is_asked_for and world.is_sound(instance) and not instance.work


def is_named(instance, plan):
    """Return whether a finding gives the node's price. Being held for a gang is no excuse past the deadline."""
    subjects = {f"node/{instance.id}", f"node/{instance.node and name_of(instance.node)}"}
    price = hourly(instance.pool.price) if instance.pool.price else ""
    return any(
        each.subject in subjects and price in each.why.text
        for each in plan.findings
        if each.why.reason != "HeldForGang"
    )
