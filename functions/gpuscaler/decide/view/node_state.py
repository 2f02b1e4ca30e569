"""Classify each instance as starting, ready, idle, unhealthy, in maintenance, leaving or stopped."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache

from gpuscaler.decide.view.interruption_notices import pending_interruption
from gpuscaler.decide.view.node import NodeView
from gpuscaler.decide.view.node_matching import NodeMatcher
from gpuscaler.decide.view.outdated import why_outdated
from gpuscaler.decide.view.pricing import instance_price
from gpuscaler.decide.view.work import Work
from gpuscaler.diagnose.crashes import MIN_RESTARTS
from gpuscaler.diagnose.health import HealthCheck, may_be_part_of_start, why_in_maintenance
from gpuscaler.model import well_known
from gpuscaler.model.actions import Purpose
from gpuscaler.model.formatting import abbreviate, duration
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import Group, Instance, StandbyPhase
from gpuscaler.model.node import Node
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.plan import NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import is_extended
from gpuscaler.model.role import Role
from gpuscaler.model.settings import GroupSettings, Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why
from gpuscaler.predict.dra import is_dra_only
from gpuscaler.predict.learning import has_accelerators

_METAL_BOOT = timedelta(minutes=20)
"""How long a bare-metal instance may take, once it is running, to reach the network."""


class NodeClassifier:
    """Builds the NodeView of each instance in one snapshot."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._snapshot, self._settings, self._now = snapshot, settings, snapshot.now
        self.for_group = cache(settings.for_group)
        self.declared = frozenset(name for group in snapshot.account.groups for name in group.declared_resources)
        self.bound: dict[str, list[Pod]] = defaultdict(list)
        for pod in snapshot.cluster.pods:
            if pod.node and not pod.finished:
                self.bound[pod.node].append(pod)
        self.work = Work.of(snapshot.cluster.pods)
        self._matcher = NodeMatcher(snapshot, settings.cluster, self.declared)
        self._unreadable = {unreadable.host for unreadable in snapshot.cluster.unreadable if unreadable.host}
        self._health_check = HealthCheck.of(snapshot.cluster, snapshot.now)

    def classify(self, group: Group, instance: Instance, node_template: NodeTemplate | None) -> NodeView:
        """Join an instance with its Node and pods, and decide its state."""
        node = self._matcher.node_of(instance)
        if node and self._settings.dry_run and node.name in self._snapshot.state.marks:
            node = replace(node, annotations=FrozenDict(node.annotations | self._snapshot.state.marks[node.name]))
        restarted = instance.standby_phase_since if instance.restarting else None
        started_at = restarted or instance.launched or (node and node.created) or self._now
        pods = self.bound.get(node.name if node else instance.private_dns, [])
        ours = instance.id in self._snapshot.state.protected or bool(node and well_known.PROTECTED in node.annotations)
        settings = self.for_group(group.name)
        deadline = started_at + startup_timeout(settings, node_template, pods, [instance.type])
        node_view = NodeView(
            asg=group,
            instance=instance,
            node=node,
            pods=pods,
            started_at=started_at,
            deadline=deadline,
            state=NodeState.STARTING,
            why=_not_joined(instance),
            now=self._now,
            work=[pod for pod in pods if self.work.includes(pod) and not pod.is_stuck(self._now)],
            price=instance_price(group, instance, self._snapshot),
            protected_by_us=ours,
            outdated=why_outdated(group, instance, settings, started_at, deadline, self._now),
            unreadable=not self._unreadable.isdisjoint((instance.id, node.name if node else instance.id)),
        )
        state, why = (
            _out_of_service(instance, node) or self._unknown(node_view) or self._state(node_view, node_template)
        )
        never_worked = state is NodeState.UNHEALTHY and self._never_worked(node_view, node_template)
        fault = (
            why if state in (NodeState.STARTING, NodeState.UNHEALTHY) and why.reason is not Reason.UNREADABLE else None
        )
        why = why.prefixed(f"({duration(self._now - started_at)} old) ") if fault else why
        return self._as_marked(replace(node_view, state=state, why=why, fault=fault, never_worked=never_worked))

    def _unknown(self, node_view: NodeView) -> tuple[NodeState, Why] | None:
        """Return the state of a node whose pods cannot all be seen, or None.

        Until its deadline it counts as starting.
        """
        if node_view.unreadable:
            state = NodeState.STARTING if node_view.within_startup_timeout else NodeState.MAINTENANCE
            return state, Why(
                Reason.UNREADABLE, "is left alone, since it, a pod on it or one of its ResourceSlices cannot be read"
            )
        timeout = node_view.deadline - node_view.started_at
        if not node_view.within_startup_timeout and (
            cause := self._matcher.why_in_doubt(node_view.asg, node_view.instance, timeout)
        ):
            return NodeState.MAINTENANCE, Why(Reason.NODE_UNMATCHED, cause)
        return None

    def _state(self, node_view: NodeView, node_template: NodeTemplate | None) -> tuple[NodeState, Why]:
        node, within_startup_timeout = node_view.node, node_view.within_startup_timeout
        if node and (maintenance := why_in_maintenance(node)):
            # A new node's first layout or driver is part of its start, and has the same deadline.
            repairing = any(taint.value == Purpose.REPAIR for taint in node.taints)
            unhealthy_timeout = self.for_group(node_view.asg.name).unhealthy_timeout
            is_new = repairing or self._now < node_view.deadline + unhealthy_timeout
            if node_view.work or not is_new or {well_known.USABLE, well_known.IDLE_SINCE} & node.annotations.keys():
                return NodeState.MAINTENANCE, maintenance
            return NodeState.STARTING if within_startup_timeout else NodeState.UNHEALTHY, maintenance
        startup_taints = self.for_group(node_view.asg.name).startup_taints
        starting = within_startup_timeout and node_view.instance.current
        fault = (
            self._health_check.why_unusable(node, node_view.pods, node_template, starting, startup_taints)
            if node
            else node_view.why
        )
        if node and node.cordoned:
            return _cordoned(node_view, node, None if within_startup_timeout else fault)
        if fault and within_startup_timeout and may_be_part_of_start(fault, node):
            return NodeState.STARTING, fault._replace(hint="")
        if fault:
            return NodeState.UNHEALTHY, fault
        if node_view.work:
            return NodeState.READY, Why(Reason.IN_USE, f"runs {abbreviate([pod.key for pod in node_view.work])}")
        aside = any(pod.is_expendable and not pod.is_daemon and pod.uses_device for pod in node_view.pods)
        return NodeState.IDLE, Why(
            Reason.NO_DEVICE_PODS, "runs no pod that holds a device" + ", expendable ones aside" * aside
        )

    def _never_worked(self, node_view: NodeView, node_template: NodeTemplate | None) -> bool:
        """Return whether the node has never been usable.

        If that is unknown, assume that it worked, which only delays its repair.
        """
        node = node_view.node
        if node is None or node_view.within_startup_timeout:
            return node is None
        if {well_known.USABLE, well_known.IDLE_SINCE} & node.annotations.keys() or (
            node.created or node_view.started_at
        ) > node_view.deadline:
            return False
        if any(pod.phase == "Running" for pod in node_view.work):
            return False
        if not node.ready and has_accelerators(node):
            return False
        # A plugin that has once registered leaves its resource behind, if only as a 0. A DRA driver leaves nothing.
        recent = self._now < node_view.deadline + self.for_group(node_view.asg.name).unhealthy_timeout
        by_dra = node_template is not None and is_dra_only(node_template)
        return recent or not (by_dra or any(map(is_extended, node.capacity)))

    def _as_marked(self, node_view: NodeView) -> NodeView:
        """Return the view in the state LEAVING if the node has gpuscaler's taint or EC2 will reclaim it."""
        instance, purpose = node_view.instance, node_view.purpose_marked
        if instance.lifecycle != "InService":
            return node_view
        interruption, ends = pending_interruption(node_view, self._snapshot)
        if not interruption and (not purpose or instance.ending):
            return node_view
        why = Why(Reason.DOOMED, "will be taken by EC2") if interruption else Why(Reason.REMOVING, "is being removed")
        if purpose is Purpose.OUTDATED and not interruption:
            why = Why(Reason.REMOVING, f"is closed to new pods for its replacement, and {node_view.why.message}")
        if purpose is Purpose.REPAIR and not interruption and node_view.state is NodeState.UNHEALTHY:
            why = node_view.why
        return replace(
            node_view,
            state=NodeState.LEAVING,
            why=why,
            state_before_drain=node_view.state,
            purpose=purpose,
            interruption=interruption,
            ends=ends,
        )


def startup_timeout(
    settings: GroupSettings, node_template: NodeTemplate | None, pods: Sequence[Pod] = (), types: Sequence[str] = ()
) -> timedelta:
    """Return how long a node of these types may take to start, which is longer if it builds a driver or is bare metal.

    A driver pod that keeps crashing is not building.
    """
    drivers = (pod for pod in pods if pod.role is Role.DRIVER)
    building = any(all(container.restarts < MIN_RESTARTS for container in pod.containers) for pod in drivers)
    builds_driver = building or (node_template and node_template.builds_driver)
    boot = _METAL_BOOT if any(".metal" in name for name in types) else timedelta()
    return settings.startup_timeout or timedelta(minutes=30 if builds_driver else 15) + boot


def _cordoned(node_view: NodeView, node: Node, fault: Why | None) -> tuple[NodeState, Why]:
    """Return the state of a cordoned node.

    A person who cordons a node means to come back to it, whereas the node termination handler expects EC2 to reclaim
    it.
    """
    keys = (*node.labels, *(taint.key for taint in node.taints))
    if not node_view.work and any(key.startswith(well_known.TERMINATION_HANDLER) for key in keys):
        return NodeState.IDLE, Why(
            Reason.DRAINED, "was drained by the node termination handler, and EC2 has not taken it"
        )
    if fault:
        message = f"is cordoned, so it is left alone, but it {fault.message}"
        return NodeState.MAINTENANCE, Why(Reason.CORDONED_AND_BROKEN, message, fault.hint)
    return NodeState.MAINTENANCE, Why(Reason.CORDONED, "is cordoned")


def _not_joined(instance: Instance) -> Why:
    return Why(
        Reason.NOT_JOINED,
        "has not joined the cluster",
        f"aws ec2 get-console-output --latest --instance-id {instance.id}",
    )


def _out_of_service(instance: Instance, node: Node | None) -> tuple[NodeState, Why] | None:
    if instance.ended_on_standby:
        return NodeState.LEAVING, Why(Reason.TERMINATED_ON_STANDBY, "was terminated while on standby")
    if instance.ending:
        return NodeState.LEAVING, Why(Reason.TERMINATING, "is being terminated")
    if instance.lifecycle.startswith("Warmed"):
        return NodeState.STOPPED, Why(Reason.WARMED, "is in its group's warm pool")
    if instance.power in ("stopping", "stopped") and not instance.restarting:
        return NodeState.STOPPED, Why(Reason.STOPPED, "is stopped")
    if instance.set_aside and not instance.restarting:
        if instance.standby_phase is StandbyPhase.STOP:
            return NodeState.LEAVING, Why(Reason.STOPPING, "is being stopped")
        return NodeState.MAINTENANCE, Why(Reason.STANDBY, "is on standby")
    if node and (node.deleting or any(taint.key in well_known.OTHER_REMOVAL_TAINTS for taint in node.taints)):
        return NodeState.LEAVING, Why(Reason.REMOVED_BY_OTHERS, "is being removed by something else")
    return None
