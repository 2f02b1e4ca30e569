"""The state that each instance is in."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from gpuscaler.decide.interruption_notices import pending_interruption
from gpuscaler.decide.members import Member
from gpuscaler.decide.node_matching import NodeMatcher
from gpuscaler.decide.pricing import instance_price
from gpuscaler.decide.work import Work
from gpuscaler.diagnose.checkup import NEVER_PART_OF_A_START, Checkup, why_in_maintenance
from gpuscaler.diagnose.crashes import LEAST_RESTARTS
from gpuscaler.model import marks
from gpuscaler.model.actions import Purpose
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.group import Group, Heading, Instance
from gpuscaler.model.node import Node
from gpuscaler.model.plan import NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.model.resources import is_extended
from gpuscaler.model.role import Role
from gpuscaler.model.settings import GroupSettings, Settings
from gpuscaler.model.shape import Shape
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why
from gpuscaler.model.words import counted, duration
from gpuscaler.predict.learning import accelerators


class Judge:
    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._snapshot, self._settings, self._now = snapshot, settings, snapshot.now
        self.declared = frozenset(name for group in snapshot.account.groups for name in group.declared_resources)
        self.bound: dict[str, list[Pod]] = defaultdict(list)
        for pod in snapshot.cluster.pods:
            if pod.node and not pod.finished:
                self.bound[pod.node].append(pod)
        self.work = Work.of(snapshot.cluster.pods)
        self._matcher = NodeMatcher(snapshot, settings.cluster, self.declared)
        self._unreadable = {each.host for each in snapshot.cluster.unreadable if each.host}
        self._checkup = Checkup.of(snapshot.cluster, snapshot.now)

    def member(self, group: Group, instance: Instance, shape: Shape | None) -> Member:
        node = self._matcher.node_of(instance)
        if node and self._settings.dry_run and node.name in self._snapshot.state.marks:
            node = replace(node, annotations=Frozen(node.annotations | self._snapshot.state.marks[node.name]))
        restarted = instance.heading_since if instance.restarting else None
        began = restarted or instance.launched or (node and node.created) or self._now
        pods = self.bound.get(node.name if node else instance.private_dns, [])
        ours = instance.id in self._snapshot.state.protected or bool(node and marks.PROTECTED in node.annotations)
        member = Member(
            group=group,
            instance=instance,
            node=node,
            pods=pods,
            began=began,
            deadline=began + startup_timeout(self._settings.for_group(group.name), shape, pods),
            state=NodeState.STARTING,
            why=_not_joined(instance),
            now=self._now,
            work=[pod for pod in pods if self.work.includes(pod) and not pod.is_stuck(self._now)],
            price=instance_price(group, instance, self._snapshot),
            protected_by_us=ours,
        )
        state, why = _out_of_service(instance, node) or self._unknown(member) or self._state(member, shape)
        never_worked = state is NodeState.UNHEALTHY and self._never_worked(member)
        return self._as_marked(replace(member, state=state, why=why, never_worked=never_worked))

    def _unknown(self, member: Member) -> tuple[NodeState, Why] | None:
        """Set aside a node whose pods we cannot all see. Until its deadline it still counts as on its way."""
        if not self._unreadable.isdisjoint((member.instance.id, member.name)):
            state = NodeState.STARTING if member.young else NodeState.MAINTENANCE
            return state, Why("Unreadable", "is left alone, since it or a pod on it cannot be read")
        timeout = member.deadline - member.began
        if not member.young and (doubt := self._matcher.why_in_doubt(member.group, member.instance, timeout)):
            return NodeState.MAINTENANCE, Why("NodeUnmatched", doubt)
        return None

    def _state(self, member: Member, shape: Shape | None) -> tuple[NodeState, Why]:
        node, young, age = member.node, member.young, f"({duration(self._now - member.began)} old)"
        if node and (work := why_in_maintenance(node)):
            # A new node's first layout or driver is part of its start, and has the same deadline.
            repairing = any(taint.value == Purpose.REPAIR for taint in node.taints)
            patience = self._settings.for_group(member.group.name).unhealthy_timeout
            is_new = repairing or self._now < member.deadline + patience
            if member.work or not is_new or {marks.USABLE, marks.IDLE_SINCE} & node.annotations.keys():
                return NodeState.MAINTENANCE, work
            return NodeState.STARTING if young else NodeState.UNHEALTHY, Why(work.reason, f"{age} {work.message}")
        starting = young and member.instance.current
        fault = self._checkup.why_unusable(node, member.pods, shape, starting) if node else member.why
        if node and node.cordoned:
            return _cordoned(member, node, None if young else fault)
        if fault and young and (fault.reason not in NEVER_PART_OF_A_START or "FabricManager" in fault.message):
            return NodeState.STARTING, Why(fault.reason, f"{age} {fault.message.partition('. Next: ')[0]}")
        if fault:
            return NodeState.UNHEALTHY, Why(fault.reason, f"{age} {fault.message}")
        if member.work:
            return NodeState.READY, Why("InUse", f"runs {counted(len(member.work), 'pod')} with a device")
        aside = any(pod.is_expendable and not pod.is_daemon and pod.uses_device for pod in member.pods)
        return NodeState.IDLE, Why(
            "NoDevicePods", "runs no pod that holds a device" + ", expendable ones aside" * aside
        )

    def _never_worked(self, member: Member) -> bool:
        """Where that cannot be told it is taken to have worked, which only makes its repair wait longer."""
        node = member.node
        if node is None or member.young:
            return node is None
        if {marks.USABLE, marks.IDLE_SINCE} & node.annotations.keys() or (
            node.created or member.began
        ) > member.deadline:
            return False
        if any(pod.phase == "Running" for pod in member.work):
            return False
        if not node.ready and accelerators(node.allocatable):
            return False
        # A plugin that has once registered leaves its resource behind, if only as a 0.
        recent = self._now < member.deadline + self._settings.for_group(member.group.name).unhealthy_timeout
        return recent or not any(map(is_extended, node.capacity))

    def _as_marked(self, member: Member) -> Member:
        """The member as our taint, and any warning from EC2, make it."""
        instance, purpose = member.instance, member.purpose_marked
        if instance.lifecycle != "InService":
            return member
        doom, ends = pending_interruption(member, self._snapshot)
        if not doom and (not purpose or instance.ending):
            return member
        why = Why("Doomed", "will be taken by EC2") if doom else Why("Removing", "is being removed")
        if purpose is Purpose.REPAIR and not doom and member.state is NodeState.UNHEALTHY:
            why = member.why
        return replace(
            member, state=NodeState.LEAVING, why=why, underneath=member.state, purpose=purpose, doom=doom, ends=ends
        )


def startup_timeout(settings: GroupSettings, shape: Shape | None, pods: Sequence[Pod] = ()) -> timedelta:
    """Allow more time where a driver is built on the node. A driver that keeps crashing is not being built."""
    drivers = (pod for pod in pods if pod.role is Role.DRIVER)
    building = any(all(container.restarts < LEAST_RESTARTS for container in pod.containers) for pod in drivers)
    builds_driver = building or (shape and shape.builds_driver)
    return settings.startup_timeout or timedelta(minutes=30 if builds_driver else 15)


def _cordoned(member: Member, node: Node, fault: Why | None) -> tuple[NodeState, Why]:
    """A person who cordons a node means to come back to it. The termination handler expects EC2 to take it."""
    keys = (*node.labels, *(taint.key for taint in node.taints))
    if not member.work and any(key.startswith(marks.TERMINATION_HANDLER) for key in keys):
        return NodeState.IDLE, Why("Drained", "was drained by the node termination handler, and EC2 has not taken it")
    if fault:
        message = f"is cordoned, so it is left alone, but it {fault.message}"
        return NodeState.MAINTENANCE, Why("CordonedAndBroken", message)
    return NodeState.MAINTENANCE, Why("Cordoned", "is cordoned")


def _not_joined(instance: Instance) -> Why:
    return Why(
        "NotJoined",
        f"has not joined the cluster. Next: aws ec2 get-console-output --latest --instance-id {instance.id}",
    )


def _out_of_service(instance: Instance, node: Node | None) -> tuple[NodeState, Why] | None:
    if instance.ending:
        return NodeState.LEAVING, Why("Terminating", "is being terminated")
    if instance.lifecycle.startswith("Warmed"):
        return NodeState.STOPPED, Why("Warmed", "is in its group's warm pool")
    if instance.power in ("stopping", "stopped") and not instance.restarting:
        return NodeState.STOPPED, Why("Stopped", "is stopped")
    if instance.set_aside and not instance.restarting:
        if instance.heading is Heading.STOP:
            return NodeState.LEAVING, Why("Stopping", "is being stopped")
        return NodeState.MAINTENANCE, Why("Standby", "is on standby")
    if node and (node.deleting or any(taint.key in marks.PEER_REMOVAL_TAINTS for taint in node.taints)):
        return NodeState.LEAVING, Why("RemovedByOthers", "is being removed by something else")
    return None
