from dataclasses import replace

import pytest

from gpuscaler.model.permissions import aws_actions
from gpuscaler.model.plan import NodeState
from gpuscaler.model.settings import parse_settings
from gpuscaler.sim.moto_session import refusal
from gpuscaler.sim.timeline import Killed
from tests.addons import node_group
from tests.builders import (
    World,
    acted,
    ago,
    findings,
    group,
    idle_for,
    minutes,
    node,
    once,
    pod,
    pods,
    seconds,
    states,
    submit,
)

LONG = idle_for(minutes(20))


def with_idle_nodes(count=1, **settings):
    world = World(group("t4"), scaleDown="stop", **settings)
    for _ in range(count):
        world.join("t4", **LONG)
    return world


def lifecycles(sim):
    return sorted(each["LifecycleState"] for each in sim.account.groups["t4"].describe()["Instances"])


@pytest.fixture
def stopped():
    with with_idle_nodes().simulated() as sim:
        sim.run(minutes(4))
        assert (lifecycles(sim), sim.api.all("nodes")) == (["Standby"], [])
        yield sim


def test_a_stopped_instance_is_started_before_any_is_launched(stopped):
    submit(stopped, pods("asr", 2))
    stopped.run(minutes(3))

    assert (len(stopped.running()), stopped.launched()) == (2, {"t4": 1})
    assert (lifecycles(stopped), stopped.account.groups["t4"].desired) == (["InService"] * 2, 2)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("call", ["ec2:CreateTags", "ec2:StartInstances", "autoscaling:ExitStandby"])
def test_a_crash_during_a_start_ends_with_that_one_node(stopped, moment, call):
    once(stopped, moment, call, Killed())
    submit(stopped, pod("asr"))
    stopped.run(minutes(6))

    assert (stopped.running(), stopped.launched()) == (["ml/asr"], {})
    assert (lifecycles(stopped), stopped.account.groups["t4"].desired) == (["InService"], 1)


def test_an_instance_is_stopped_without_our_protection_so_a_lost_state_leaks_nothing():
    world = World(group("t4"), scaleDown="stop")
    since = LONG["annotations"] | {"gpuscaler/protected": "1"}
    world.join("t4", **LONG | {"annotations": since, "member": {"ProtectedFromScaleIn": True}})
    with world.simulated() as sim:
        # While a resize is unsettled, as it is after each stop, protection is lifted from no instance in service.
        once(sim, "before", "autoscaling:SetInstanceProtection", refusal("Throttling", "Rate exceeded"))
        sim.run(minutes(1))

        assert sim.api.all("nodes") == []
        (member,) = sim.account.groups["t4"].describe()["Instances"]
        assert (member["LifecycleState"], member["ProtectedFromScaleIn"]) == ("Standby", False)


def test_a_start_that_finds_no_capacity_falls_back_to_a_launch(stopped):
    t4 = stopped.account.groups["t4"]
    t4.failing = "Insufficient capacity."
    submit(stopped, pod("asr"))
    stopped.run(seconds(3))
    t4.failing = ""
    stopped.run(minutes(3))

    assert (stopped.running(), stopped.launched(), lifecycles(stopped)) == (["ml/asr"], {"t4": 1}, ["InService"])


def test_stopped_instances_are_capped_in_number_and_in_age():
    with with_idle_nodes(3, maxStopped=2, maxStoppedAge="10m").simulated() as sim:
        sim.run(minutes(5))
        assert lifecycles(sim) == ["Standby"] * 2

        sim.run(minutes(10))
        assert (lifecycles(sim), sim.account.groups["t4"].desired) == ([], 0)


def test_one_from_an_earlier_template_is_not_started_and_is_ended_only_if_we_stopped_it():
    world = World(group("t4"), scaleDown="stop").submit(pod("asr"))
    ours, _ = (world.launch("t4", lifecycle="Standby", power="stopped", version="7") for _ in range(2))
    world.instances[0]["Tags"] = [{"Key": "gpuscaler:heading", "Value": "stop 2026-12-01T11:00:00Z"}]

    plan = world.plan()

    assert (plan.launches, acted(plan, "start"), acted(plan, "remove")) == ({"t4": 1}, [], [ours])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"template": {"InstanceMarketOptions": {"MarketType": "spot"}}}, "spot"),
        ({"tags": node_group("t4")[1]}, "managed node group"),
        ({"Tags": [{"Key": "gpuscaler:cluster", "Value": "prod"}, {"Key": "gpuscaler:mode", "Value": "scale"}]}, "IAM"),
    ],
)
def test_a_group_that_cannot_stop_says_why_and_terminates(fields, cause):
    world = World(group("t4", **fields), scaleDown="stop")
    host = world.join("t4", **LONG)

    plan = world.plan()

    assert cause in findings(plan)["CannotStop"]
    assert (acted(plan, "remove"), acted(plan, "stop")) == ([host], [])


def test_a_warming_instance_is_neither_capacity_nor_a_fault():
    warm = {"InstanceId": "i-warm", "InstanceType": "g4dn.xlarge", "LifecycleState": "Warmed:Pending"}
    with World(group("t4")).submit(node("warming", instance="i-warm")).simulated() as sim:
        sim.account.moto("autoscaling", "PutWarmPool", AutoScalingGroupName="t4")
        sim.account.answers["DescribeWarmPool"] = lambda _: {"Instances": [warm]}
        submit(sim, pod("asr"))
        sim.queue.tick()

        plan = sim.invoke(sim.queue.receive()).plan

        assert (plan.launches, states(plan)) == ({"t4": 1}, {"i-warm": NodeState.STOPPED})


def test_an_instance_that_cannot_be_stopped_is_not_paid_for_for_ever():
    def refuse(_):
        raise refusal("OperationNotPermitted", "stop protection is on")

    with with_idle_nodes().simulated() as sim:
        sim.account.answers["StopInstances"] = refuse
        sim.run(minutes(15))

        assert (lifecycles(sim), sim.account.groups["t4"].desired) == ([], 0)


def test_a_passing_error_on_a_start_costs_no_stopped_instance(stopped):
    once(stopped, "before", "ec2:StartInstances", refusal("RequestExpired", "no"))
    submit(stopped, pod("asr"))
    stopped.run(minutes(3))

    assert (stopped.running(), stopped.launched()) == (["ml/asr"], {})


def test_a_pod_stuck_in_terminating_does_not_send_its_node_in_and_out_of_standby():
    world = World(group("t4"), scaleDown="stop")
    deleted = {"deletionTimestamp": ago(minutes(30)), "finalizers": ["example.com/stuck"]}
    world.submit(pod("stuck", gpus=0, on=world.join("t4", **LONG), metadata=deleted))
    with world.simulated() as sim:
        sim.run(minutes(4))

        steps = ("autoscaling:EnterStandby", "autoscaling:ExitStandby", "ec2:StopInstances")
        assert [sim.timeline.calls.count(call) for call in steps] == [1, 0, 1]


def turn_stop_off(sim):
    """Deploy settings without `scaleDown: stop`. Return a function that lists the calls since then that IAM refuses."""
    before, settings = len(sim.timeline.calls), parse_settings(b"cluster: prod")
    lost = aws_actions("reconcile", sim.clients.settings).keys() - aws_actions("reconcile", settings).keys()
    assert len(lost) == 5
    sim.clients = replace(sim.clients, settings=settings)
    return lambda: [call for call in sim.timeline.calls[before:] if call in lost]


def kill_at(sim, moment, call):
    """Run until a reconcile is killed at this call."""
    once(sim, moment, call, Killed())
    before = len(sim.timeline.calls)
    for _ in range(300):
        sim.run(seconds(1))
        if call in sim.timeline.calls[before:]:
            return
    pytest.fail(f"{call} was never called")


def test_turning_stop_off_terminates_the_stopped_instances_without_the_rights_to_stop(stopped):
    refused = turn_stop_off(stopped)
    stopped.run(minutes(2))

    assert (lifecycles(stopped), stopped.account.groups["t4"].desired, refused()) == ([], 0, [])


@pytest.mark.parametrize("call", ["ec2:CreateTags", "autoscaling:EnterStandby", "ec2:StopInstances"])
def test_turning_stop_off_during_a_stop_terminates_the_instance(call):
    with with_idle_nodes().simulated() as sim:
        kill_at(sim, "after", call)
        refused = turn_stop_off(sim)
        sim.run(minutes(5))

        assert (lifecycles(sim), sim.api.all("nodes"), sim.account.groups["t4"].desired, refused()) == ([], [], 0, [])


@pytest.mark.parametrize("call", ["ec2:CreateTags", "ec2:StartInstances", "autoscaling:ExitStandby"])
def test_turning_stop_off_during_a_start_still_gives_the_pod_one_node(stopped, call):
    submit(stopped, pod("asr"))
    kill_at(stopped, "after", call)
    refused = turn_stop_off(stopped)
    stopped.run(minutes(8))

    assert (stopped.running(), len(lifecycles(stopped)), refused()) == (["ml/asr"], 1, [])


@pytest.mark.parametrize(
    ("lifecycle", "reason", "command"),
    [("Standby", "StrandedOnStandby", "exit-standby"), ("InService", "StandbyTagLeft", "delete-tags")],
)
def test_without_stop_a_busy_instance_that_was_starting_is_kept_and_named_with_a_command(lifecycle, reason, command):
    world = World(group("t4"))
    world.submit(pod("train", on=world.join("t4", member={"lifecycle": lifecycle})))
    world.instances[0]["Tags"] = [{"Key": "gpuscaler:heading", "Value": "start 2026-12-01T11:00:00Z"}]

    plan = world.plan()

    assert [command in finding.why.hint for finding in plan.findings if finding.why.reason == reason] == [True]
    assert (acted(plan, "remove"), acted(plan, "start"), acted(plan, "stop")) == ([], [], [])


def test_an_instance_that_is_terminated_on_standby_is_reported_and_never_billed():
    with with_idle_nodes(maxHourlyCost=0.6).simulated() as sim:
        sim.run(minutes(2))
        [instance] = sim.account.aliases.values()
        sim.account.terminate_on_standby(instance)
        sim.run(minutes(1))
        assert "but it was terminated" in findings(sim.plans[-1])["TerminatedOnStandby"]

        sim.timeline.sleep(3600)
        submit(sim, pod("asr"))
        sim.run(minutes(3))

        assert (sim.running(), sim.launched()) == (["ml/asr"], {"t4": 1})
        assert "but EC2 no longer knows it" in findings(sim.plans[-1])["TerminatedOnStandby"]


@pytest.mark.parametrize(
    ("lifecycle", "ready", "described", "reason"),
    [
        ("Standby", False, True, "CheapestFit"),
        ("Standby", True, True, "CostLimit"),
        ("Standby", False, False, "CostLimit"),
        ("InService", False, True, "CostLimit"),
    ],
)
def test_an_instance_that_ec2_does_not_list_is_free_only_on_standby_and_with_no_ready_node(
    lifecycle, ready, described, reason
):
    world = World(group("t4"), maxHourlyCost=0.6)
    world.submit(pod("train", on=world.join("t4", member={"lifecycle": lifecycle}, ready=ready)), pod("asr"))
    world.instances.clear()
    documents = [each for each in world.documents() if described or "Reservations" not in each]
    world.documents = lambda: documents

    plan = world.plan()

    assert (plan.pod("asr").why.reason, acted(plan, "remove")) == (reason, [])


@pytest.mark.parametrize(
    ("kind", "strategy", "action"),
    [("g4dn.xlarge", "RAID0", "remove"), ("g4dn.xlarge", "Mount", "stop"), ("p3.2xlarge", "RAID0", "stop")],
)
def test_a_node_whose_images_are_on_local_disks_is_terminated(kind, strategy, action):
    config = (
        "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: "
        f"{{instance: {{localStorage: {{strategy: {strategy}}}}}}}"
    )
    world = World(group("gpu", kind, user_data=config), scaleDown="stop")
    idle = world.join("gpu", **LONG)

    plan = world.plan()

    assert (acted(plan, action), "CannotStop" in findings(plan)) == ([idle], action == "remove")
