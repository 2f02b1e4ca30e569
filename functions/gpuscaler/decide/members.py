"""Each instance of an opted-in group, joined with its Node and its pods, and the state that it is in."""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpuscaler.errors import InputError
from gpuscaler.model import marks
from gpuscaler.model.actions import Purpose
from gpuscaler.model.failures import Omen, Threat
from gpuscaler.model.group import Group, Heading, Instance
from gpuscaler.model.node import Node
from gpuscaler.model.plan import NodeReport, NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.model.resources import is_accelerator, is_extended
from gpuscaler.model.settings import GroupSettings
from gpuscaler.model.shape import Shape
from gpuscaler.model.why import Why
from gpuscaler.model.words import counted, duration
from gpuscaler.predict import mig
from gpuscaler.predict.draft import NODE
from gpuscaler.predict.learning import accelerators
from gpuscaler.wire.fields import moment

_CLOCK_SLACK = timedelta(minutes=1)
_SPOT_NOTICE = timedelta(minutes=2)


@dataclass(frozen=True, slots=True)
class Member:
    group: Group
    instance: Instance
    node: Node | None
    pods: Sequence[Pod]
    """The unfinished ones that are bound to it."""
    young: bool
    """Whether it is still within its startup timeout."""
    state: NodeState
    why: Why
    now: datetime
    protected_by_us: bool = False
    underneath: NodeState | None = None
    """While we are taking it out, the state that it would be in otherwise."""
    purpose: Purpose | None = None
    """Why we have tainted it, while that can still be undone."""
    doom: Purpose | None = None
    """Why EC2 will take it."""
    ends: datetime | None = None

    def timer(self, annotation: str, future: bool = False) -> datetime | None:
        """One that is damaged, or from before this node existed or from the future, is as good as none."""
        with suppress(InputError):
            if self.node and (at := moment(self.node.annotations, annotation)):
                return at if future or (self.node.created or at) <= at <= self.now + _CLOCK_SLACK else None
        return None

    @property
    def purpose_marked(self) -> Purpose | None:
        values = [taint.value for taint in self.node.taints if taint.key == marks.LEAVING_TAINT] if self.node else []
        return next((Purpose(value) if value in tuple(Purpose) else Purpose.IDLE for value in values), None)

    @property
    def idle(self) -> bool:
        return self.state is NodeState.IDLE

    @property
    def name(self) -> str:
        return self.node.name if self.node else self.instance.id

    @property
    def usable(self) -> bool:
        return self.state in (NodeState.READY, NodeState.IDLE)

    def report(self) -> NodeReport:
        why = Why(self.why.reason, f"{self.name} {self.why.message}")
        return NodeReport(self.instance.id, self.node.name if self.node else None, self.group.name, self.state, why)


def holds_device(pod: Pod, declared: Set[str]) -> bool:
    return not pod.is_daemon and pod.wants_device(declared)


def startup_timeout(settings: GroupSettings, shape: Shape | None) -> timedelta:
    return settings.startup_timeout or timedelta(minutes=30 if shape and shape.builds_driver else 15)


def judge(
    group: Group,
    instance: Instance,
    node: Node | None,
    pods: Sequence[Pod],
    shape: Shape | None,
    declared: Set[str],
    timeout: timedelta,
    now: datetime,
) -> Member:
    began = instance.launched or (node and node.created) or now
    if instance.restarting and instance.heading_since:
        began = instance.heading_since
    young = now - began < timeout
    if out := _out_of_service(instance, node):
        state, why = out
    elif lack := _why_unusable(node, shape, young and instance.current):
        state = NodeState.STARTING if young else NodeState.UNHEALTHY
        why = Why(lack.reason, f"{lack.message}, {duration(now - began)} after its launch")
    elif working := sum(holds_device(pod, declared) and not pod.is_stuck(now) for pod in pods):
        state, why = NodeState.READY, Why("InUse", f"runs {counted(working, 'pod')} with a device")
    else:
        state, why = NodeState.IDLE, Why("NoDevicePods", "runs no pod that holds a device")
    return Member(group, instance, node, pods, young, state, why, now)


def as_marked(member: Member, omens: Sequence[Omen]) -> Member:
    """The member as our taint, and any warning from EC2, make it."""
    instance, purpose = member.instance, member.purpose_marked
    if instance.lifecycle != "InService":
        return member
    doom, ends = None if purpose is Purpose.IDLE else purpose, member.timer(marks.ENDS_AT, future=True)
    for omen in sorted(omens, key=lambda omen: omen.threat is Threat.INTERRUPTION):
        if omen.threat is Threat.INTERRUPTION:
            doom, ends = Purpose.INTERRUPTED, (omen.at or member.now) + _SPOT_NOTICE
        elif omen.threat is Threat.RETIREMENT and doom is not Purpose.INTERRUPTED:
            doom, ends = Purpose.RETIRING, omen.at
    if (not purpose and not doom) or (instance.ending and not doom):
        return member
    why = Why("Doomed", "will be taken by EC2") if doom else Why("Removing", "is being removed")
    return replace(
        member, state=NodeState.LEAVING, why=why, underneath=member.state, purpose=purpose, doom=doom, ends=ends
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
    if node and node.cordoned:
        return NodeState.MAINTENANCE, Why("Cordoned", "is cordoned")
    return None


def _why_unusable(node: Node | None, shape: Shape | None, may_be_starting: bool) -> Why | None:
    if node is None:
        return Why("NotJoined", "has not joined the cluster")
    if not node.ready:
        return Why("NotReady", "is not Ready")
    if shape and (lack := _why_short_of_devices(node, shape, may_be_starting)):
        return lack
    for taint in node.taints:
        if marks.is_startup_taint(taint.key):
            return Why("StartupTaint", f"still has the taint {taint}")
    return None


def _why_short_of_devices(node: Node, shape: Shape, may_be_starting: bool) -> Why | None:
    """A node that works under another config is usable, but a new one may show whole GPUs before its slices."""
    expected = accelerators(shape.allocatable) or shape.hardware
    if expected and not accelerators(node.allocatable):
        return Why("DevicesMissing", f"is Ready but advertises no {next(iter(expected))}")
    if not may_be_starting and expected:
        return None
    shown, physical = sum(accelerators(node.allocatable).values()), sum(shape.hardware.values())
    if shown < min(physical, sum(expected.values())):
        return Why("DevicesMissing", f"is Ready but advertises only {shown} of its {physical} devices")
    if shape.sliced_by_manager and node.labels.get(mig.STATE_LABEL) in ("pending", "rebooting", "failed"):
        return Why("MigPending", "has not had its MIG layout applied")
    for name, count in shape.allocatable.items():
        has = node.allocatable.get(name, 0)
        if is_accelerator(name):
            if has < count and shape.sliced_by_manager and node.labels.get(mig.STATE_LABEL) != "success":
                return Why("MigPending", "has not had its MIG layout applied")
        elif is_extended(name) and not has and shape.sources.get(name) != NODE:
            return Why("DevicesMissing", f"is Ready but advertises no {name}")
    return None
