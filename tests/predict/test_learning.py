import pytest

from gpuscaler.model.state import State
from tests.addons import CONFIG, devices, helm, node_template_of, nodeadm, shared
from tests.builders import GPU, TAG, World, group, minutes

GIB = 2**30


def emptied(world):
    """The same world, once its nodes are gone and only what was learned is left."""
    world.state = State(learned=world.plan().memory["learned"])
    world.objects = [each for each in world.objects if each["kind"] != "Node"]
    for each in world.groups.values():
        each.update(Instances=[], DesiredCapacity=0)
    return world


def test_a_node_beats_a_tag_and_a_tag_beats_the_formula():
    world = World(group("t4", tags={TAG + "resources/memory": "13Gi", TAG + "label/team": "a"}))
    assert (node_template_of(world).allocatable["memory"], node_template_of(world).sources["cpu"]) == (
        13 * GIB,
        "formula",
    )

    world.join("t4", allocatable={"memory": "12Gi"}, labels={"team": "b"})
    shape = node_template_of(world)

    assert (shape.allocatable["memory"], shape.labels["team"]) == (12 * GIB, "b")
    assert shape.sources["memory"] == "a healthy node"
    assert "kubernetes.io/hostname" not in shape.labels


def test_for_devices_the_config_beats_a_node_a_node_a_tag_and_a_tag_the_hardware():
    world = World(group("t4", tags={TAG + "resources/" + GPU: "2"}))
    assert devices(node_template_of(world)) == {"gpu": 2}
    world.join("t4", gpus=8)
    assert devices(node_template_of(world)) == {"gpu": 8}
    assert devices(node_template_of(world.submit(helm({"a": shared(4)})))) == {"gpu": 4}


def test_what_was_learned_outlives_the_node_and_not_the_template():
    world = World(group("t4"))
    world.join("t4", gpus=0, allocatable={GPU + ".shared": "4"})
    assert devices(node_template_of(emptied(world))) == {"gpu.shared": 4}

    world.templates[0]["VersionNumber"] = 2
    world.groups["t4"]["LaunchTemplate"]["Version"] = "2"

    assert devices(node_template_of(world)) == {"gpu": 1}
    assert world.plan().memory["learned"] == {}


@pytest.mark.parametrize(
    "unfit",
    [
        {"gpus": 0, "age": minutes(2)},
        {"gpus": 7, "capacity": {GPU: "8"}},
        {"gpus": 7},
        {"ready": False},
        {"conditions": [{"type": "AcceleratedHardwareReady", "status": "False"}]},
        {"unschedulable": True},
        {"member": {"lifecycle": "Terminating"}},
        {"member": {"version": "7"}},
    ],
    ids=str,
)
def test_a_node_that_is_starting_sick_leaving_or_outdated_teaches_nothing(unfit):
    world = World(group("a100", "p4d.24xlarge"))
    expected = node_template_of(world)
    world.join("a100", allocatable={"memory": "1Gi"}, **unfit)

    assert node_template_of(world) == expected


def test_a_node_that_has_lost_a_shared_gpu_does_not_lower_the_count():
    world = World(group("t4", "g4dn.12xlarge"))
    world.join("t4", gpus=16)
    emptied(world).join("t4", gpus=12)

    assert devices(node_template_of(world)) == {"gpu": 16}


def test_a_config_label_put_on_one_node_by_hand_says_nothing_of_the_next():
    world = World(group("t4", user_data=nodeadm())).submit(helm({"default": {}, "four": shared(4)}))
    world.join("t4", gpus=4, labels={CONFIG: "four", "nvidia.com/gpu.product": "Tesla-T4-SHARED"})

    assert devices(node_template_of(world)) == {"gpu": 1}
    assert node_template_of(world).labels["nvidia.com/gpu.product"] == "Tesla-T4"


def test_what_was_learned_of_devices_goes_when_the_plugin_changes():
    world = World(group("t4")).submit(helm({"a": shared(4)}))
    world.join("t4", gpus=4, allocatable={"memory": "12Gi"})
    emptied(world).objects[:] = helm()

    assert devices(node_template_of(world)) == {"gpu": 1}
    assert node_template_of(world).allocatable["memory"] == 12 * GIB


def test_a_node_that_is_a_gpu_short_of_its_tag_does_not_lower_the_count():
    world = World(group("a10g", "g5.12xlarge", tags={TAG + "resources/" + GPU: "16"}))
    world.join("a10g", gpus=12)

    assert devices(node_template_of(world)) == {"gpu": 16}
