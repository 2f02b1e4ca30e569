"""What may be ended."""

from gpuscaler.sim.api_server import is_ready
from tests.faults.checks.check import Check
from tests.faults.world import is_leaving, is_replica, is_work, name_of, restarts_of, uid_of


class WorkEndsOnlyOnEvidence(Check):
    def before_eviction(self, pod, instance):
        self.require(instance, f"4: {name_of(pod)} is evicted from a node that is not ours")
        world = self.world
        is_upgraded = (
            world.is_to_be_replaced(instance) and is_leaving(instance.node, "outdated") and world.may_move(pod)
        )
        is_moved = is_upgraded or (is_leaving(instance.node, "consolidation") and world.may_be_consolidated(instance))
        if is_work(pod) and not is_moved and not (is_replica(pod) and instance.id in world.failed_hardware):
            self._require_evidence(pod, instance, "evicted from")

    def before_removal(self, instance, operation, given):
        for pod in instance.work:
            self._require_evidence(pod, instance, f"ended by {operation} of")

    def before_node_write(self, method, node, body):
        if method == "DELETE" and (instance := self.world.instance_under(name_of(node))):
            self.before_removal(instance, "the deletion of the Node", {})

    def _require_evidence(self, pod, instance, how):
        world = self.world
        is_troubled = instance.id in world.troubled or not world.has_come_up(instance)
        is_troubled |= world.is_bad(world.image_of(instance))
        runs = pod["status"]["phase"] == "Running" and not restarts_of(pod)
        runs_unseen = instance.id in world.sim.kubelets.silent and runs
        fails_with_it = is_troubled and not is_ready(pod) and (is_replica(pod) or not runs_unseen)
        never_ran = world.gang_of(pod) not in (None, *world.whole_gangs()) and uid_of(pod) not in world.veterans
        number = 8 if is_troubled or instance.pool.has_its_own_story else 2
        self.require(
            world.is_doomed(instance) or fails_with_it or never_ran,
            f"{number}: {name_of(pod)} is {how} {instance.id} without evidence",
        )


class NothingGoesOnAFailedView(Check):
    def before_eviction(self, *_):
        # The last read of one node's pods is no part of the view of another node.
        failed = sorted(key for key in self.world.invocation.failed_lists if "spec.nodeName=ip" not in key)
        self.require(not failed, f"3: a removal after these lists failed: {failed}")

    before_removal = before_eviction

    def before_aws_write(self, operation, given):
        if operation == "SetInstanceProtection" and not given["ProtectedFromScaleIn"]:
            self.before_eviction()
        super().before_aws_write(operation, given)


class EveryRemovalKeepsItsBudgets(Check):
    """The minimums, the PodDisruptionBudgets and `maxConcurrentRemovals`."""

    def before_removal(self, instance, operation, given):
        world, group = self.world, self.world.groups[instance.pool.name]
        if world.is_doomed(instance):
            return
        for pod in filter(is_ready, instance.pods):
            self.require(
                not world.is_budgeted(pod), f"9: {name_of(pod)} goes with its node, past its PodDisruptionBudget"
            )
        if instance.in_service and world.is_sound(instance) and world.now() >= world.blind_until:
            is_replaced = world.is_to_be_replaced(instance) and world.fleet.upgrade.drains_first
            self.require(
                len(group.in_service()) > group.minimum or is_replaced,
                f"9: {instance.id} is removed at its group's minimum",
            )

    def before_node_write(self, method, node, body):
        if is_leaving(body, "idle") and not is_leaving(node, "idle"):
            leaving = [
                each
                for each in self.world.instances()
                if each.in_service and self.world.is_sound(each) and is_leaving(each.node, "idle")
            ]
            leaving = {each.id for each in leaving} - self.world.meant_to_go()
            self.require(len(leaving) < self.world.fleet.most_removals, f"9: {len(leaving) + 1} removals at once")


def _taints(node):
    return node.get("spec", {}).get("taints") or ()


class TheGroupPicksNoBusyNode(Check):
    """Work is exposed from when it lands until the next reconcile that no fault touches."""

    def group_picks(self, name):
        world = self.world
        world.counts["group_picks"] += 1
        if (instance := world.instance(name)) and not world.is_doomed(instance):
            is_our_doing = world.invocation and world.invocation.is_clean
            known = [each for each in instance.work if is_our_doing or uid_of(each) in world.seen_running]
            self.require(not known, f"10: group {instance.pool.name} picks {name}, which is busy")

    def after_reconcile(self, plan, instances):
        for each in instances:
            if each.in_service and not each.protected and self.world.is_sound(each):
                known = [pod for pod in each.work if uid_of(pod) in self.world.seen_running]
                self.require(not known, f"10: group {each.pool.name} is left free to pick {each.id}, which is busy")


class OurTaintsEndNoWork(Check):
    def before_node_write(self, method, node, body):
        added = [each for each in _taints(body) if each not in _taints(node) and each["key"].startswith("gpuscaler/")]
        self.require(all(each["effect"] != "NoExecute" for each in added), "11: a taint that evicts by itself")
