from gpuscaler.model.plan import Verdict
from gpuscaler.model.state import State
from tests.builders import World, group, pod


def launched(world):
    plan = world.plan()
    for name, count in plan.launches.items():
        world.groups[name]["DesiredCapacity"] += count
    world.state = State(planned_pods=plan.memory["planned_pods"])
    return plan.launches


def test_the_nodes_bought_against_a_second_round_are_waited_for():
    world = World(group("small", "g6.xlarge"), group("large", "g6.2xlarge"))
    world.submit(pod("a", cpu="2"), pod("b", cpu="6"))

    assert launched(world) == {"large": 2}
    for state in (world.state, State()):
        world.state = state
        plan = world.plan()
        assert plan.launches == {}
        assert [each.verdict for each in plan.pods] == [Verdict.WAIT] * 2


def test_pods_that_are_left_are_rearranged_on_the_starting_nodes_before_more_is_launched():
    world = World(group("small", "g6.xlarge", maximum=1), group("large", "g6.2xlarge", maximum=1))
    world.submit(pod("a", cpu="2"), pod("b", cpu="3"))
    (gone,) = (each.name for each in world.plan().pods if each.group == "small")
    assert launched(world) == {"small": 1, "large": 1}
    world.objects[:] = [each for each in world.objects if f"ml/{each['metadata']['name']}" != gone]
    world.groups["large"]["MaxSize"] = 2
    world.submit(pod("c", cpu="6"))

    plan = world.plan()

    assert plan.launches == {}
    assert [each.verdict for each in plan.pods] == [Verdict.WAIT] * 2
