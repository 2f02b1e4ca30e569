"""A verdict for each pod without a node: room that exists first, then room on its way, then the cheapest new nodes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gpuscaler.decide.capacity import Capacity, capacity
from gpuscaler.decide.demand import Kind, is_waiting, kinds_of, queue_order, why_ignored
from gpuscaler.decide.pools import Pool, View
from gpuscaler.decide.refusals import verdict_on_unserved, why_unsuited
from gpuscaler.model.plan import Launch, PodReport, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.state import Load
from gpuscaler.model.why import Why
from gpuscaler.model.words import counted, hourly, some
from gpuscaler.schedule.fit import Host, expected_host, why_barred
from gpuscaler.schedule.pack import pack
from gpuscaler.schedule.problem import Bin, Item

_UNKNOWN_PRICE = 10_000.0
_LEAST_PRICE = 0.0001
"""Even a prepaid node is not launched where one on its way will do."""


@dataclass(frozen=True, slots=True)
class ScaleUp:
    launches: tuple[Launch, ...]
    pods: tuple[PodReport, ...]
    loads: dict[str, tuple[Load, ...]]


def scale_up(view: View) -> ScaleUp:
    seating = _Seating(view)
    demand = []
    for pod in filter(is_waiting, view.snapshot.cluster.pods):
        if why := why_ignored(pod, view.declared):
            seating.report(pod, Verdict.IGNORED, why)
        else:
            demand.append(pod)
    room = capacity(view) if demand else Capacity()
    ready = {host.name: host for host in room.ready}
    for pod in (pod for pod in demand if pod.nominated in ready):
        ready[pod.nominated].take(pod.needs.requests)
        why = Why("Preempting", f"waits for the pods that it preempts to leave {pod.nominated}")
        seating.report(pod, Verdict.WAIT, why, ready[pod.nominated].group)
    if kinds := kinds_of(pod for pod in demand if pod.nominated not in ready):
        seating.on_ready(kinds, room.ready)
        seating.as_launched(kinds, room.coming)
        seating.on_cheapest([kind for kind in kinds if kind.pods], room.coming)
    for kind in kinds:
        if kind.pods:
            verdict, why = verdict_on_unserved(kind, view)
            for pod in kind.pods:
                seating.report(pod, verdict, why)
    return seating.result()


class _Seating:
    def __init__(self, view: View) -> None:
        self._view = view
        self._pools = {pool.name: pool for pool in view.pools}
        self._reports: list[PodReport] = []
        self._new: list[Host] = []
        self._loads: dict[Host, Counter[str]] = defaultdict(Counter)

    def report(self, pod: Pod, verdict: Verdict, why: Why, group: str | None = None) -> None:
        verb = {Verdict.BLOCKED: "is blocked: ", Verdict.IGNORED: "is ignored: "}.get(verdict, "")
        self._reports.append(PodReport(pod.key, verdict, Why(why.reason, f"{pod.key} {verb}{why.message}"), group))

    def on_ready(self, kinds: Sequence[Kind], hosts: Sequence[Host]) -> None:
        """In the scheduler's order, since it is about to do the same."""
        open_to = {
            kind: [
                host for host in reversed(hosts) if host.holds(kind.needs.requests) and not why_barred(kind.needs, host)
            ]
            for kind in kinds
        }
        queue = [(pod, kind) for kind in kinds if open_to[kind] for pod in kind.pods]
        for _, kind in sorted(queue, key=lambda entry: queue_order(entry[0])):
            left = open_to[kind]
            while left and not left[-1].holds(kind.needs.requests):
                left.pop()
            if left:
                self._seat(kind, 1, left[-1], Verdict.FITS)

    def as_launched(self, kinds: Sequence[Kind], hosts: Sequence[Host]) -> None:
        """Give nodes on their way the pods they were launched for. Packing them anew might not succeed."""
        by_digest = {kind.digest: kind for kind in kinds}
        for group, loads in self._view.snapshot.state.loads.items():
            unused = [host for host in hosts if host.group == group]
            for load in loads:
                wanted = [(by_digest.get(digest), count) for digest, count in load.pods.items()]
                for _ in range(min(load.nodes, len(unused))):
                    if not all(kind and len(kind.pods) >= count for kind, count in wanted):
                        break
                    host = unused.pop()
                    for kind, count in wanted:
                        if kind and not why_barred(kind.needs, host):
                            self._seat(kind, min(count, host.holds(kind.needs.requests)), host, Verdict.WAIT)

    def on_cheapest(self, kinds: Sequence[Kind], coming: Sequence[Host]) -> None:
        names = sorted({name for kind in kinds for name in kind.needs.requests})
        alike: dict[tuple[tuple[int, ...], frozenset[Kind]], list[Host]] = defaultdict(list)
        for host in coming:
            suited = frozenset(k for k in kinds if host.holds(k.needs.requests) and not why_barred(k.needs, host))
            if suited:
                alike[tuple(max(0, host.free.get(name, 0)) for name in names), suited].append(host)
        bins = [Bin(free, 0, len(hosts)) for (free, _), hosts in alike.items()]
        takes = [suited for _, suited in alike]
        sources: list[list[Host] | Pool] = list(alike.values())
        for pool in self._view.pools:
            if pool.room and pool.shape:
                price = _UNKNOWN_PRICE if pool.price is None else max(pool.price, _LEAST_PRICE)
                bins.append(Bin(tuple(pool.shape.room.get(name, 0) for name in names), price, pool.room))
                takes.append(frozenset(kind for kind in kinds if not why_unsuited(kind, pool, self._view)))
                sources.append(pool)
        items = [
            Item(
                tuple(kind.needs.requests.get(name, 0) for name in names),
                len(kind.pods),
                frozenset(index for index, suited in enumerate(takes) if kind in suited),
            )
            for kind in kinds
        ]
        for fill in pack(items, bins):
            source = sources[fill.bin]
            for _ in range(fill.times):
                host = self._open(source) if isinstance(source, Pool) else source.pop()
                for index, count in fill.contents:
                    self._seat(kinds[index], count, host, Verdict.LAUNCH if isinstance(source, Pool) else Verdict.WAIT)

    def result(self) -> ScaleUp:
        launches = []
        for name, count in sorted(Counter(str(host.group) for host in self._new).items()):
            pool = self._pools[name]
            pods = [each.name for each in self._reports if each.verdict is Verdict.LAUNCH and each.group == name]
            message = f"launch {counted(count, 'node')} in {_described(pool)} for {some(pods)}"
            launches.append(Launch(name, count, pool.group.size + count, Why("PodsPending", message)))
        loads = defaultdict(list)
        patterns = Counter((str(host.group), tuple(sorted(pods.items()))) for host, pods in self._loads.items())
        for (group, pattern), nodes in sorted(patterns.items()):
            loads[group].append(Load(nodes=nodes, pods=dict(pattern)))
        return ScaleUp(tuple(launches), tuple(self._reports), {group: tuple(each) for group, each in loads.items()})

    def _open(self, pool: Pool) -> Host:
        assert pool.shape
        self._new.append(expected_host(f"{pool.name}#new{len(self._new)}", pool.shape, pool.name))
        return self._new[-1]

    def _seat(self, kind: Kind, count: int, host: Host, verdict: Verdict) -> None:
        if not count:
            return
        host.take(kind.needs.requests, count)
        if verdict is Verdict.FITS:
            why = Why("RoomOnNode", f"fits on {host.name}, which is ready")
        else:
            self._loads[host][kind.digest] += count
            if verdict is Verdict.LAUNCH:
                why = Why("CheapestFit", f"gets a new node in {_described(self._pools[str(host.group)])}")
            elif "#" in host.name:
                why = Why("NodeRequested", f"waits for a node that group {host.group} was asked for")
            else:
                why = Why("NodeStarting", f"waits for {host.name} of group {host.group}, which is starting")
        for pod in kind.take(count):
            self.report(pod, verdict, why, host.group)


def _described(pool: Pool) -> str:
    market = ", spot" if pool.group.spot else ""
    return f"group {pool.name} ({' or '.join(pool.group.types)}{market}, {hourly(pool.price)})"
