from hypothesis import given
from hypothesis import strategies as st

from gpuscaler.model.plan import Verdict
from gpuscaler.model.state import State
from tests.builders import World, group, pods

KINDS = ("g4dn.xlarge", "g4dn.4xlarge", "g4dn.12xlarge", "g5.2xlarge", "g6.48xlarge")
shapes = st.tuples(st.integers(1, 6), st.sampled_from([1, 1, 2, 4]), st.integers(1, 20), st.integers(1, 70))


@st.composite
def worlds(draw):
    kinds = draw(st.lists(st.sampled_from(KINDS), min_size=1, unique=True))
    world = World(*(group(kind, kind, maximum=draw(st.integers(0, 12))) for kind in kinds))
    for index, (count, gpus, cpu, memory) in enumerate(draw(st.lists(shapes, min_size=1, max_size=5))):
        world.submit(pods(f"kind{index}", count, gpus, str(cpu), f"{memory}Gi"))
    return world


@given(worlds())
def test_what_was_launched_for_is_not_launched_for_again(world):
    first = world.plan()
    for name, count in first.launches.items():
        world.groups[name]["DesiredCapacity"] += count
    world.state = State(planned_pods=first.memory["planned_pods"])

    second = world.plan()

    assert second.launches == {}
    served = [each.name for each in first.pods if each.verdict is Verdict.LAUNCH]
    assert [each.name for each in second.pods if each.verdict is Verdict.WAIT] == served


@given(worlds())
def test_every_pod_gets_one_verdict_and_no_maximum_is_crossed(world):
    plan = world.plan()

    assert sorted(each.name for each in plan.pods) == sorted(f"ml/{each['metadata']['name']}" for each in world.objects)
    assert all(count <= world.groups[name]["MaxSize"] for name, count in plan.launches.items())


@given(worlds())
def test_the_order_of_the_input_does_not_matter(world):
    forwards = world.plan()
    world.objects.reverse()
    world.groups = dict(reversed(world.groups.items()))

    assert world.plan() == forwards
