"""A group never picks a busy node."""

import pytest

from gpuscaler.sim.moto_session import refusal
from tests.builders import World, acted, findings, group, idle_for, minutes, pod, submit

ZONES = ("us-east-1a", "us-east-1b")
PROTECTED = {"member": {"ProtectedFromScaleIn": True}}
OURS = PROTECTED | {"annotations": {"gpuscaler/protected": "1"}}


def named(plan, kind):
    return [instance for action in plan.actions if action.kind == kind for instance in action.instances]


def test_busy_nodes_are_protected_before_an_idle_one_is_removed():
    world = World(group("t4", zones=ZONES))
    busy, bare, idle = world.join("t4"), world.join("t4"), world.join("t4", **idle_for(minutes(20)))
    world.submit(pod("train", on=busy), pod("debug", 0, on=bare, owner=None))

    plan = world.plan()

    kinds = [action.kind for action in plan.actions]
    assert (named(plan, "protect"), acted(plan, "remove")) == ([busy, bare], [idle])
    assert kinds.index("protect") < kinds.index("remove")


@pytest.mark.parametrize("mode", ["assist", "observe"])
def test_other_modes_protect_nothing_and_say_how_to_lift_what_is_left(mode):
    world = World(group("t4", mode=mode))
    world.submit(pod("new", on=world.join("t4")), pod("old", on=world.join("t4", **OURS)))

    plan = world.plan()

    assert named(plan, "protect") + named(plan, "unprotect") == []
    assert "gpuscaler cleanup" in findings(plan)["ProtectionLeft"]


def test_only_our_own_protection_is_lifted_from_an_idle_node():
    world = World(group("t4"))
    ours, _ = world.join("t4", **OURS), world.join("t4", **PROTECTED)

    assert named(world.plan(), "unprotect") == [ours]


@pytest.mark.parametrize("inherited", [True, False])
def test_protection_that_the_whole_group_inherits_keeps_no_idle_node(inherited):
    world = World(group("t4", NewInstancesProtectedFromScaleIn=inherited))
    host = world.join("t4", **PROTECTED, **idle_for(minutes(20)))

    assert acted(world.plan(), "remove") == [host] * inherited


def refresh(status="InProgress", **preferences):
    return {"InstanceRefreshes": [{"AutoScalingGroupName": "t4", "Status": status, "Preferences": preferences}]}


def managed(status):
    return {
        "nodegroup": {"nodegroupName": "t4", "resources": {"autoScalingGroups": [{"name": "t4"}]}, "status": status}
    }


@pytest.mark.parametrize(
    ("reply", "desired", "stands_aside"),
    [
        (refresh(), 2, True),
        (refresh("Successful"), 2, False),
        (refresh(ScaleInProtectedInstances="Ignore"), 2, False),
        (managed("UPDATING"), 2, True),
        (managed("DELETING"), 0, True),
        (managed("ACTIVE"), 2, False),
    ],
    ids=str,
)
def test_protection_is_lifted_while_the_owner_replaces_the_instances(reply, desired, stands_aside):
    world = World(group("t4"))
    new, old = world.join("t4"), world.join("t4", **OURS)
    world.groups["t4"]["DesiredCapacity"] = desired
    world.replies.append(reply)

    plan = world.submit(pod("new", on=new), pod("old", on=old)).plan()

    assert (named(plan, "protect"), named(plan, "unprotect")) == (([], [old]) if stands_aside else ([new], []))


def test_protection_stays_when_eks_has_only_lowered_the_size():
    world = World(group("t4"))
    world.submit(pod("train", on=world.join("t4", **OURS))).replies.append(managed("UPDATING"))
    world.groups["t4"]["DesiredCapacity"] = 0

    assert named(world.plan(), "unprotect") == []


@pytest.mark.parametrize(("mode", "fate"), [("scale", "puts its replacement off"), ("assist", "AWS will end it")])
def test_a_busy_node_near_its_groups_maximum_lifetime_is_named(mode, fate):
    world = World(group("t4", mode=mode, MaxInstanceLifetime=14 * 86400))
    old, within_startup_timeout = world.join("t4", age=minutes(14 * 1440 - 60)), world.join("t4")

    plan = world.submit(pod("old", on=old), pod("young", on=within_startup_timeout)).plan()

    [finding] = [each for each in plan.findings if each.why.reason == "MaxInstanceLifetime"]
    assert finding.subject == f"node/{old}"
    assert fate in finding.why.text


def test_no_size_is_lowered_over_work_on_an_instance_that_cannot_be_protected_yet():
    for lifecycle, cancels in (("InService", 1), ("Pending:Wait", 0)):
        world = World(group("t4"))
        world.submit(pod("train", on=world.join("t4", member={"lifecycle": lifecycle})))
        world.groups["t4"]["DesiredCapacity"] = 2
        failed = {"StatusCode": "Failed", "StatusMessage": "InsufficientInstanceCapacity"}
        world.replies.append(
            {"Activities": [{"AutoScalingGroupName": "t4", "StartTime": "2026-12-01T11:59:50Z"} | failed]}
        )

        assert sum(action.kind == "cancel" for action in world.plan().actions) == cancels


def test_a_size_that_is_reset_ends_no_work_and_the_group_still_grows_and_shrinks():
    world = World(group("t4"))
    with world.submit(pod("train", on=world.join("t4"), owner=None)).simulated() as sim:
        sim.run(minutes(2))
        sim.account.groups["t4"].resize(0)
        submit(sim, pod("asr"))
        sim.run(minutes(5))
        assert sorted(sim.running()) == ["ml/asr", "ml/train"]

        sim.account.groups["t4"].resize(0)
        sim.finish("ml/train")
        sim.run(minutes(10))
        assert (sim.running(), sim.sizes(), sim.launched()) == (["ml/asr"], {"t4": 1}, {"t4": 1})


def test_a_group_of_several_zones_loses_no_node_while_its_busy_ones_cannot_be_protected():
    def deny(request):
        raise refusal("AccessDenied", "not allowed")

    world = World(group("t4", zones=ZONES))
    world.join("t4", **idle_for(minutes(20)))
    with world.submit(pod("train", on=world.join("t4"))).simulated() as sim:
        sim.account.answers["SetInstanceProtection"] = deny
        sim.run(minutes(6))
        assert sim.sizes() == {"t4": 2}

        sim.account.answers.clear()
        sim.run(minutes(2))
        assert sim.sizes() == {"t4": 1}
