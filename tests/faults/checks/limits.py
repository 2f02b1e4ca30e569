"""What gpuscaler may change at all, and the limits that it may not cross."""

from tests.builders import NOW, minutes
from tests.faults.checks.check import Check, instance_in
from tests.faults.fleet import RESERVED
from tests.faults.world import name_of


class OnlyOurGroupsChange(Check):
    def before_aws_write(self, operation, given):
        name = given.get("AutoScalingGroupName") or given.get("Tags", [{}])[0].get("ResourceId")
        name = name or self.world.group_of(instance_in(given))
        self.require(name in self.world.pools, f"4: {operation} on {name}, which has not opted in")

    def before_node_write(self, method, node, body):
        name = self.world.group_of(self.world.sim.kubelets.instance_of(node))
        self.require(name in self.world.pools, f"4: {method} of {name_of(node)}, whose group has not opted in")


class LimitsHold(Check):
    """A group's sizes, `maxHourlyCost`, and a reservation's count and dates."""

    def before_aws_write(self, operation, given):
        if operation == "SetDesiredCapacity":
            group = self.world.groups[given["AutoScalingGroupName"]]
            self.require(group.minimum <= given["DesiredCapacity"] <= group.maximum, "4: a size past a group's limits")
        super().before_aws_write(operation, given)

    def before_growth(self, pool, added):
        world, fleet = self.world, self.world.fleet
        if world.now() < world.blind_until:
            return
        if fleet.limit and pool.price:
            cost = world.hourly_cost() + added * pool.price
            self.require(cost <= fleet.limit + 1e-9, f"4: ${cost:.2f} an hour")
        if pool.name == "held":
            since, size = world.now() - NOW, world.groups["held"].desired + added
            size -= sum(not world.is_sound(each) for each in world.instances("held"))
            is_open = since >= fleet.starts and (fleet.ends is None or since < fleet.ends - minutes(59))
            self.require(is_open and size <= RESERVED, "4: a launch that its reservation does not cover")
