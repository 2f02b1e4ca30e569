"""When EC2 does not deliver."""

import pytest

from gpuscaler.model.actions import Cancel
from gpuscaler.model.plan import Verdict
from gpuscaler.sim.moto_session import refusal
from gpuscaler.sim.timeline import Killed
from tests.builders import World, ago, group, minutes, once, pod, pods, seconds, submit

SOLD_OUT = (
    "We currently do not have sufficient g4dn.xlarge capacity in the Availability Zone you requested (us-east-1a)."
)
QUOTA = "Could not launch On-Demand Instances. VcpuLimitExceeded - more than your current vCPU limit of 0 allows."
UNSUPPORTED = (
    "Your requested instance type (g4dn.xlarge) is not supported in your requested Availability Zone (us-east-1a)."
)
BROKEN = "The security group 'sg-1' does not exist. Launching EC2 instance failed."
SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}
RESIZE = "autoscaling:SetDesiredCapacity"


def activity(message="", age=None):
    status = "Failed" if message else "Successful"
    fields = {"StatusCode": status, "StatusMessage": message, "Description": "Launching a new EC2 instance."}
    return {"AutoScalingGroupName": "a", "StartTime": ago(age or seconds(18)), **fields}


def failed(*activities, **first):
    """Group a has failed. The others are a twin, another zone, a dearer type and a yet dearer spot group."""
    world = World(
        group("a", **{"desired": 2} | first),
        group("a-twin"),
        group("b", zones=["us-east-1b"], tags={"gpuscaler:hourly-price": "0.6"}),
        group("l4", "g6.xlarge"),
        group("spot", "g5.xlarge", template=SPOT),
    )
    world.replies.append({"Activities": list(activities)})
    return world.submit(pods("asr", 2))


def cancels(plan):
    return {each.group: each.count for each in plan.actions if isinstance(each, Cancel)}


@pytest.mark.parametrize(
    ("message", "instead"), [(SOLD_OUT, "b"), (UNSUPPORTED, "b"), (QUOTA, "spot"), (BROKEN, "a-twin")]
)
def test_the_request_is_taken_back_and_goes_past_what_failed_in_the_same_plan(message, instead):
    plan = failed(activity(message)).plan()

    assert (cancels(plan), plan.launches) == ({"a": 2}, {instead: 2})


def test_with_no_way_round_a_quota_the_pod_is_told_which_to_raise():
    world = failed(activity(QUOTA))
    del world.groups["spot"]

    report = world.plan().pod("asr-0")

    assert report.verdict is Verdict.BLOCKED
    assert "L-DB2E81BA" in report.why.text


@pytest.mark.parametrize("history", [[activity(SOLD_OUT, minutes(90))], [activity(SOLD_OUT), activity(age=seconds(5))]])
def test_a_failure_that_is_old_or_was_followed_by_a_launch_is_history(history):
    plan = failed(*history).plan()

    assert (cancels(plan), plan.verdict("asr-0")) == ({}, Verdict.WAIT)


@pytest.mark.parametrize(("first", "taken_back"), [({"minimum": 1}, {"a": 1}), ({"mode": "assist"}, {})])
def test_what_cannot_be_taken_back_is_still_not_waited_for(first, taken_back):
    plan = failed(activity(SOLD_OUT), **first).plan()

    assert (cancels(plan), plan.launches) == (taken_back, {"b": 2})


@pytest.fixture
def sim():
    world = World(group("a"), group("b", "g6.xlarge"))
    world.submit(pod("training", on=world.join("a")), pod("asr"))
    with world.simulated() as sim:
        sim.account.groups["a"].failing = SOLD_OUT
        yield sim


def test_an_instance_delivered_during_the_decrease_costs_no_running_one(sim):
    group_a = sim.account.groups["a"]
    sim.run(seconds(2))
    once(sim, "before", RESIZE, group_a.add_instance)
    sim.run(minutes(4))

    assert sorted(sim.running()) == ["ml/asr", "ml/training"]
    assert [each["ProtectedFromScaleIn"] for each in group_a.in_service()] == [True]


@pytest.mark.parametrize("registers_again", [False, True])
def test_our_protection_is_lifted_even_if_the_state_is_lost(sim, registers_again):
    sim.run(seconds(20))
    for each in sim.api.all("nodes") if registers_again else ():
        sim.api.patch("nodes", each, {"metadata": {"annotations": {"gpuscaler/protected": None}}})
        sim.run(minutes(1))
    assert sim.account.groups["a"].in_service()[0]["ProtectedFromScaleIn"]
    sim.api.remove("configmaps", sim.api.find("configmaps", "state", "gpuscaler"))
    sim.finish("ml/training")
    sim.finish("ml/asr")
    sim.run(minutes(2))

    assert not sim.account.groups["a"].in_service()[0]["ProtectedFromScaleIn"]


def test_nothing_is_launched_in_its_stead_until_the_request_is_taken_back(sim):
    sim.run(seconds(2))
    once(sim, "before", RESIZE, refusal("Throttling", "Rate exceeded"))
    sim.run(seconds(4))
    assert sim.account.groups["b"].desired == 0

    sim.run(seconds(10))
    assert (sim.account.groups["a"].desired, sim.account.groups["b"].desired) == (1, 1)


def test_a_decrease_that_a_kill_kept_from_being_sent_is_sent_by_the_next_reconcile(sim):
    sim.run(seconds(2))
    once(sim, "before", RESIZE, Killed())
    sim.run(seconds(70))

    assert (sim.account.groups["a"].desired, sim.account.groups["b"].desired) == (1, 1)


def test_an_instance_that_has_not_joined_is_not_protected():
    with World(group("a"), group("b", "g6.xlarge")).submit(pod("one"), pod("two")).simulated() as sim:
        sim.account.groups["a"].failing, sim.account.groups["a"].delivers = SOLD_OUT, 1
        sim.run(seconds(20))

        assert [each["ProtectedFromScaleIn"] for each in sim.account.groups["a"].in_service()] == [False]
        assert sim.account.groups["a"].desired == 1


def test_a_lone_group_is_tried_again_ever_more_slowly_until_it_delivers():
    with World(group("a")).submit(pod("asr")).simulated() as sim:
        sim.account.groups["a"].failing = SOLD_OUT
        sim.run(minutes(30))
        assert len(sim.account.groups["a"].activities) == 4

        sim.account.groups["a"].failing = ""
        sim.run(minutes(25))
        assert (sim.launched(), sim.running()) == ({"a": 1}, ["ml/asr"])


def test_a_group_that_we_may_not_resize_does_not_hold_the_pod():
    with World(group("a"), group("b", "g6.xlarge")).simulated() as sim:
        once(sim, "before", RESIZE, refusal("AccessDenied", "no", 403))
        submit(sim, pod("asr"))
        sim.run(seconds(10))

        assert sim.launched() == {"b": 1}
