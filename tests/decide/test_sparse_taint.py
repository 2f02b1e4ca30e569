import pytest

from tests.builders import World, group, minutes, pod, pods, submit

SPARSE = {"taints": ["gpuscaler/sparse=true:PreferNoSchedule"]}


def steered(plan):
    return {each.node: each.away for each in plan.actions if each.kind == "steer"}


def busy(world, name, count, **more):
    node = world.join("t4", **more)
    world.submit(pods(name, count, on=node))
    return node


def test_new_pods_are_steered_away_from_nodes_that_are_under_half_used():
    world = World(group("t4", "g4dn.12xlarge"))
    empty, quarter = busy(world, "a", 0), busy(world, "b", 1)
    busy(world, "c", 2)

    assert steered(world.plan()) == {empty: True, quarter: True}


def test_the_only_node_with_room_is_left_as_it_is():
    world = World(group("t4", "g4dn.12xlarge"))
    busy(world, "a", 1), busy(world, "b", 4)

    assert steered(world.plan()) == {}


def test_a_node_that_has_filled_up_loses_the_taint():
    world = World(group("t4", "g4dn.12xlarge"))
    filled = busy(world, "a", 2, **SPARSE)
    busy(world, "b", 1, **SPARSE)

    assert steered(world.plan()) == {filled: False}


@pytest.mark.parametrize(("mode", "settings"), [("assist", {}), ("scale", {"steerPods": False})])
def test_where_we_may_not_steer_the_taint_is_lifted_and_never_set(mode, settings):
    world = World(group("t4", "g4dn.12xlarge", mode=mode), **settings)
    tainted = busy(world, "a", 1, **SPARSE)
    busy(world, "b", 1), busy(world, "c", 1)

    assert steered(world.plan()) == {tainted: False}


def test_a_steered_node_is_still_room():
    world = World(group("t4", "g4dn.12xlarge"))
    busy(world, "a", 1, **SPARSE)

    assert world.submit(pod("asr")).plan().verdict("asr") == "fits"


def test_the_next_pod_goes_to_the_fuller_node():
    world = World(group("t4", "g4dn.12xlarge"))
    busy(world, "a", 1)
    fuller = busy(world, "b", 2)
    with world.simulated() as sim:
        sim.run(minutes(1.5))
        submit(sim, pod("asr"))
        sim.run(minutes(0.1))

        assert sim.api.find("pods", "asr", "ml")["spec"]["nodeName"] == sim.in_our_ids(fuller)


@pytest.mark.parametrize(("paid_in_use", "away"), [(2, False), (4, True)])
def test_pods_are_not_steered_from_a_prepaid_node_to_a_paid_one(paid_in_use, away):
    world = World(group("t4", "g4dn.12xlarge"), group("held", "g4dn.12xlarge", tags={"gpuscaler:hourly-price": "0"}))
    busy(world, "a", paid_in_use)
    prepaid = [world.join("held"), world.join("held")]

    assert steered(world.plan()) == dict.fromkeys(prepaid * away, True)
