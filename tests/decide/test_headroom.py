from datetime import UTC, datetime

import pytest

from gpuscaler.errors import InputError
from gpuscaler.model.headroom import Headroom
from gpuscaler.model.settings import parse_settings
from tests.builders import GPU, TAG, World, acted, findings, group, idle_for, minutes, pod, pods, submit

NOTEBOOK = {GPU: 1, "cpu": 1, "memory": "2Gi"}
LONG_IDLE = idle_for(minutes(30))


def keeping(count, *others, kind="g4dn.xlarge", limit=None, held=None, **schedule):
    headroom = {"pods": count, "requests": NOTEBOOK} | schedule
    return World(group("t4", kind, **held or {}), *others, maxHourlyCost=limit, groups={"t4": {"headroom": headroom}})


@pytest.mark.parametrize(("kind", "nodes"), [("g4dn.xlarge", 5), ("g4dn.12xlarge", 2)])
def test_room_is_launched_for_so_many_pods(kind, nodes):
    [launch] = [each for each in keeping(5, kind=kind).plan().actions if each.kind == "launch"]

    assert (launch.count, launch.why.reason) == (nodes, "Headroom")


def test_spare_room_and_nodes_on_their_way_count():
    world = keeping(9, kind="g4dn.12xlarge", held={"desired": 1})

    assert world.submit(pods("busy", 3, on=world.join("t4"))).plan().launches == {"t4": 1}


def test_only_the_idle_nodes_past_the_headroom_go():
    world = keeping(2)
    nodes = [world.join("t4", **LONG_IDLE) for _ in range(3)]

    plan = world.plan()

    assert (plan.launches, acted(plan, "remove")) == ({}, nodes[2:])
    assert "$0.526/h" in findings(plan)["Headroom"]


def test_it_is_refilled_as_soon_as_a_pod_is_about_to_take_it():
    world = keeping(1)
    world.join("t4")

    plan = world.submit(pod("notebook")).plan()

    assert (plan.verdict("notebook"), plan.launches) == ("fits", {"t4": 1})


def test_it_stays_within_the_cost_limit_and_comes_after_real_pods():
    plan = keeping(3, group("l4", "g6.xlarge"), limit=1.4).submit(pod("asr", memory="14Gi", cpu="3")).plan()

    assert sum(plan.launches.values()) == 2
    assert "lacks headroom for 2 of 3 pods: it would add" in findings(plan)["HeadroomShort"]


def test_it_gives_way_to_a_pod_that_the_cost_limit_blocks_and_comes_back_after():
    world = keeping(2, group("l4", "g6.xlarge"), limit=1.4)
    with world.simulated() as sim:
        sim.run(minutes(3))
        submit(sim, pod("train", nodeSelector={"node.kubernetes.io/instance-type": "g6.xlarge"}))
        sim.run(minutes(3))
        assert (sim.running(), sim.sizes(), sim.launched()) == (["ml/train"], {"t4": 1, "l4": 1}, {"t4": 2, "l4": 1})
        sim.finish("ml/train")
        sim.run(minutes(9))

        assert sim.sizes() == {"t4": 2}


def test_it_does_not_give_way_to_a_pod_that_the_limit_would_block_anyway():
    world = keeping(1, group("big", "g4dn.12xlarge"), limit=1)
    world.join("t4", **LONG_IDLE)

    assert acted(world.submit(pod("train", gpus=4)).plan(), "remove") == []


def test_a_lowered_limit_takes_back_as_much_as_it_must():
    world = keeping(3, limit=1.1)
    for _ in range(3):
        world.join("t4", **LONG_IDLE)

    assert len(acted(world.plan(), "remove")) == 1


@pytest.mark.parametrize(
    ("given", "cause"),
    [({"requests": {GPU: 2}}, "offers 1 of nvidia.com/gpu"), ({"held": {"mode": "observe"}}, "is in observe mode")],
)
def test_headroom_that_cannot_be_had_launches_nothing_and_says_why(given, cause):
    plan = keeping(1, **given).plan()

    assert plan.launches == {}
    assert cause in findings(plan)["HeadroomShort"]


def test_a_node_that_came_too_small_for_it_stops_further_launches():
    world = keeping(1, requests={"hugepages-2Mi": "1Gi"}, held={"tags": {f"{TAG}resources/hugepages-2Mi": "2Gi"}})
    world.join("t4", **LONG_IDLE)

    plan = world.plan()

    assert (plan.launches, acted(plan, "remove")) == ({}, [])
    assert "it launched i-" in findings(plan)["HeadroomShort"]


@pytest.mark.parametrize(("cordoned", "launches"), [(2, {"t4": 1}), (3, {})])
def test_it_is_not_refilled_for_ever_while_something_cordons_each_new_node(cordoned, launches):
    world = keeping(1)
    for _ in range(cordoned):
        world.join("t4", unschedulable=True)

    assert world.plan().launches == launches


@pytest.mark.parametrize(
    ("schedule", "time", "applies"),
    [
        ({"hours": "08:00-18:00", "timeZone": "Europe/Berlin"}, "2027-03-27T06:30", False),
        ({"hours": "08:00-18:00", "timeZone": "Europe/Berlin"}, "2027-03-28T06:30", True),
        ({"hours": "08:00-18:00"}, "2027-03-28T18:00", False),
        ({"hours": "02:30-04:00", "timeZone": "Europe/Berlin"}, "2027-03-28T01:00", True),
        ({"days": "Mon-Fri", "timeZone": "Asia/Tokyo"}, "2027-03-28T15:00", True),
        ({"days": "Mon-Fri"}, "2027-03-28T15:00", False),
        ({"days": ["saturday", "SUN"]}, "2027-03-28T15:00", True),
        ({"days": "Fri-Mon"}, "2027-03-28T15:00", True),
        ({"days": "Sat", "hours": "22:00-06:00"}, "2027-03-28T05:59", True),
        ({"days": "Sun", "hours": "22:00-06:00"}, "2027-03-28T05:59", False),
    ],
)
def test_a_schedule_follows_the_local_clock(schedule, time, applies):
    headroom = Headroom.model_validate({"pods": 1, "requests": NOTEBOOK} | schedule)

    assert headroom.applies(datetime.fromisoformat(time).replace(tzinfo=UTC)) is applies


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"timeZone": "Berlin"}, "'Berlin' is not a time zone"),
        ({"timeZone": "../../etc/passwd"}, "is not a time zone"),
        ({"timeZone": "Europe"}, "is not a time zone"),
        ({"hours": "8-18"}, "is not hours such as"),
        ({"hours": "08:00-08:00"}, "ends when it starts"),
        ({"days": "weekdays"}, "is not days such as"),
        ({"requests": {"memory": "lots"}}, "is not a quantity"),
        ({"requests": {}}, "should ask for something"),
        ({"timezone": "UTC"}, "did you mean 'timeZone'"),
    ],
)
def test_a_bad_headroom_is_named(given, cause):
    with pytest.raises(InputError, match=f"groups.t4.headroom.0.*{cause}"):
        keeping(1, **given)


def test_the_functions_get_the_schedule_as_it_was_written():
    settings = keeping(2, days="Mon-Fri", hours="8:00-18:00", timeZone="America/New_York").settings

    assert parse_settings(settings.as_json().encode()).groups == settings.groups


@pytest.mark.parametrize(
    ("dear", "annotations"),
    [({"minimum": 1}, {}), ({"mode": "observe"}, {}), ({}, {"gpuscaler/do-not-disrupt": "true"})],
)
def test_the_node_that_gives_way_is_one_that_can_go(dear, annotations):
    groups = group("nb-t4"), group("nb-a10g", "g5.xlarge", **dear), group("l4", "g6.xlarge")
    limit = 1 if "mode" in dear else 2
    world = World(*groups, maxHourlyCost=limit, groups={"nb-*": {"headroom": {"pods": 1, "requests": NOTEBOOK}}})
    cheap = world.join("nb-t4", **LONG_IDLE)
    world.join("nb-a10g", **idle_for(minutes(30), **annotations))

    plan = world.submit(pod("train", nodeSelector={"node.kubernetes.io/instance-type": "g6.xlarge"})).plan()

    assert acted(plan, "remove") == [cheap]
    assert "gives way to a pod" in findings(plan)["HeadroomShort"]


def test_settings_that_reach_no_group_are_pointed_out():
    plan = World(group("eks-lab-1f2e"), groups={"lab": {"idleTimeout": "1h"}, "eks-*": {}}).plan()

    assert [each.why.text for each in plan.findings if each.why.reason == "UnknownGroup"] == [
        "the settings under groups.lab match no opted-in Auto Scaling group"
    ]
