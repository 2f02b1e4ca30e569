"""The record of a plan as it is made: who is seated where, which nodes are new, and what is left of each limit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from gpuscaler.decide.placement.limits import shared_limits
from gpuscaler.decide.placement.nodes import capacity
from gpuscaler.decide.placement.pod_classes import PodClass
from gpuscaler.decide.placement.scheduler_mismatch import SchedulerMismatches
from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.standby import start, startable
from gpuscaler.model.actions import Launch, Start
from gpuscaler.model.formatting import abbreviate, hourly, pluralize
from gpuscaler.model.frozen import EMPTY
from gpuscaler.model.plan import PodReport, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.state import PlannedPods
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo

HEADROOM = "its headroom"
_VERBS = {Verdict.BLOCKED: "is blocked: ", Verdict.IGNORED: "is ignored: "}


class Placement:
    def __init__(self, view: ClusterView, futile: Mapping[str, Why] = EMPTY) -> None:
        self.view, self.futile = view, futile
        self.scheduler_state, self.ready, self.upcoming = capacity(view)
        """`upcoming` grows by the nodes that this plan launches."""
        self.shared_limits = shared_limits(view)
        self.scheduler_mismatches = SchedulerMismatches(
            view.snapshot.state, view.snapshot.now, {group.name for group in view.groups if group.cancelled}
        )
        self.reports: list[PodReport] = []
        self.held: dict[str, Why] = {}
        """By node, what it is kept for although it may be empty. The message continues "it is kept by ..."."""
        self.given_up: set[str] = set()
        """The empty nodes that headroom lets go, to come within `maxHourlyCost`."""
        self.unaffordable: list[float] = []
        """What each launch that `maxHourlyCost` refused would have cost an hour."""
        self._purposes: dict[str, str] = {}
        self._groups = {group.name: group for group in view.groups}
        self._new: set[NodeInfo] = set()
        self._opened: Counter[str] = Counter()
        self._loads: dict[NodeInfo, Counter[str]] = defaultdict(Counter)

    def report(self, pods: Iterable[Pod], verdict: Verdict, why: Why, node: NodeInfo | None = None) -> None:
        reason, message = why.reason, _VERBS.get(verdict, "") + why.message
        group, name = (node.group, node.name if node.has_instance else None) if node else (None, None)
        self.reports += [
            PodReport(
                key := pod.key,
                verdict,
                Why(reason, f"{key} {message}{self.scheduler_mismatches.aside(pod)}"),
                group,
                name,
                why.message + self.scheduler_mismatches.aside(pod),
            )
            for pod in pods
        ]

    def room_in(self, group: GroupView) -> int:
        return group.launchable - self._opened[group.name]

    def why_no_more(self, group: GroupView, nodes: int = 1) -> Why | None:
        """The message continues "the group ...". A gang's nodes pass a half-open breaker as one trial."""
        if group.launch_blocker:
            return group.launch_blocker
        if self.room_in(group) <= 0 < group.launchable and group.breaker.half_open:
            return Why(Reason.BREAKER_OPEN, "gets one node on trial, since its last ones failed")
        if self.room_in(group) <= 0:
            return Why(Reason.GROUP_AT_MAXIMUM, f"is at its maximum size of {group.asg.maximum}; raise MaxSize")
        if (left := group.below_maximum - self._opened[group.name]) < nodes:
            return Why(
                Reason.GROUP_AT_MAXIMUM, f"is {left} short of its maximum size of {group.asg.maximum}; raise MaxSize"
            )
        return next(filter(None, (each.why_not(group, nodes) for each in self.shared_limits)), None)

    def next_of(self, group: GroupView) -> NodeInfo:
        """To ask about, and never to fill."""
        if len(group.asg.zones) < 2 or not self._opened[group.name]:
            return group.template_node
        return group.expected(group.template_node.name, group.undelivered + self._opened[group.name])

    def charge(self, group: GroupView, nodes: int) -> None:
        for each in self.shared_limits:
            each.used += each.costs.get(group.name, 0) * nodes

    def add_new_node(self, group: GroupView, purpose: str = "") -> NodeInfo:
        """`purpose` is for a node that no pod is to be seated on."""
        if purpose:
            self._purposes[group.name] = purpose
        node = group.expected(f"{group.name}#new{len(self._new)}", group.undelivered + self._opened[group.name])
        self._new.add(node)
        self._opened[group.name] += 1
        self.charge(group, 1)
        self.scheduler_state.topology.add_node(node)
        self.upcoming.append(node)
        return node

    def assign(self, pod_class: PodClass, count: int, node: NodeInfo) -> None:
        """On a node that is on its way, or new."""
        if not (pods := pod_class.take(count)):
            return
        node.take(pod_class.requirements, len(pods))
        self._loads[node][pod_class.digest] += len(pods)
        for pod in pods:
            self.scheduler_state.topology.place(pod, node)
            if node in self._new:
                self.scheduler_mismatches.note_launch(pod, str(node.group))
        self.report_assignment(pods, node)

    def report_assignment(self, pods: Iterable[Pod], node: NodeInfo, remark: str = "") -> None:
        if node in self._new:
            why = Why(Reason.CHEAPEST_FIT, f"gets a new node in {described(self._groups[str(node.group)])}")
        elif not node.has_instance:
            why = Why(
                Reason.NODE_REQUESTED, f"waits for a node that {described(self._groups[str(node.group)])} was asked for"
            )
        else:
            why = Why(
                Reason.NODE_STARTING,
                f"waits for {node.name} of {described(self._groups[str(node.group)])}, which is starting",
            )
        verdict = Verdict.LAUNCH if node in self._new else Verdict.WAIT
        self.report(pods, verdict, Why(why.reason, why.message + remark), node)

    def unwanted(self, group: GroupView) -> int:
        """How many of the nodes that it was asked for, and has not delivered, nobody is seated on."""
        asked = (node for node in self.upcoming if node.group == group.name and node not in self._new)
        return sum(not node.has_instance and node.free == group.template_node.free for node in asked)

    def launches(self) -> list[Launch | Start]:
        """A group's stopped instances are started before any new one is launched."""
        served = defaultdict(list)
        for report in self.reports:
            if report.verdict is Verdict.LAUNCH:
                served[report.group].append(report.name)
        launches: list[Launch] = []
        starts: list[Start] = []
        for name, opened in sorted((+self._opened).items()):
            group, wants = (self._groups[name], filter(None, (abbreviate(served[name]), self._purposes.get(name))))
            purpose = f"in {described(group)} for {', and '.join(wants)}"
            reason = (
                Reason.HEADROOM if not served[name] and self._purposes.get(name) == HEADROOM else Reason.PODS_PENDING
            )
            stopped = startable(group, self.view.snapshot.now)[:opened]
            starts += [start(each, Why(reason, f"start the stopped {each.instance.id} {purpose}")) for each in stopped]
            if count := opened - len(stopped):
                why = Why(reason, f"launch {pluralize(count, 'node')} {purpose}")
                launches.append(Launch(name, count, group.asg.size + count, why))
        return [*launches, *starts]

    def planned_pods(self) -> dict[str, tuple[PlannedPods, ...]]:
        loads = defaultdict(list)
        patterns = Counter((str(node.group), tuple(sorted(pods.items()))) for node, pods in self._loads.items())
        for (asg, pattern), nodes in sorted(patterns.items()):
            loads[asg].append(PlannedPods(nodes=nodes, pods=dict(pattern)))
        return {asg: tuple(each) for asg, each in loads.items()}


def described(group: GroupView) -> str:
    market = ", spot" if group.asg.spot else ", reserved" if group.asg.reservation else ""
    return f"group {group.name} ({' or '.join(group.asg.types)}{market}, {hourly(group.price)})"
