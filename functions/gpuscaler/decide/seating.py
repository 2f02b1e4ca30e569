"""The record of a plan as it is made: who is seated where, which nodes are new, and what is left of each limit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from gpuscaler.decide.capacity import capacity
from gpuscaler.decide.demand import Kind
from gpuscaler.decide.limits import allowances
from gpuscaler.decide.pools import Pool, View
from gpuscaler.decide.standoffs import Standoffs
from gpuscaler.decide.stopping import start, startable
from gpuscaler.model.actions import Launch, Start
from gpuscaler.model.frozen import NOTHING
from gpuscaler.model.plan import PodReport, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.state import Load
from gpuscaler.model.why import Why
from gpuscaler.model.words import counted, hourly, some
from gpuscaler.schedule.fit import Host

HEADROOM = "its headroom"
_VERBS = {Verdict.BLOCKED: "is blocked: ", Verdict.IGNORED: "is ignored: "}


class Seating:
    def __init__(self, view: View, futile: Mapping[str, Why] = NOTHING) -> None:
        self.view, self.futile = view, futile
        self.layout, self.ready, self.coming = capacity(view)
        """`coming` grows by the nodes that this plan launches."""
        self.allowances = allowances(view)
        self.standoffs = Standoffs(
            view.snapshot.state, view.snapshot.now, {pool.name for pool in view.pools if pool.cancelled}
        )
        self.reports: list[PodReport] = []
        self.held: dict[str, Why] = {}
        """By node, what it is kept for although it may be empty. The message continues "it is kept by ..."."""
        self.given_up: set[str] = set()
        """The empty nodes that headroom lets go, to come within `maxHourlyCost`."""
        self.unaffordable: list[float] = []
        """What each launch that `maxHourlyCost` refused would have cost an hour."""
        self._purposes: dict[str, str] = {}
        self._pools = {pool.name: pool for pool in view.pools}
        self._new: set[Host] = set()
        self._opened: Counter[str] = Counter()
        self._loads: dict[Host, Counter[str]] = defaultdict(Counter)

    def report(self, pods: Iterable[Pod], verdict: Verdict, why: Why, host: Host | None = None) -> None:
        reason, message = why.reason, _VERBS.get(verdict, "") + why.message
        group, node = (host.group, host.name if host.has_instance else None) if host else (None, None)
        self.reports += [
            PodReport(key := pod.key, verdict, Why(reason, f"{key} {message}{self.standoffs.aside(pod)}"), group, node)
            for pod in pods
        ]

    def room_in(self, pool: Pool) -> int:
        return pool.room - self._opened[pool.name]

    def why_no_more(self, pool: Pool, nodes: int = 1) -> Why | None:
        """The message continues "the group ...". A gang's nodes pass a half-open breaker as one trial."""
        if pool.closed:
            return pool.closed
        if self.room_in(pool) <= 0 < pool.room and pool.breaker.half_open:
            return Why("BreakerOpen", "gets one node on trial, since its last ones failed")
        if self.room_in(pool) <= 0:
            return Why("GroupAtMaximum", f"is at its maximum size of {pool.group.maximum}; raise MaxSize")
        if (left := pool.below_maximum - self._opened[pool.name]) < nodes:
            return Why("GroupAtMaximum", f"is {left} short of its maximum size of {pool.group.maximum}; raise MaxSize")
        return next(filter(None, (each.why_not(pool, nodes) for each in self.allowances)), None)

    def next_of(self, pool: Pool) -> Host:
        """To ask about, and never to fill."""
        if len(pool.group.zones) < 2 or not self._opened[pool.name]:
            return pool.blank
        return pool.expected(pool.blank.name, pool.undelivered + self._opened[pool.name])

    def charge(self, pool: Pool, nodes: int) -> None:
        for each in self.allowances:
            each.used += each.costs.get(pool.name, 0) * nodes

    def open(self, pool: Pool, purpose: str = "") -> Host:
        """`purpose` is for a node that no pod is to be seated on."""
        if purpose:
            self._purposes[pool.name] = purpose
        host = pool.expected(f"{pool.name}#new{len(self._new)}", pool.undelivered + self._opened[pool.name])
        self._new.add(host)
        self._opened[pool.name] += 1
        self.charge(pool, 1)
        self.layout.topology.add_host(host)
        self.coming.append(host)
        return host

    def seat(self, kind: Kind, count: int, host: Host) -> None:
        """On a node that is on its way, or new."""
        if not (pods := kind.take(count)):
            return
        host.take(kind.needs, len(pods))
        self._loads[host][kind.digest] += len(pods)
        for pod in pods:
            self.layout.topology.place(pod, host)
            if host in self._new:
                self.standoffs.note_launch(pod, str(host.group))
        self.report_seat(pods, host)

    def report_seat(self, pods: Iterable[Pod], host: Host, remark: str = "") -> None:
        if host in self._new:
            why = Why("CheapestFit", f"gets a new node in {described(self._pools[str(host.group)])}")
        elif not host.has_instance:
            why = Why("NodeRequested", f"waits for a node that {described(self._pools[str(host.group)])} was asked for")
        else:
            why = Why(
                "NodeStarting", f"waits for {host.name} of {described(self._pools[str(host.group)])}, which is starting"
            )
        verdict = Verdict.LAUNCH if host in self._new else Verdict.WAIT
        self.report(pods, verdict, Why(why.reason, why.message + remark), host)

    def unwanted(self, pool: Pool) -> int:
        """How many of the nodes that it was asked for, and has not delivered, nobody is seated on."""
        asked = (host for host in self.coming if host.group == pool.name and host not in self._new)
        return sum(not host.has_instance and host.free == pool.blank.free for host in asked)

    def launches(self) -> list[Launch | Start]:
        """A group's stopped instances are started before any new one is launched."""
        served = defaultdict(list)
        for report in self.reports:
            if report.verdict is Verdict.LAUNCH:
                served[report.group].append(report.name)
        launches: list[Launch] = []
        starts: list[Start] = []
        for name, opened in sorted((+self._opened).items()):
            pool, wants = self._pools[name], filter(None, (some(served[name]), self._purposes.get(name)))
            purpose = f"in {described(pool)} for {', and '.join(wants)}"
            reason = "Headroom" if not served[name] and self._purposes.get(name) == HEADROOM else "PodsPending"
            stopped = startable(pool, self.view.snapshot.now)[:opened]
            starts += [start(each, Why(reason, f"start the stopped {each.instance.id} {purpose}")) for each in stopped]
            if count := opened - len(stopped):
                why = Why(reason, f"launch {counted(count, 'node')} {purpose}")
                launches.append(Launch(name, count, pool.group.size + count, why))
        return [*launches, *starts]

    def loads(self) -> dict[str, tuple[Load, ...]]:
        loads = defaultdict(list)
        patterns = Counter((str(host.group), tuple(sorted(pods.items()))) for host, pods in self._loads.items())
        for (group, pattern), nodes in sorted(patterns.items()):
            loads[group].append(Load(nodes=nodes, pods=dict(pattern)))
        return {group: tuple(each) for group, each in loads.items()}


def described(pool: Pool) -> str:
    market = ", spot" if pool.group.spot else ", reserved" if pool.group.reservation else ""
    return f"group {pool.name} ({' or '.join(pool.group.types)}{market}, {hourly(pool.price)})"
