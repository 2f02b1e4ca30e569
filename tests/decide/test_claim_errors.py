"""Claims on which the scheduler ends in an error."""

from gpuscaler.schedule.scheduler_state import SchedulerState
from tests.builders import NOW, group
from tests.dra import ATTRIBUTE, DraWorld, claiming, device, request


def test_a_claim_for_all_of_more_devices_than_it_can_have_stops_the_pod_everywhere():
    world = DraWorld(group("t4"), group("sliced", "p4d.24xlarge"))
    node = world.publish("sliced", 33)

    plan = world.submit(claiming("a-0", request(count=None))).plan()

    assert plan.launches == {}
    assert f"nowhere while {node} has 33 devices for one claim" in plan.pod("a-0").why.message


def test_a_selector_does_not_fail_on_a_device_that_another_pod_has_just_been_given():
    world = DraWorld(group("four", "g4dn.12xlarge"))
    name = world.publish("four", [device("gpu-0"), device("gpu-1", profile="1g.5gb")])
    world.submit(claiming("a-0"), claiming("b-0", request(f"{ATTRIBUTE}.profile == '1g.5gb'")))
    cluster = world.saved().snapshot(world.settings, NOW).cluster
    state = SchedulerState(cluster)
    (plain, selective), node = map(state.resolved, cluster.pods), state.nodes[name]
    assert not state.admits(selective, node)

    state.place(plain, node)

    assert state.admits(selective, node)
