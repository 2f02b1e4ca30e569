"""Each instance of an opted-in group, joined with its Node and its pods."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuscaler.errors import InputError
from gpuscaler.model import well_known
from gpuscaler.model.actions import VOLUNTARY, Purpose
from gpuscaler.model.constraints import Labels
from gpuscaler.model.costs import NodeCost
from gpuscaler.model.formatting import clock_time, devices_in_use
from gpuscaler.model.frozen import EMPTY, FrozenDict
from gpuscaler.model.group import Group, Instance
from gpuscaler.model.node import Node
from gpuscaler.model.plan import NodeReport, NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.parsing.fields import get_time

CLOSED_WHILE_WORKING = (Purpose.OUTDATED, Purpose.CONSOLIDATION)
_CLOCK_SLACK = timedelta(minutes=1)
_FAULTS_OF_THE_HOST = (
    *(Reason.NOT_JOINED, Reason.NOT_READY, Reason.STARTUP_TAINT),
    *(Reason.SYSTEM_PODS_CRASHING, Reason.AGENT_FAULT),
)


@dataclass(frozen=True, slots=True)
class NodeView:
    """An instance, its Node if it has joined, its pods and its state."""

    asg: Group
    instance: Instance
    node: Node | None
    pods: Sequence[Pod]
    """The unfinished pods that are bound to the node."""
    started_at: datetime
    deadline: datetime
    """The time by which the node must be usable."""
    state: NodeState
    why: Why
    now: datetime
    work: Sequence[Pod] = ()
    """Those of its pods that keep it in use. A pod that is stuck in Terminating does not."""
    price: float | None = None
    protected_by_us: bool = False
    unreadable: bool = False
    """Whether its Node or a pod on it cannot be read, so that it may have work that `work` lacks."""
    state_before_drain: NodeState | None = None
    """While the node is being drained, the state that it would otherwise be in."""
    purpose: Purpose | None = None
    """Why gpuscaler has tainted the node, while the removal can still be cancelled."""
    interruption: Purpose | None = None
    """Why EC2 will reclaim the instance."""
    ends: datetime | None = None
    fault: Why | None = None
    """Why it is not usable, if it is starting or unhealthy."""
    outdated: str = ""
    """What makes it outdated, if it is. The text continues "the node ..."."""
    never_worked: bool = False
    """Whether an unhealthy node missed its startup deadline, as opposed to failing later."""
    label_changes: FrozenDict[str | None] = EMPTY
    """The GPU labels that gpuscaler is about to set on its Node. A value of None removes one."""

    @property
    def labels(self) -> Labels:
        """Return the labels that its Node has once gpuscaler has made its changes."""
        labels = self.node.labels if self.node else EMPTY
        if not self.label_changes:
            return labels
        return {key: value for key, value in {**labels, **self.label_changes}.items() if value is not None}

    @property
    def tenants(self) -> list[Pod]:
        return tenants(self.pods, self.now)

    @property
    def protected_by_user(self) -> bool:
        """Return whether a user protected this instance from scale-in.

        Protection that a group gives to all of its instances does not count.
        """
        return self.instance.protected and not self.protected_by_us and not self.asg.protects_new

    @property
    def within_startup_timeout(self) -> bool:
        return self.now < self.deadline

    @property
    def condition(self) -> NodeState:
        """Return the node's state, ignoring any drain."""
        return self.state_before_drain or self.state

    @property
    def unhealthy(self) -> bool:
        """Return whether the node is unhealthy, even while it is being drained for repair."""
        return self.condition is NodeState.UNHEALTHY and not self.interruption and self.purpose not in VOLUNTARY

    @property
    def is_finishing(self) -> bool:
        """Return whether the node is closed to new pods, and its work runs on until it finishes or is moved."""
        return self.purpose in CLOSED_WHILE_WORKING and not self.interruption and bool(self.work)

    @property
    def has_gpu_fault(self) -> bool:
        """Return whether the node is unhealthy because of its devices, their driver or their plugin."""
        return self.unhealthy and self.fault is not None and self.fault.reason not in _FAULTS_OF_THE_HOST

    @property
    def works(self) -> bool:
        return self.condition in (NodeState.READY, NodeState.IDLE) and not self.cordoned

    @property
    def quarantined(self) -> bool:
        return self.node is not None and any(taint.key == well_known.UNHEALTHY_TAINT for taint in self.node.taints)

    def timer(self, annotation: str, future: bool = False) -> datetime | None:
        """Return the time in a Node annotation.

        Return None if it is malformed, or is in the future and `future` is not set.
        """
        with suppress(InputError):
            if self.node and (at := get_time(self.node.annotations, annotation)):
                return at if future or at <= self.now + _CLOCK_SLACK else None
        return None

    @property
    def purpose_marked(self) -> Purpose | None:
        """Return the reason for removal that the Node's leaving taint records, if it has that taint."""
        values = (
            [taint.value for taint in self.node.taints if taint.key == well_known.LEAVING_TAINT] if self.node else []
        )
        return next((Purpose(value) if value in tuple(Purpose) else Purpose.IDLE for value in values), None)

    @property
    def idle(self) -> bool:
        return self.state is NodeState.IDLE

    @property
    def name(self) -> str:
        return self.node.name if self.node else self.instance.id

    @property
    def usable(self) -> bool:
        return self.state in (NodeState.READY, NodeState.IDLE) and not self.cordoned

    @property
    def cordoned(self) -> bool:
        return self.node is not None and self.node.cordoned

    def report(self, cost: NodeCost | None = None) -> NodeReport:
        why = self.why.prefixed(f"{self.name} ")
        if cost and cost.devices and why.reason is Reason.IN_USE:
            why = why._replace(message=f"{why.message}, with {devices_in_use(cost.held.devices, cost.devices)}")
        name = self.node.name if self.node else None
        return NodeReport(self.instance.id, name, self.asg.name, self.state, why, self.outdated, cost or NodeCost())


def has_unprotectable_work(node_views: Iterable[NodeView]) -> bool:
    """Return whether lowering the group's size could end work: scale-in protection begins only at InService."""
    return any(
        (node_view.work or node_view.unreadable) and node_view.instance.lifecycle.startswith("Pending")
        for node_view in node_views
    )


def tenants(pods: Iterable[Pod], now: datetime) -> list[Pod]:
    """Return the pods that must leave before their node does."""
    return [pod for pod in pods if not pod.is_daemon and not pod.is_stuck(now)]


def do_not_disrupt_key(annotations: FrozenDict[str], expired: bool = False) -> str | None:
    """Return the annotation that forbids disruption, if there is one. Karpenter's does not once it has `expired`."""
    for key in well_known.DO_NOT_DISRUPT:
        if annotations.get(key, "false").lower() != "false" and not (
            expired and key == well_known.KARPENTER_DO_NOT_DISRUPT
        ):
            return key
    return well_known.SAFE_TO_EVICT if annotations.get(well_known.SAFE_TO_EVICT, "true").lower() != "true" else None


def why_do_not_disrupt(node: Node | None, pods: Iterable[Pod], now: datetime) -> Why | None:
    """Return which annotation on the node or its pods forbids disruption. The message continues "it is kept by ..."."""
    if node and (key := do_not_disrupt_key(node.annotations)):
        return Why(Reason.DO_NOT_DISRUPT, f"its annotation {key}")
    for pod in pods:
        ends = pod.protection_ends
        if not pod.deleting and (key := do_not_disrupt_key(pod.annotations, ends is not None and now >= ends)):
            until = f", until {clock_time(ends, now)}" if ends and key == well_known.KARPENTER_DO_NOT_DISRUPT else ""
            return Why(Reason.DO_NOT_DISRUPT, f"the annotation {key} on {pod.key}{until}")
    return None


def is_control_plane(node: Node | None, pods: Iterable[Pod]) -> bool:
    """Return whether the node's labels, taints or static pods show that it runs the control plane."""
    keys = {*node.labels, *(taint.key for taint in node.taints)} if node else set()
    static = (pod for pod in pods if pod.owner and pod.owner.kind == "Node")
    return not keys.isdisjoint(well_known.CONTROL_PLANE) or any(
        pod.name.startswith(("etcd", "kube-apiserver")) for pod in static
    )
