"""The record of a plan as it is made: who is seated where, which nodes are new, and what is left of each limit."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from gpuscaler.decide.capacity import capacity
from gpuscaler.decide.demand import Kind
from gpuscaler.decide.limits import allowances
from gpuscaler.decide.pools import Pool, View
from gpuscaler.decide.standoffs import Standoffs
from gpuscaler.decide.stopping import start, startable
from gpuscaler.model.actions import Launch, Start
from gpuscaler.model.plan import PodReport, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.state import Load
from gpuscaler.model.why import Why
from gpuscaler.model.words import counted, hourly, some
from gpuscaler.schedule.fit import Host

_VERBS = {Verdict.BLOCKED: "is blocked: ", Verdict.IGNORED: "is ignored: "}


class Seating:
    def __init__(self, view: View) -> None:
        self.view = view
        self.layout, self.ready, self.coming = capacity(view)
        """`coming` grows by the nodes that this plan launches."""
        self.allowances = allowances(view)
        self.standoffs = Standoffs(
            view.snapshot.state, view.snapshot.now, {pool.name for pool in view.pools if pool.cancelled}
        )
        self.reports: list[PodReport] = []
        self._pools = {pool.name: pool for pool in view.pools}
        self._new: set[Host] = set()
        self._opened: Counter[str] = Counter()
        self._loads: dict[Host, Counter[str]] = defaultdict(Counter)

    def report(self, pods: Iterable[Pod], verdict: Verdict, why: Why, host: Host | None = None) -> None:
        reason, message = why.reason, _VERBS.get(verdict, "") + why.message
        group, node = (host.group, None if "#" in host.name else host.name) if host else (None, None)
        self.reports += [
            PodReport(key := pod.key, verdict, Why(reason, f"{key} {message}{self.standoffs.aside(pod)}"), group, node)
            for pod in pods
        ]

    def room_in(self, pool: Pool) -> int:
        return pool.room - self._opened[pool.name]

    def why_no_more(self, pool: Pool) -> Why | None:
        """The message continues "the group ..."."""
        if pool.closed:
            return pool.closed
        if self.room_in(pool) <= 0 < pool.room and pool.breaker.half_open:
            return Why("BreakerOpen", "gets one node on trial, since its last ones failed")
        if self.room_in(pool) <= 0:
            return Why("GroupAtMaximum", f"is at its maximum size of {pool.group.maximum}; raise MaxSize")
        return next(filter(None, (each.why_not(pool) for each in self.allowances)), None)

    def next_of(self, pool: Pool) -> Host:
        """To ask about, and never to fill."""
        if len(pool.group.zones) < 2 or not self._opened[pool.name]:
            return pool.blank
        return pool.expected(pool.blank.name, pool.undelivered + self._opened[pool.name])

    def open(self, pool: Pool) -> Host:
        host = pool.expected(f"{pool.name}#new{len(self._new)}", pool.undelivered + self._opened[pool.name])
        self._new.add(host)
        self._opened[pool.name] += 1
        for each in self.allowances:
            each.used += each.costs.get(pool.name, 0)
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
        if host in self._new:
            why = Why("CheapestFit", f"gets a new node in {described(self._pools[str(host.group)])}")
        elif "#" in host.name:
            why = Why("NodeRequested", f"waits for a node that {described(self._pools[str(host.group)])} was asked for")
        else:
            why = Why(
                "NodeStarting", f"waits for {host.name} of {described(self._pools[str(host.group)])}, which is starting"
            )
        self.report(pods, Verdict.LAUNCH if host in self._new else Verdict.WAIT, why, host)

    def launches(self) -> list[Launch | Start]:
        """A group's stopped instances are started before any new one is launched."""
        served = defaultdict(list)
        for report in self.reports:
            if report.verdict is Verdict.LAUNCH:
                served[report.group].append(report.name)
        launches: list[Launch] = []
        starts: list[Start] = []
        for name, opened in sorted((+self._opened).items()):
            pool, purpose = (
                self._pools[name],
                f"in {described(self._pools[name])} for {some(served[name]) or 'its minimum'}",
            )
            stopped = startable(pool, self.view.snapshot.now)[:opened]
            starts += [
                start(each, Why("PodsPending", f"start the stopped {each.instance.id} {purpose}")) for each in stopped
            ]
            if count := opened - len(stopped):
                why = Why("PodsPending", f"launch {counted(count, 'node')} {purpose}")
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
