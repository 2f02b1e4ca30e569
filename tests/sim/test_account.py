"""The layer over moto adds what AWS does and moto does not."""

import pytest
from botocore.exceptions import ClientError

from tests.builders import World, group, seconds


@pytest.fixture
def sim():
    world = World(group("t4", mode=None, minimum=1, maximum=2))
    world.join("t4")
    with world.simulated() as sim:
        yield sim


def test_the_limits_of_a_group_hold(sim):
    client = sim.clients.aws.autoscaling
    [instance] = sim.account.aliases.values()

    with pytest.raises(ClientError, match="is above max value"):
        client.set_desired_capacity(AutoScalingGroupName="t4", DesiredCapacity=3)
    with pytest.raises(ClientError, match="min size constraint"):
        client.terminate_instance_in_auto_scaling_group(InstanceId=instance, ShouldDecrementDesiredCapacity=True)


def test_a_launch_takes_time_and_leaves_an_activity_and_an_event(sim):
    client = sim.clients.aws.autoscaling
    client.set_desired_capacity(AutoScalingGroupName="t4", DesiredCapacity=2)
    sim.settle()
    assert sim.sizes() == {"t4": 1}

    sim.timeline.sleep(seconds(6).total_seconds())
    sim.settle()

    assert sim.sizes() == {"t4": 2}
    assert client.describe_scaling_activities(AutoScalingGroupName="t4")["Activities"][0]["StatusCode"] == "Successful"
    assert "EC2 Instance Launch Successful" in sim.queue.receive()["Records"][0]["body"]


ZONES = ["us-east-1a", "us-east-1b"]


def zones_of(sim):
    return sorted(each["AvailabilityZone"] for each in sim.account.groups["t4"].in_service())


def pass_time(sim, count):
    for _ in range(count):
        sim.timeline.sleep(1)
        sim.settle()


def test_launches_spread_over_the_zones_and_inherit_the_protection_of_their_group():
    with World(group("t4", zones=ZONES, desired=2, NewInstancesProtectedFromScaleIn=True)).simulated() as sim:
        pass_time(sim, 6)

        assert zones_of(sim) == ZONES
        assert [each["ProtectedFromScaleIn"] for each in sim.account.groups["t4"].in_service()] == [True, True]


def test_a_lowered_size_spares_a_protected_instance_until_it_loses_its_protection():
    world = World(group("t4"))
    protected, _ = world.launch("t4", ProtectedFromScaleIn=True), world.launch("t4")
    with world.simulated() as sim:
        scaling, kept = sim.account.groups["t4"], sim.account.aliases[protected]
        scaling.resize(0)
        assert [each["InstanceId"] for each in scaling.in_service()] == [kept]

        sim.clients.aws.autoscaling.set_instance_protection(
            AutoScalingGroupName="t4", InstanceIds=[kept], ProtectedFromScaleIn=False
        )
        assert scaling.in_service() == []


@pytest.mark.parametrize(("protected", "after"), [(False, ZONES), (True, ZONES[:1] * 2)])
def test_a_group_rebalances_its_zones_by_ending_an_unprotected_instance(protected, after):
    world = World(group("t4", zones=ZONES))
    for _ in range(2):
        world.launch("t4", ProtectedFromScaleIn=protected)
    with world.simulated() as sim:
        sim.account.groups["t4"].rebalance()
        pass_time(sim, 31)

        assert zones_of(sim) == after
