"""The state that each instance is in."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta

from gpuscaler.decide.interruption_notices import pending_interruption
from gpuscaler.decide.members import Member, holds_device
from gpuscaler.diagnose.checkup import NEVER_PART_OF_A_START, Checkup, why_in_maintenance
from gpuscaler.model import marks
from gpuscaler.model.actions import Purpose
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.group import Group, Heading, Instance
from gpuscaler.model.node import Node
from gpuscaler.model.plan import NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.model.resources import is_extended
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
        # A cluster with no cloud provider gives its nodes no instance id.
        self._nodes = {
            name: node
            for node in snapshot.cluster.nodes
            for name in ((node.instance,) if node.instance else (node.name, node.internal_ip))
            if name
        }
        self._unreadable = {each.host for each in snapshot.cluster.unreadable if each.host}
        self._checkup = Checkup.of(snapshot.cluster, snapshot.now)

    def member(self, group: Group, instance: Instance, shape: Shape | None) -> Member:
        names = instance.id, instance.private_dns, instance.private_dns.partition(".")[0], instance.private_ip
        node = next((self._nodes[name] for name in names if name in self._nodes), None)
        if node and self._settings.dry_run and node.name in self._snapshot.state.marks:
            node = replace(node, annotations=Frozen(node.annotations | self._snapshot.state.marks[node.name]))
        restarted = instance.heading_since if instance.restarting else None
        began = restarted or instance.launched or (node and node.created) or self._now
        timeout = startup_timeout(self._settings.for_group(group.name), shape)
        pods = self.bound.get(node.name if node else instance.private_dns, [])
        state, why = self._state(group, instance, node, pods, shape, began, began + timeout)
        ours = instance.id in self._snapshot.state.protected or bool(node and marks.PROTECTED in node.annotations)
        member = Member(group, instance, node, pods, began, began + timeout, state, why, self._now, ours)
        if state is NodeState.UNHEALTHY:
            member = replace(member, never_worked=self._never_worked(member))
        return self._as_marked(member)

    def _state(
        self,
        group: Group,
        instance: Instance,
        node: Node | None,
        pods: list[Pod],
        shape: Shape | None,
        began: datetime,
        deadline: datetime,
    ) -> tuple[NodeState, Why]:
        young, age = self._now < deadline, f"({duration(self._now - began)} old)"
        if out := _out_of_service(instance, node):
            return out
        if not self._unreadable.isdisjoint((instance.id, node.name if node else "")):
            return NodeState.MAINTENANCE, Why("Unreadable", "is left alone, since it or a pod on it cannot be read")
        working = sum(holds_device(pod, self.declared) and not pod.is_stuck(self._now) for pod in pods)
        if node and (work := why_in_maintenance(node)):
            # A new node's first layout or driver is part of its start, and has the same deadline.
            repairing = any(taint.value == Purpose.REPAIR for taint in node.taints)
            is_new = repairing or self._now < deadline + self._settings.for_group(group.name).unhealthy_timeout
            if working or not is_new or {marks.USABLE, marks.IDLE_SINCE} & node.annotations.keys():
                return NodeState.MAINTENANCE, work
            return NodeState.STARTING if young else NodeState.UNHEALTHY, Why(work.reason, f"{age} {work.message}")
        fault = (
            self._checkup.why_unusable(node, pods, shape, young and instance.current) if node else _not_joined(instance)
        )
        if node and node.cordoned:
            if fault and not young:
                return NodeState.MAINTENANCE, Why(
                    "CordonedAndBroken", f"is cordoned, so it is left alone, but it {fault.message}"
                )
            return NodeState.MAINTENANCE, Why("Cordoned", "is cordoned")
        if fault and young and (fault.reason not in NEVER_PART_OF_A_START or "FabricManager" in fault.message):
            return NodeState.STARTING, Why(fault.reason, f"{age} {fault.message.partition('. Next: ')[0]}")
        if fault:
            return NodeState.UNHEALTHY, Why(fault.reason, f"{age} {fault.message}")
        if working:
            return NodeState.READY, Why("InUse", f"runs {counted(working, 'pod')} with a device")
        aside = any(pod.is_expendable and not pod.is_daemon and pod.wants_device(self.declared) for pod in pods)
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
        if any(holds_device(pod, self.declared) and pod.phase == "Running" for pod in member.pods):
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


def startup_timeout(settings: GroupSettings, shape: Shape | None) -> timedelta:
    return settings.startup_timeout or timedelta(minutes=30 if shape and shape.builds_driver else 15)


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
