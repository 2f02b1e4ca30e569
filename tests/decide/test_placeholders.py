"""What was set up for Cluster Autoscaler goes on working: expendable pods, and GPU pods that may be moved."""

import pytest

from tests.builders import World, acted, budget, gang, group, idle_for, minutes, pod, pods, states

MOVABLE = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}, "age": minutes(30)}


def test_a_priority_below_minus_ten_launches_nothing_and_one_at_it_does():
    plan = World(group("t4")).submit(pod("filler", priority=-11), pod("placeholder", priority=-10)).plan()

    assert (plan.launches, plan.verdict("filler"), plan.verdict("placeholder")) == ({"t4": 1}, "ignored", "launch")


@pytest.mark.parametrize(("priority", "state", "goes"), [(-11, "idle", True), (-10, "ready", False)])
def test_an_expendable_pod_keeps_no_node(priority, state, goes):
    world = World(group("t4"))
    node = world.join("t4", **idle_for(minutes(10)))

    plan = world.submit(pod("filler", on=node, priority=priority, owner=None)).plan()

    assert (states(plan)[node], acted(plan, "remove")) == (state, [node] * goes)


def test_an_expendable_pods_room_is_free_for_a_pod_that_can_preempt_it():
    world = World(group("t4"))

    plan = world.submit(pod("filler", on=world.join("t4"), priority=-100), pod("train")).plan()

    assert (plan.launches, plan.verdict("train")) == ({}, "fits")


def beside_a_training(workers=1, **moved):
    world = World(group("t4", "g4dn.12xlarge"))
    world.submit(pods("train", workers, on=world.join("t4"), owner="Job"))
    node = world.join("t4")
    return world.submit(pod("placeholder-0", on=node, **MOVABLE | moved)), node


def test_a_pod_that_may_be_evicted_is_moved_to_free_its_node():
    world, _ = beside_a_training()
    with world.simulated() as sim:
        sim.run(minutes(4))

        assert (sim.sizes(), sim.launched(), len(sim.running())) == ({"t4": 1}, {}, 2)


@pytest.mark.parametrize(
    ("given", "others"),
    [
        ({"workers": 4}, []),
        ({"annotations": {}}, []),
        ({"age": minutes(4)}, []),
        ({}, [budget("placeholder", 0)]),
        ({"annotations": MOVABLE["annotations"] | gang("g", 1)[0]["metadata"]["annotations"]}, []),
    ],
    ids=["no room elsewhere", "not annotated", "just came", "a budget", "in a gang"],
)
def test_otherwise_it_stays(given, others):
    assert acted(beside_a_training(**given)[0].submit(others).plan(), "remove") == []


def test_one_pod_that_may_not_be_moved_keeps_the_node():
    world, node = beside_a_training()

    assert acted(world.submit(pod("asr", on=node)).plan(), "remove") == []


def test_two_nodes_do_not_both_move_their_pods_to_each_other():
    world = World(group("t4", "g4dn.12xlarge"))
    for name in "ab":
        world.submit(pod(name, on=world.join("t4"), **MOVABLE))

    assert len(acted(world.plan(), "remove")) == 1


def test_a_live_reconcile_reads_the_budget_over_a_pod_that_may_be_moved():
    with beside_a_training()[0].submit(budget("placeholder", 0)).simulated() as sim:
        sim.run(minutes(2))

        assert [each for plan in sim.plans for each in acted(plan, "remove")] == []


def test_the_time_that_its_node_was_idle_does_not_count_for_a_pod_that_has_just_come():
    world = World(group("t4", "g4dn.12xlarge"))
    world.submit(pod("train", on=world.join("t4")))
    world.submit(pod("asr", on=world.join("t4", **idle_for(minutes(10))), **MOVABLE | {"age": minutes(0.5)}))

    assert acted(world.plan(), "remove") == []


def test_a_node_that_is_idle_under_an_expendable_pod_says_so():
    world = World(group("t4"))

    [node] = world.submit(pod("filler", on=world.join("t4"), priority=-11)).plan().nodes

    assert node.why.text.endswith("expendable ones aside")
