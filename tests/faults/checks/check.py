"""The moments at which a check may look. Its message starts with the number of its invariant."""

REMOVES = ("TerminateInstanceInAutoScalingGroup", "EnterStandby", "StopInstances")


def instance_in(given):
    return given.get("InstanceId") or (given.get("InstanceIds") or given.get("Resources") or [None])[0]


class Check:
    def __init__(self, world):
        self.world, self.require = world, world.require

    def before_aws_write(self, operation, given):
        """Look at a call that would change the account. By default, pass it on as a removal or a growth."""
        world = self.world
        if operation in REMOVES and (instance := world.instance(instance_in(given))):
            self.before_removal(instance, operation, given)
        elif operation == "SetDesiredCapacity" and (name := given["AutoScalingGroupName"]) in world.pools:
            group = world.groups[name]
            if (added := given["DesiredCapacity"] - max(group.desired, len(group.in_service()))) > 0:
                self.before_growth(world.pools[name], added)
        elif operation == "StartInstances" and not world.instance(instance_in(given)):
            self.before_growth(world.pools[world.group_of(instance_in(given))], 1)

    def before_kube_write(self, method, steps, body):
        """Look at a request that would change the cluster. By default, pass it on as an eviction or a Node's change."""
        api = self.world.sim.api
        if steps[5:6] == ["pods"] and (method == "DELETE" or steps[-1] == "eviction"):
            pod = api.find("pods", steps[6], steps[4])
            if pod and "deletionTimestamp" not in pod["metadata"]:
                self.before_eviction(pod, self.world.instance_under(pod["spec"].get("nodeName")))
        elif steps[3] == "nodes" and (node := api.find("nodes", steps[4])):
            self.before_node_write(method, node, body or {})

    def before_growth(self, pool, added):
        """Look at a launch or a start of this many instances."""

    def before_removal(self, instance, operation, given):
        """Look at a running instance that gpuscaler is about to terminate, stop or put on standby."""

    def before_eviction(self, pod, instance):
        """Look at a pod that gpuscaler is about to evict or delete. The instance is None if it is not ours."""

    def before_node_write(self, method, node, body):
        """Look at a Node that gpuscaler is about to patch or delete."""

    def group_picks(self, name):
        """Look at an instance that its group is about to end by its own choice."""

    def after_reconcile(self, plan, instances):
        """Look at the world after a reconcile that no fault touched."""
