"""A group as the decision sees it: its true size, its next node, its price, its members and whether it may grow."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuscaler.decide.members import STARTUP_TIMEOUT, Member, judge
from gpuscaler.decide.pricing import group_price
from gpuscaler.model import marks
from gpuscaler.model.group import Group, Mode
from gpuscaler.model.plan import Finding, GroupReport, NodeState, Severity, Why
from gpuscaler.model.pod import Pod
from gpuscaler.model.settings import Settings
from gpuscaler.model.shape import Shape
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.predict.shape import predict

MAX_FAILED = 3


@dataclass(frozen=True, slots=True, eq=False)
class Pool:
    group: Group
    shape: Shape | None
    price: float | None
    members: tuple[Member, ...]
    closed: Why | None
    """Why nothing can be launched here, whatever the pod. The message continues "the group ..."."""
    findings: tuple[Finding, ...]

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def room(self) -> int:
        """How many more instances we may ask for."""
        if self.closed or self.group.mode is not Mode.SCALE:
            return 0
        return max(0, self.group.maximum - self.group.size)

    @property
    def undelivered(self) -> int:
        """Instances that were asked for, and that can be expected."""
        return 0 if "Launch" in self.group.suspended or self.group.deleting else self.group.undelivered

    def report(self) -> GroupReport:
        group = self.group
        return GroupReport(group.name, group.mode, group.types, group.size, group.maximum, self.price, self.shape)


@dataclass(frozen=True, slots=True)
class View:
    """A snapshot, and all that is worked out from it once for every part of the decision."""

    snapshot: Snapshot
    settings: Settings
    pools: tuple[Pool, ...]
    bound: Mapping[str, Sequence[Pod]]
    """Unfinished pods, by node."""
    declared: frozenset[str]

    @property
    def members(self) -> Iterator[Member]:
        return (member for pool in self.pools for member in pool.members)


def survey(snapshot: Snapshot, settings: Settings) -> View:
    bound = defaultdict(list)
    for pod in snapshot.cluster.pods:
        if pod.node and not pod.finished:
            bound[pod.node].append(pod)
    declared = frozenset(name for group in snapshot.account.groups for name in group.declared_resources)
    view = View(snapshot, settings, (), dict(bound), declared)
    return replace(view, pools=tuple(_pool(_as_intended(group, snapshot), view) for group in snapshot.account.groups))


def _as_intended(group: Group, snapshot: Snapshot) -> Group:
    intent = snapshot.state.intents.get(group.name)
    return replace(group, desired=intent.size_given(group.desired, snapshot.now)) if intent else group


def _pool(group: Group, view: View) -> Pool:
    snapshot = view.snapshot
    shape, doubts = predict(group, snapshot.account.instance_types)
    nodes = {node.instance or node.name: node for node in snapshot.cluster.nodes}
    timeout = view.settings.for_group(group.name).startup_timeout or STARTUP_TIMEOUT
    members = []
    for instance in group.instances:
        node = nodes.get(instance.id) or nodes.get(instance.private_dns)
        pods = view.bound.get(node.name, ()) if node else ()
        members.append(judge(group, instance, node, pods, shape, view.declared, timeout, snapshot.now))
    price, price_doubts = group_price(group, snapshot)
    closed = (
        _why_closed(group, members) if shape else Why(doubts[0].reason, f"cannot be predicted: {doubts[0].message}")
    )
    whys = [*(doubts if shape else ()), *price_doubts, *_mode_doubts(group)]
    subject = f"group/{group.name}"
    findings = [
        Finding(subject, Severity.WARNING, Why(why.reason, f"group {group.name}: {why.message}")) for why in whys
    ]
    if closed:
        findings.append(Finding(subject, Severity.ERROR, Why(closed.reason, f"group {group.name} {closed.message}")))
    return Pool(group, shape, price, tuple(members), closed, tuple(findings))


def _why_closed(group: Group, members: Sequence[Member]) -> Why | None:
    if group.deleting:
        return Why("GroupDeleting", "is being deleted")
    if "Launch" in group.suspended:
        return Why(
            "LaunchSuspended", "has its Launch process suspended; resume it with aws autoscaling resume-processes"
        )
    if group.weighted:
        return Why("WeightedGroup", "counts its size in weights and not in instances; remove the weights")
    if (failed := sum(member.state is NodeState.UNHEALTHY for member in members)) >= MAX_FAILED:
        return Why("NodesFailing", f"has {failed} unhealthy nodes; mend or terminate them")
    return None


def _mode_doubts(group: Group) -> list[Why]:
    if (value := group.tags.get(marks.MODE_TAG, group.mode)) == group.mode:
        return []
    return [Why("BadTag", f"{marks.MODE_TAG} is {value!r}, not one of {', '.join(Mode)}, so it is only observed")]
