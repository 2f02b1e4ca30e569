"""What may be bought."""

from math import ceil

from gpuscaler.model.dra_drivers import accelerator_devices
from tests.builders import GPU, NOW, minutes
from tests.faults.checks.check import Check, instance_in
from tests.faults.workloads import work
from tests.faults.world import fits, gpus_of, is_leaving, uid_of

_STARTS_WITHIN = minutes(3.9)
_LAUNCH_TAKES = minutes(1)
_OPEN = minutes(30)
_TRIES_IN_AN_HOUR = 3
"""For each node that may be emptied."""
_PAUSES = (minutes(0), minutes(0), minutes(0), minutes(10), minutes(30), minutes(120))
"""By how many nodes a pod that never runs has had, the least time since the last before it gets another."""


class NoDemandIsLaunchedForTwice(Check):
    """The last node of a launch must be of use to some pod, however the scheduler fills the other nodes."""

    def __init__(self, world):
        super().__init__(world)
        self._parked, self._tagged_in = set(), {}
        self._for_moves = {}
        """By invocation, when it launched for a move, and how many pods had been moved by then."""
        self._failed_pools = set()
        """The groups that have had a bad node. If that was their canary, no pod is moved to them."""

    def after_reconcile(self, plan, instances):
        world = self.world
        for each in instances:
            is_late = world.now() - world.groups[each.pool.name].launched[each.id] >= _STARTS_WITHIN
            if each.id in world.troubled or (is_late and each.in_service and not world.has_come_up(each)):
                self._failed_pools.add(each.pool.name)

    def before_aws_write(self, operation, given):
        world, name = self.world, instance_in(given)
        if operation in ("EnterStandby", "ExitStandby", "StartInstances"):
            (self._parked.add if operation == "EnterStandby" else self._parked.discard)(name)
        if operation == "TerminateInstanceInAutoScalingGroup" and given["ShouldDecrementDesiredCapacity"]:
            is_hidden = name in world.doomed or world.now() < world.blind_until
            self.require(
                name not in world.groups[world.group_of(name)].terminating or is_hidden,
                f"1: {name} is terminated twice",
            )
        if operation == "CreateTags":
            self._tagged_in[name] = world.invocation
        # A start that an earlier reconcile decided on, and put on record, is carried through.
        if operation != "StartInstances" or self._tagged_in.get(name) is world.invocation:
            super().before_aws_write(operation, given)

    def before_growth(self, pool, added):
        world = self.world
        if world.now() < world.blind_until or self._is_needed(pool, added, replacing=False):
            return
        if self._is_needed(pool, added, replacing=True):
            self.before_surge(pool, added)
            return
        if self._is_for_a_move(pool, added):
            self._before_launch_for_a_move(pool)
            return
        room, pods = self._room_and_demand(replacing=False)
        sizes, free = [gpus_of(each) for each in pods], [f"{each.name}:{free}" for each, free in room if free]
        self.require(False, f"1: group {pool.name} grows by {added}, but pods of {sizes} GPUs have {free} already")

    def before_surge(self, pool, added):
        """Look at a launch whose last node is of use only to replace an outdated one."""

    def _is_for_a_move(self, pool, added):
        """Return whether the pods of some dearer nodes that may be emptied could need the last node of the launch."""
        world = self.world
        sources = [
            each
            for each in world.instances()
            if each.work and world.may_be_consolidated(each) and pool.spot <= each.pool.spot
        ]
        if pool.price * added >= sum(each.pool.price for each in sources):
            return False
        # Room on a node in use may be passed over, since that node may itself be worth emptying.
        room, pods = self._room_and_demand(replacing=False)
        room = [(each, free) for each, free in room if each is pool and free == pool.gpus]
        pods += [pod for each in sources if each.pool.price > pool.price or each.pool.gpus > 1 for pod in each.work]
        room += [(pool, pool.gpus)] * (added - 1)
        return any(fits(pod, pool) and not _is_sure_of_room(pod, pods, room) for pod in pods)

    def _before_launch_for_a_move(self, pool):
        """Require that launches which move no pod come ever more seldom, for as long as the state lasts."""
        world = self.world
        sources = sum(bool(each.work) and world.may_be_consolidated(each) for each in world.instances())
        self._for_moves[world.invocation] = world.now(), world.counts["pod_moved"]
        in_vain = [
            at
            for at, moved in self._for_moves.values()
            if moved == world.counts["pod_moved"] and at > max(world.state_lost_at, world.now() - minutes(60))
        ]
        self.require(
            len(in_vain) <= _TRIES_IN_AN_HOUR * sources,
            f"5: group {pool.name} grows for a move, after {len(in_vain) - 1} launches in an hour that moved no pod",
        )

    def _is_needed(self, pool, added, replacing):
        world = self.world
        room, pods = self._room_and_demand(replacing)
        room += [(pool, pool.gpus)] * (added - 1)
        if sum(each is pool for each, _ in room) < pool.minimum:
            return True
        # A gang or headroom may have no use for room in another group.
        if world.has_headroom(pool) or any(map(world.gang_of, pods)):
            room = [(each, free) for each, free in room if each is pool]
        return any(fits(pod, pool) and not _is_sure_of_room(pod, pods, room) for pod in pods)

    def _room_and_demand(self, replacing):
        """Return the free GPUs of each node that is good or on its way, and the pods that may need some.

        With `replacing`, an outdated node is no room, nor is a group whose canary failed, and replicas need some.
        """
        world, room = self.world, []
        present, short = set(map(uid_of, world.work())), set(world.gang_sizes) - world.whole_gangs()
        # A pod that ended while the function was held up was demand when it was read.
        pods = world.pending() + [each for each in world.invocation.work if uid_of(each) not in present]
        pods += [work("headroom-0", pool=name) for name, pool in world.pools.items() if world.has_headroom(pool)]
        written_off = world.troubled | self._parked | world.meant_to_go()
        for each in world.instances():
            is_young = world.now() - world.groups[each.pool.name].launched[each.id] < _STARTS_WITHIN
            if each.id in written_off or world.is_doomed(each):
                pods += each.work
            elif replacing and world.is_to_be_replaced(each):
                pods += filter(world.may_move, each.work)
            elif is_leaving(each.node, "outdated") or is_leaving(each.node, "consolidation"):
                continue
            elif (world.is_sound(each) and world.offers_gpus(each)) or (is_young and not world.has_come_up(each)):
                room.append((each.pool, each.pool.gpus - sum(map(gpus_of, each.work))))
                pods += [pod for pod in each.work if world.gang_of(pod) in short]
        for name, pool in world.pools.items():
            group = world.groups[name]
            if not (group.activities and group.activities[0]["StatusCode"] == "Failed"):
                room += [(pool, pool.gpus)] * (group.desired - len(group.in_service()))
        # A failed canary of the upgrade's own image stops every launch for it, and so excuses none.
        barred = self._failed_pools - set(world.fleet.upgrade.pools) if replacing and world.fleet.upgrade else ()
        # A pod on a whole GPU is moved to no share of one.
        if replacing and any(not each.pool.shared and world.is_to_be_replaced(each) for each in world.instances()):
            room = [(pool, free) for pool, free in room if not pool.shared]
        return [(pool, free) for pool, free in room if pool.name not in barred], pods


def _is_sure_of_room(pod, pods, room):
    size, usable = gpus_of(pod) or 1, [(pool, free) for pool, free in room if fits(pod, pool)]
    rivals = [each for each in pods if any(fits(each, pool) for pool, _ in usable)]
    places = sum(max(0, free) // size for _, free in usable)
    return places > 0 and places >= sum(ceil(gpus_of(each) / size) for each in rivals)


class NoFaultLaunchesWithoutBound(Check):
    """Launches stop for a group whose nodes never work, and for a pod that never runs."""

    def __init__(self, world):
        super().__init__(world)
        self._stillborn, self._grown_at = set(), {}

    def before_removal(self, instance, operation, given):
        world = self.world
        # A node that is given up early, as with its gang, has not failed.
        is_late = world.now() - world.groups[instance.pool.name].launched[instance.id] >= _STARTS_WITHIN
        has_failed = is_late and instance.in_service and not world.has_come_up(instance)
        if has_failed and instance.id not in world.troubled | world.doomed:
            self._stillborn.add(instance.id)

    def before_growth(self, pool, added):
        world = self.world
        launched = world.groups[pool.name].launched
        if world.state_lost_at < NOW:
            last = sorted(launched, key=launched.get)[-3:]
            images = {world.sim.account.templates.images[each] for each in last}
            is_mended = (
                world.newest_image() and pool.name in world.fleet.upgrade.pools and images != {world.newest_image()}
            )
            is_failing = len(last) == 3 and self._stillborn.issuperset(last) and not is_mended
            # A node that a user asked for while the breaker was open does not put its trial off.
            is_paused = (
                is_failing and world.now() - min(launched[last[-1]], self._grown_at.get(pool.name, NOW)) <= _OPEN
            )
            self.require(not is_paused, f"5: launches into the failing group {pool.name}")
        self._grown_at[pool.name] = world.now()
        if pool.name == "odd":
            times = sorted(time for time in launched.values() if time - _LAUNCH_TAKES > world.state_lost_at)
            is_due = len(times) < len(_PAUSES) and (
                not times or world.now() - times[-1] + _LAUNCH_TAKES >= _PAUSES[len(times)]
            )
            self.require(is_due, f"5: node {len(times) + 1} is bought too soon for a pod that never runs")


class ThePredictionHolds(Check):
    def after_reconcile(self, plan, instances):
        for each in plan.groups:
            if (pool := self.world.pools.get(each.name)) and not pool.machine:
                expected = each.node_template
                count = len(accelerator_devices(expected.devices)) or expected.allocatable.get(GPU)
                self.require(count == pool.gpus, f"6: less is expected of group {each.name}")
