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
            view.snapshot.state,
            view.snapshot.now,
            {group_view.name for group_view in view.group_views if group_view.cancelled},
        )
        self.reports: list[PodReport] = []
        self.held: dict[str, Why] = {}
        """By node, what it is kept for although it may be empty. The message continues "it is kept by ..."."""
        self.given_up: set[str] = set()
        """The empty nodes that headroom lets go, to come within `maxHourlyCost`."""
        self.unaffordable: list[float] = []
        """What each launch that `maxHourlyCost` refused would have cost an hour."""
        self._purposes: dict[str, str] = {}
        self._group_views = {group_view.name: group_view for group_view in view.group_views}
        self._new: set[NodeInfo] = set()
        self._opened: Counter[str] = Counter()
        self._loads: dict[NodeInfo, Counter[str]] = defaultdict(Counter)

    def report(self, pods: Iterable[Pod], verdict: Verdict, why: Why, node_info: NodeInfo | None = None) -> None:
        reason, message = why.reason, _VERBS.get(verdict, "") + why.message
        group, node = (
            (node_info.group, node_info.name if node_info.has_instance else None) if node_info else (None, None)
        )
        self.reports += [
            PodReport(
                key := pod.key,
                verdict,
                Why(reason, f"{key} {message}{self.scheduler_mismatches.aside(pod)}"),
                group,
                node,
                why.message + self.scheduler_mismatches.aside(pod),
            )
            for pod in pods
        ]

    def room_in(self, group_view: GroupView) -> int:
        return group_view.launchable - self._opened[group_view.name]

    def why_no_more(self, group_view: GroupView, nodes: int = 1) -> Why | None:
        """The message continues "the group ...". A gang's nodes pass a half-open breaker as one trial."""
        if group_view.launch_blocker:
            return group_view.launch_blocker
        if self.room_in(group_view) <= 0 < group_view.launchable and group_view.breaker.half_open:
            return Why(Reason.BREAKER_OPEN, "gets one node on trial, since its last ones failed")
        if self.room_in(group_view) <= 0:
            return Why(Reason.GROUP_AT_MAXIMUM, f"is at its maximum size of {group_view.group.maximum}; raise MaxSize")
        if (left := group_view.below_maximum - self._opened[group_view.name]) < nodes:
            return Why(
                Reason.GROUP_AT_MAXIMUM,
                f"is {left} short of its maximum size of {group_view.group.maximum}; raise MaxSize",
            )
        return next(filter(None, (each.why_not(group_view, nodes) for each in self.shared_limits)), None)

    def next_of(self, group_view: GroupView) -> NodeInfo:
        """To ask about, and never to fill."""
        if len(group_view.group.zones) < 2 or not self._opened[group_view.name]:
            return group_view.template_node
        return group_view.expected(
            group_view.template_node.name, group_view.undelivered + self._opened[group_view.name]
        )

    def charge(self, group_view: GroupView, nodes: int) -> None:
        for each in self.shared_limits:
            each.used += each.costs.get(group_view.name, 0) * nodes

    def add_new_node(self, group_view: GroupView, purpose: str = "") -> NodeInfo:
        """`purpose` is for a node that no pod is to be seated on."""
        if purpose:
            self._purposes[group_view.name] = purpose
        node_info = group_view.expected(
            f"{group_view.name}#new{len(self._new)}", group_view.undelivered + self._opened[group_view.name]
        )
        self._new.add(node_info)
        self._opened[group_view.name] += 1
        self.charge(group_view, 1)
        self.scheduler_state.topology.add_node(node_info)
        self.upcoming.append(node_info)
        return node_info

    def assign(self, pod_class: PodClass, count: int, node_info: NodeInfo) -> None:
        """On a node that is on its way, or new."""
        if not (pods := pod_class.take(count)):
            return
        node_info.take(pod_class.requirements, len(pods))
        self._loads[node_info][pod_class.digest] += len(pods)
        for pod in pods:
            self.scheduler_state.topology.place(pod, node_info)
            if node_info in self._new:
                self.scheduler_mismatches.note_launch(pod, str(node_info.group))
        self.report_assignment(pods, node_info)

    def report_assignment(self, pods: Iterable[Pod], node_info: NodeInfo, remark: str = "") -> None:
        if node_info in self._new:
            why = Why(Reason.CHEAPEST_FIT, f"gets a new node in {described(self._group_views[str(node_info.group)])}")
        elif not node_info.has_instance:
            why = Why(
                Reason.NODE_REQUESTED,
                f"waits for a node that {described(self._group_views[str(node_info.group)])} was asked for",
            )
        else:
            why = Why(
                Reason.NODE_STARTING,
                f"waits for {node_info.name} of {described(self._group_views[str(node_info.group)])}, which "
                "is starting",
            )
        verdict = Verdict.LAUNCH if node_info in self._new else Verdict.WAIT
        self.report(pods, verdict, Why(why.reason, why.message + remark), node_info)

    def unwanted(self, group_view: GroupView) -> int:
        """How many of the nodes that it was asked for, and has not delivered, nobody is seated on."""
        asked = (
            node_info
            for node_info in self.upcoming
            if node_info.group == group_view.name and node_info not in self._new
        )
        return sum(
            not node_info.has_instance and node_info.free == group_view.template_node.free for node_info in asked
        )

    def launches(self) -> list[Launch | Start]:
        """A group's stopped instances are started before any new one is launched."""
        served = defaultdict(list)
        for report in self.reports:
            if report.verdict is Verdict.LAUNCH:
                served[report.group].append(report.name)
        launches: list[Launch] = []
        starts: list[Start] = []
        for name, opened in sorted((+self._opened).items()):
            group_view, wants = (
                self._group_views[name],
                filter(None, (abbreviate(served[name]), self._purposes.get(name))),
            )
            purpose = f"in {described(group_view)} for {', and '.join(wants)}"
            reason = (
                Reason.HEADROOM if not served[name] and self._purposes.get(name) == HEADROOM else Reason.PODS_PENDING
            )
            stopped = startable(group_view, self.view.snapshot.now)[:opened]
            starts += [start(each, Why(reason, f"start the stopped {each.instance.id} {purpose}")) for each in stopped]
            if count := opened - len(stopped):
                why = Why(reason, f"launch {pluralize(count, 'node')} {purpose}")
                launches.append(Launch(name, count, group_view.group.size + count, why))
        return [*launches, *starts]

    def planned_pods(self) -> dict[str, tuple[PlannedPods, ...]]:
        loads = defaultdict(list)
        patterns = Counter(
            (str(node_info.group), tuple(sorted(pods.items()))) for node_info, pods in self._loads.items()
        )
        for (group, pattern), nodes in sorted(patterns.items()):
            loads[group].append(PlannedPods(nodes=nodes, pods=dict(pattern)))
        return {group: tuple(each) for group, each in loads.items()}


def described(group_view: GroupView) -> str:
    market = ", spot" if group_view.group.spot else ", reserved" if group_view.group.reservation else ""
    return f"group {group_view.name} ({' or '.join(group_view.group.types)}{market}, {hourly(group_view.price)})"
