"""The work of a seed whose pods claim their GPUs through DRA, and the faults of its driver."""

from functools import partial

from tests.builders import minutes, submit
from tests.faults.fleet import CLAIMED, TEMPLATE
from tests.faults.workloads import finish, work
from tests.faults.world import name_of


def plan(world):
    for index in range(world.chance.randint(2, 3)):
        world.after(minutes(world.chance.uniform(0, 10)), partial(_submit, world, f"claims{index}"))
    for _ in range(world.chance.randint(0, 2)):
        world.in_the_storm(partial(_withdraw_slices, world))


def _submit(world, app):
    chance, size = world.chance, world.chance.randint(1, world.pools[CLAIMED].gpus)
    claims = [{"name": f"gpu{index}", "resourceClaimTemplateName": TEMPLATE} for index in range(size)]
    owner = chance.choice(["Job", "ReplicaSet"])
    submit(
        world.sim,
        [work(f"{app}-{n}", 0, CLAIMED, owner=owner, resourceClaims=claims) for n in range(chance.randint(1, 2))],
    )
    if chance.random() < 0.6:
        world.after(minutes(chance.uniform(1, 8)), partial(finish, world, app))


def _withdraw_slices(world):
    """Delete a node's slices for a while, as when its driver restarts. The pods that have a GPU keep it."""
    api, instance = world.sim.api, world.some_node(world.slices_of)
    if not instance:
        return
    world.counts["slices_withdrawn"] += 1
    world.troubled.add(instance.id)
    slices = world.slices_of(instance)
    for each in slices:
        api.remove("resourceslices", each)

    def publish():
        if not world.slices_of(instance):
            for each in slices:
                api.create("resourceslices", {"metadata": {"name": name_of(each)}, "spec": each["spec"]})

    world.for_a_while(900, publish)
