import pytest

from gpuscaler.model.actions import Tag
from gpuscaler.model.own_tags import own_tags
from gpuscaler.sim.timeline import Killed
from tests.addons import MIG, config_map, devices, helm, node_template_of, nodeadm, operator, shared
from tests.builders import GPU, TAG, World, findings, group, minutes, once, submit

GPUS, TEAM = TAG + "resources/" + GPU, TAG + "label/team"
USER_DATA = nodeadm({"team": "speech"}, [f"{GPU}=present:NoSchedule"])


def tag_actions(world):
    return [action for action in world.plan().actions if isinstance(action, Tag)]


def written(world):
    """Apply the plan's tag actions to the world's only group, and return its tags."""
    [item] = world.groups.values()
    tags = {each["Key"]: each["Value"] for each in item["Tags"]}
    for action in tag_actions(world):
        tags = {key: value for key, value in tags.items() if key not in action.delete} | action.set
    item["Tags"] = [{"Key": key, "Value": value} for key, value in tags.items()]
    return tags


@pytest.mark.parametrize("mode", ["assist", "scale"])
def test_the_tags_state_the_next_node_and_are_written_once(mode):
    world = World(group("t4", mode=mode, user_data=USER_DATA)).submit(helm({"a": shared(4)}))

    tags = written(world)

    assert (tags[GPUS], tags[TEAM], tags[TAG + "taint/" + GPU]) == ("4", "speech", "present:NoSchedule")
    assert tags[TAG + "resources/cpu"] == "3920m"
    assert tag_actions(world) == []


def test_no_tags_are_written_where_they_are_not_wanted():
    world = World(group("a", mode="observe"), group("b"), groups={"b": {"writeTags": False}})

    assert tag_actions(world) == []


def test_our_stale_tags_are_not_evidence_and_are_removed():
    world = World(group("t4", user_data=USER_DATA)).submit(helm({"a": shared(4, renameByDefault=True)}))
    assert written(world)[GPUS] == "0"

    world.objects.clear()
    world.templates[:] = [group("t4", user_data=nodeadm())[1]]

    assert devices(node_template_of(world)) == {"gpu": 1}
    tags = written(world)
    assert tags[GPUS] == "1"
    assert not {TEAM, GPUS + ".shared", TAG + "taint/" + GPU} & set(tags)


def test_a_tag_of_ours_that_an_operator_edits_becomes_theirs():
    world = World(group("t4"))
    written(world)
    next(each for each in world.groups["t4"]["Tags"] if each["Key"] == GPUS)["Value"] = "6"

    assert written(world)[GPUS] == "6"
    assert devices(node_template_of(world)) == {"gpu": 6}


def test_of_an_operators_tags_only_a_contradicted_device_count_is_corrected():
    theirs = {GPUS: "1", TEAM: "vision", TAG + "resources/memory": "9Gi", TAG + "resources/example.com/fuse": "2"}
    world = World(group("t4", user_data=USER_DATA, tags=theirs)).submit(helm({"a": shared(4)}))
    world.join("t4", gpus=4)

    assert written(world).items() >= (theirs | {GPUS: "4"}).items()


def test_a_group_whose_plugin_would_exit_is_tagged_with_no_gpus():
    world = World(group("t4")).submit(helm({"a": shared(4)}))
    written(world)
    world.objects[1] = config_map("sharing", {"a": shared(1)})

    assert written(world)[GPUS] == "0"


def test_user_data_that_cannot_be_read_leaves_the_tags_as_they_were():
    world = World(group("t4", user_data=USER_DATA))
    before = written(world)
    world.templates[:] = [group("t4", user_data="kind: NodeConfig\nspec: [")[1]]

    assert written(world) == before


def test_an_operators_count_of_a_name_that_is_not_advertised_is_zeroed_and_kept():
    world = World(group("t4", tags={GPUS + ".shared": "4"})).submit(helm({"a": shared(4)}))

    assert written(world)[GPUS + ".shared"] == "0"
    assert tag_actions(world) == []


@pytest.mark.parametrize(("others", "kept"), [(44, 3), (47, 0), (48, 0)])
def test_the_most_needed_tags_come_first_and_the_rest_are_named(others, kept):
    theirs = {f"cost-{index}": "x" for index in range(others)} | {"aws:cloudformation:stack-name": "not counted"}
    world = World(group("t4", user_data=USER_DATA, tags=theirs)).submit(helm())

    tags = written(world)

    assert len(tags) - 1 <= 50
    assert list(own_tags(tags)) == [GPUS, TAG + "taint/" + GPU, TEAM][:kept]
    assert "50 tags" in findings(world.plan())["TagLimit"]
    assert "resources/cpu" in findings(world.plan())["TagLimit"]
    assert tag_actions(world) == []


def live_tags(sim):
    return {each["Key"]: each for each in sim.account.groups["gpu"].describe()["Tags"]}


def test_a_change_of_config_reaches_the_tags_within_a_tick_and_no_instance():
    with World(group("gpu", mode="assist")).submit(helm({"a": shared(4)})).simulated() as sim:
        sim.run(minutes(3.5))
        assert sim.timeline.calls.count("autoscaling:CreateOrUpdateTags") == 1

        submit(sim, config_map("sharing", {"a": shared(8)}))
        sim.run(minutes(1))

        assert live_tags(sim)[GPUS]["Value"] == "8"
        assert live_tags(sim)[GPUS]["PropagateAtLaunch"] is False


def test_a_crash_between_two_calls_disowns_no_tag():
    world = World(group("gpu", "p5.48xlarge", user_data=nodeadm({MIG: "all-balanced"}))).submit(operator(mig="mixed"))
    with world.simulated() as sim:
        once(sim, "after", "autoscaling:CreateOrUpdateTags", Killed())
        sim.run(minutes(3))

        tags = {key: each["Value"] for key, each in live_tags(sim).items()}
        assert len(tags) > 25
        assert set(own_tags(tags)) == {key for key in tags if key.startswith(TAG)}
