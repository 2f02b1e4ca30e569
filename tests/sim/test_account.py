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
    client = sim.system.aws.autoscaling
    [instance] = sim.account.aliases.values()

    with pytest.raises(ClientError, match="is above max value"):
        client.set_desired_capacity(AutoScalingGroupName="t4", DesiredCapacity=3)
    with pytest.raises(ClientError, match="min size constraint"):
        client.terminate_instance_in_auto_scaling_group(InstanceId=instance, ShouldDecrementDesiredCapacity=True)


def test_a_launch_takes_time_and_leaves_an_activity_and_an_event(sim):
    client = sim.system.aws.autoscaling
    client.set_desired_capacity(AutoScalingGroupName="t4", DesiredCapacity=2)
    sim.settle()
    assert sim.sizes() == {"t4": 1}

    sim.timeline.sleep(seconds(6).total_seconds())
    sim.settle()

    assert sim.sizes() == {"t4": 2}
    assert client.describe_scaling_activities(AutoScalingGroupName="t4")["Activities"][0]["StatusCode"] == "Successful"
    assert "EC2 Instance Launch Successful" in sim.queue.receive()["Records"][0]["body"]
