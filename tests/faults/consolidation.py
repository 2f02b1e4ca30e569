"""The consolidation of one seed: the old pods on its large nodes, and which of those nodes should be emptied."""

from functools import partial

from gpuscaler.parsing.fields import rfc3339
from tests.builders import NOW, minutes, seconds, submit
from tests.faults.fleet import OLD_AGE
from tests.faults.strikes import STRIKES
from tests.faults.workloads import covering, finish, work
from tests.faults.world import fits, is_leaving, name_of, uid_of

_KINDS = {
    "model": {},
    "batch": {"owner": "Job"},
    "notebook": {"owner": None},
    "guarded": {"annotations": {"gpuscaler/do-not-disrupt": "true"}},
    "ring": {"annotations": {"gpuscaler/gang": "ring", "gpuscaler/gang-size": "2"}},
}
_AT_A_MOVE = ("lose_state", "pause", "shortage", "bad_boots", "stale", "hardware_fails", "cordoned_and_forgotten")


def plan(world, strikes):
    """Put a few pods on each large node, as a burst that ended long ago leaves them. The first has only replicas."""
    chance, born = world.chance, rfc3339(NOW - OLD_AGE + minutes(5))
    since = [{"type": kind, "status": "True", "lastTransitionTime": born} for kind in ("PodScheduled", "Ready")]
    old = {"metadata": {"creationTimestamp": born}, "status": {"conditions": since}}
    old |= {"tolerations": [{"key": "dedicated", "value": name} for name in ("wide", "narrow")]}
    # Pods that fill their node leave no room there, so nodes must be launched for the others.
    size = chance.choice([1, 1, 2])
    others = chance.sample([*_KINDS, "model", "batch"], 3)
    for index, (each, app) in enumerate(zip(world.instances("wide"), ["model", *others], strict=False)):
        if app == "ring":
            world.gang_sizes[app] = 2
        world.sim.api.patch("nodes", each.node, {"metadata": old["metadata"]})
        gpus = size if index else 1
        for n in range(2 if app == "ring" or gpus > 1 else chance.randint(1, 2)):
            made = work(f"{app}-{index}x{n}", gpus, on=name_of(each.node), **old, **_KINDS[app])
            world.veterans.add(uid_of(world.sim.api.create("pods", made)))
    if spec := chance.choice([None, {"maxUnavailable": 1}, {"maxUnavailable": 1}, {"minAvailable": "50%"}]):
        submit(world.sim, covering("model", **spec))
    if chance.random() < 0.5:  # No move then begins before the storm is well under way.
        _mark_nodes(world, "true")
        world.after(minutes(chance.uniform(1, 12)), partial(_mark_nodes, world, None))
    if len(strikes) > 1:
        _strike_during_moves(world, strikes)
    if chance.random() < 0.2:
        world.in_the_storm(partial(finish, world, "batch"))
    if chance.random() < 0.3:  # Replicas are then slow to be Ready, so that PodDisruptionBudgets hold moves up.
        for name in {"a", "b", "narrow"} & world.pools.keys():
            world.sim.kubelets.machines[name].pods_ready_after = minutes(2)


def _mark_nodes(world, value):
    for each in world.instances("wide"):
        if each.node:
            world.sim.api.patch("nodes", each.node, {"metadata": {"annotations": {"gpuscaler/do-not-disrupt": value}}})


def _strike_during_moves(world, strikes):
    """Aim faults at the few minutes for which a move is under way."""
    if not world.stormy:
        return
    if world.stored().get("move") and world.chance.random() < 0.15:
        name = world.chance.choice([*(name for name in _AT_A_MOVE if name in strikes), "change_of_mind"])
        if STRIKES.get(name, _change_of_mind)(world) is not False:
            world.sim.timeline.note("fault", name)
            world.counts[f"{name}_during_a_move"] += 1
    world.after(seconds(20), partial(_strike_during_moves, world, strikes))


def _change_of_mind(world):
    """Mark a pod do-not-disrupt, on a node that is being emptied if there is one."""
    busy = [each for each in world.instances("wide") if each.work]
    closed = [each for each in busy if is_leaving(each.node, "consolidation")]
    for each in (closed or busy)[-1:]:
        world.sim.api.patch("pods", each.work[-1], {"metadata": _KINDS["guarded"]})


def is_moving(world):
    return any(is_leaving(each.node, "consolidation") for each in world.instances() if each.in_service)


def could_be_emptied(world):
    """Return the large nodes that nothing keeps: their pods are old and may move, and there is cheap room for them."""
    wide, cheap, instances = world.groups["wide"], world.pools.get("narrow"), world.instances()
    # The scheduler may prefer any node with room, so none may be spot or shared.
    has_bad_room = any(len(each.work) < each.pool.gpus for each in instances if each.pool.spot or each.pool.shared)
    is_held_up = has_bad_room or world.fleet.limit or any(map(world.is_to_be_replaced, instances))
    if not cheap or is_held_up or len(wide.in_service()) <= wide.minimum:
        return []
    places = cheap.maximum - max(world.groups["narrow"].desired, len(world.instances("narrow")))

    def is_free(each):
        are_old = all(uid_of(pod) in world.veterans and fits(pod, cheap) for pod in each.work)
        may_go = world.may_be_consolidated(each) and all(map(world.evictions_allowed, each.pods))
        return are_old and may_go and world.is_sound(each) and 0 < len(each.work) == len(each.pods) <= places

    return [each for each in world.instances("wide") if each.in_service and is_free(each)]
