import pytest

from tests.addons import daemon_set
from tests.builders import World, group, pod

GIB = 2**30


def memory_taken(world):
    return [report.node_template.daemons.get("memory", 0) // GIB for report in world.plan().groups]


@pytest.mark.parametrize(("sizes", "taken"), [([1, 40], [1, 41]), ([8, 9, 1], [10, 18])], ids=["alone", "together"])
def test_a_daemon_set_takes_room_only_where_it_fits(sizes, taken):
    world = World(group("a-small"), group("b-large", "g4dn.4xlarge"))
    world.submit([daemon_set(f"agent{size}", requests={"memory": f"{size}Gi"}) for size in sizes], pod("asr"))

    assert (memory_taken(world), world.plan().launches) == (taken, {"a-small": 1})


def test_a_daemon_set_that_runs_on_the_groups_nodes_comes_before_a_larger_one():
    world = World(group("t4")).submit([daemon_set(f"agent{size}", requests={"memory": f"{size}Gi"}) for size in (8, 9)])
    world.submit(pod("agent8-a", 0, memory="8Gi", on=world.join("t4"), owner="DaemonSet", namespace="nvidia"))

    assert memory_taken(world) == [8]


def test_nothing_is_launched_where_the_device_plugin_does_not_fit():
    world = World(group("t4")).submit(daemon_set("nvidia-device-plugin", requests={"memory": "40Gi"}), pod("asr"))

    assert world.plan().launches == {}
