"""One seeded run of the real handlers: a storm of faults, a calm, and then all work done and all nodes gone."""

from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

from gpuscaler.decide import quiet
from gpuscaler.model.well_known import SPARSE_TAINT
from gpuscaler.reconcile.cleanup import clean_up
from tests.builders import NOW, minutes, our_taints
from tests.faults import claims, consolidation, upgrades, workloads
from tests.faults.calls import Calls
from tests.faults.checks import CHECKS
from tests.faults.checks.bills import is_named
from tests.faults.fleet import CLAIMED
from tests.faults.strikes import STRIKES
from tests.faults.world import JUNK, STORM, FaultWorld, Invocation, fits, gpus_of, name_of

CALM = minutes(600)
_PATIENCE = minutes(180)
_LINGERS = minutes(6 * 60)
_AFTER_THE_MOVES = minutes(90)
_NOTICED_AFTER = minutes(15)
"""How long a bad image stays after the storm."""


class Run:
    def __init__(self, seed, strikes=(), features=(), **more):
        """`strikes` and `features` narrow the run to those named, beside the faults of calls and messages."""
        self.world = FaultWorld(seed, features, **more)
        self.sim, self._strikes = self.world.sim, list(strikes or STRIKES)

    def go(self):
        """Run the seed. Every other one reads as in a cluster with many other pods: in part, where that is enough."""
        with patch.object(quiet, "_PODS_PER_LIST", 0) if self.world.seed % 2 else nullcontext():
            self._go()
        return self

    def _go(self):
        world = self.world
        Calls(world, [check(world) for check in CHECKS])
        workloads.plan(world)
        if world.fleet.upgrade:
            upgrades.plan(world)
        if world.fleet.consolidation:
            consolidation.plan(world, self._strikes)
        if CLAIMED in world.pools:
            claims.plan(world)
        for _ in range(world.chance.randint(4, 12)):
            world.in_the_storm(self._strike)
        if world.fleet.rebalances:
            self._rebalance()
        self.sim.run(STORM)
        self._calm_down()
        if world.fleet.uninstalls:
            self._uninstall()
            return
        self._check_the_block_is_drained()
        if world.fleet.lingers:
            self._linger()
        # A bad boot fails the canary of a good image too, and the rollout then waits for its owner.
        has_bad_boots = world.counts["bad_boots"] or world.counts["bad_boots_during_a_move"]
        if world.is_bad(world.newest_image()) or (world.newest_image() and has_bad_boots):
            self.sim.run(_NOTICED_AFTER)
            upgrades.publish(world, "good")
        for mend in world.when_mended:
            mend()
        self._until(lambda: not upgrades.could_be_replaced(world), "5: an outdated node stays, though it could go")
        self._until(self._is_all_served, "5: a pod waits though a group has room for it")
        if world.fleet.consolidation:
            self._let_moves_end()
        world.after(_PATIENCE, self._give_up_stalled_gangs)
        self._until(self._finish_what_runs, "5: some work never runs")
        self._until(self._is_at_minimum, "5: the fleet does not return to its minimum, free of our taints")
        world.require(
            all(body == JUNK for body, _ in self.sim.queue.dead_letters), "7: a sound message is dead-lettered"
        )

    def _strike(self):
        """Draw strikes until one finds something to hit."""
        for name in self.world.chance.sample(self._strikes, min(3, len(self._strikes))):
            if STRIKES[name](self.world) is not False:
                self.sim.timeline.note("fault", name)
                self.world.counts[name] += 1
                return

    def _rebalance(self):
        for name in self.world.pools:
            self.world.counts["rebalance"] += self.world.groups[name].rebalance()
        self.world.after(self.sim.tick * 1.5, self._rebalance)

    def _calm_down(self):
        world = self.world
        world.stormy = False
        for undo in world.when_calm:
            undo()
        for name, group in world.groups.items():
            group.failing = group.failing if name == "old" else ""
        world.when_mended.append(partial(setattr, world.groups.get("old", group), "failing", ""))

    def _uninstall(self):
        """Let gpuscaler die where the storm left it. One command must then lift its marks, and end no work."""
        world, said = self.world, []
        world.counts["uninstall"] += 1
        self.sim.timeline.sleep(600)
        self.sim.settle()
        for name, group in world.groups.items():
            # The cleanup refuses to expose a group that is over its maximum, and tells its owner to raise that.
            if name in world.pools and len(group.in_service()) > group.maximum:
                group.maximum = len(group.in_service())
        world.invocation = Invocation(world.work(), [], set(), is_clean=True)
        world.require(clean_up(self.sim.clients, said.append), f"11: the cleanup fails: {said}")
        left = [
            each.id
            for each in world.instances()
            if each.protected and not world.groups[each.pool.name].protects_new and not self._has_lost_its_owner(each)
        ]
        world.require(not left and not our_taints(self.sim), f"11: the cleanup leaves taints, or protection on {left}")

    def _has_lost_its_owner(self, instance):
        """Return whether our protection passes for a user's. With no Node to annotate, only the state knew of it."""
        return instance.protected and instance.pool.machine.get("unmatched") and self.world.state_lost_at >= NOW

    def _check_the_block_is_drained(self):
        if self.world.fleet.ends == minutes(62):
            self.sim.run(NOW + minutes(31.5) - self.world.now())
            busy = [each.id for each in self.world.instances("held") if not all(map(self.world.is_budgeted, each.work))]
            self.world.require(not busy, f"8: {busy} of a block are not drained when EC2 takes them")

    def _linger(self):
        """Leave the lasting faults in place for hours, in which most ticks are lost."""
        self.world.counts["lingering"] += 1
        self.sim.tick = minutes(30)
        self.sim.run(_LINGERS)

    def _let_moves_end(self):
        """Keep the work running until each move has been made, and then for long enough to see it undone."""
        world = self.world
        self._until(lambda: not consolidation.could_be_emptied(world), "5: a wasteful node stays, though it could go")
        self.sim.tick = minutes(10)
        self.sim.run(_AFTER_THE_MOVES)
        self._until(lambda: not consolidation.is_moving(world), "11: a move never ends")

    def _until(self, is_done, invariant):
        """Run until it is done. Ticks thin out during a long wait, since a quiet reconcile costs as much as any."""
        began = self.world.now()
        while not is_done():
            waited = self.world.now() - began
            self.world.require(waited < CALM, invariant)
            self.sim.tick = max(minutes(1), waited / 4)
            self.sim.run(self.sim.tick)

    def _is_all_served(self):
        world = self.world
        cost, limit = world.hourly_cost(), world.fleet.limit or float("inf")
        roomy = [
            pool
            for name, pool in world.pools.items()
            if max(world.groups[name].desired, len(world.instances(name))) < pool.maximum
            and cost + pool.price <= limit
            and name != "held"
        ]
        lone = [each for each in world.pending() if gpus_of(each) and not world.gang_of(each)]
        return not any(fits(pod, pool) and not (pool.shared and gpus_of(pod) > 1) for pod in lone for pool in roomy)

    def _finish_what_runs(self):
        """End each piece of work as soon as it runs, since not all of it need fit at once."""
        world, whole = self.world, self.world.whole_gangs()
        kept = sum(each.pool.price for each in world.instances() if self._has_lost_its_owner(each))
        budget = (world.fleet.limit or float("inf")) - world.pools["a"].price - kept
        for each in world.work():
            runs = world.gang_of(each) in (None, *whole) and each["spec"].get("nodeName")
            nodes = world.gang_sizes[world.gang_of(each)] if kept and world.gang_of(each) else 1
            affordable = [
                pool for pool in world.pools.values() if pool.price * nodes <= budget and (pool.price or not kept)
            ]
            is_hopeless = not any(fits(each, pool) and not (pool.shared and gpus_of(each) > 1) for pool in affordable)
            if runs or is_hopeless:
                self.sim.finish(f"ml/{name_of(each)}")
        return not world.work()

    def _give_up_stalled_gangs(self):
        """Delete each gang that has waited for hours in part, if gpuscaler names its nodes, as its owner would."""
        for each in self.world.instances():
            if is_named(each, self.sim.plans[-1]):
                for name in sorted(set(filter(None, map(self.world.gang_of, each.work)))):
                    self.world.counts["gang_given_up"] += 1
                    workloads.finish(self.world, name)

    def _may_be_kept(self, instance):
        """Return whether doubt keeps the instance. One that grew old unseen, with no Node, may be another cluster's."""
        is_in_doubt = self._has_lost_its_owner(instance) or (self.world.fleet.lingers and not instance.node)
        return bool(is_in_doubt) and is_named(instance, self.sim.plans[-1])

    def _is_at_minimum(self):
        world = self.world
        if not self._finish_what_runs():  # A controller may have replaced a pod since.
            return False
        for name, pool in world.pools.items():
            billed = world.instances(name)
            kept = sum(map(self._may_be_kept, billed))
            if not pool.minimum <= world.groups[name].desired <= len(billed) <= pool.minimum + kept:
                return False
        return set(our_taints(self.sim)) <= ({SPARSE_TAINT} if world.instances() else set())
