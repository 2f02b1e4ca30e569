"""Trying a gang's pods in one place, without committing to it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace

from gpuscaler.decide.demand import Kind, kinds_of
from gpuscaler.decide.pools import Pool
from gpuscaler.decide.refusals import why_unsuited
from gpuscaler.decide.seating import Seating
from gpuscaler.model.marks import ZONE
from gpuscaler.model.pod import Pod
from gpuscaler.model.resources import CPU, device_count
from gpuscaler.model.why import Why
from gpuscaler.model.words import counted
from gpuscaler.schedule.fit import Host
from gpuscaler.schedule.layout import Layout

_DEPEND_ON_FELLOWS = ("PodAffinity", "TopologySpread")
_SPANS_ZONES = Why("MayLandElsewhere", "spans several zones, and a gang needs one; give it a group of one zone")


@dataclass
class Fit:
    pool: Pool | None
    """None for ready nodes, wherever they are."""
    seats: list[tuple[Pod, Host]] = field(default_factory=list)
    new: list[Host] = field(default_factory=list)
    """Stand-ins for the nodes that would be launched."""
    refusal: Why | None = None
    """Why some pod has no seat. The message continues "the group ..."."""
    lacks: int = 0
    """How many nodes it would take, where it is a limit or a closed group that refuses them."""

    @property
    def hosts(self) -> list[Host]:
        """Those that exist or were asked for."""
        new = set(self.new)
        return [host for host in dict.fromkeys(host for _, host in self.seats) if host not in new]


class Fitter:
    def __init__(self, seating: Seating, pods: Sequence[Pod], required: int, barred: Set[str]) -> None:
        """`required` of the pods must have seats, and none may be on a `barred` node."""
        self._seating, self._required, self._barred = seating, required, barred
        self.kinds = sorted(kinds_of(pods, seating.layout.topology), key=_largest_first)
        self.futile = next(filter(None, (seating.futile.get(pod.key) for pod in pods)), None)

    def suffices(self, fit: Fit) -> bool:
        return len(fit.seats) >= self._required

    def on_ready(self) -> Fit:
        """The scheduler would bind these wherever they are."""
        return self._fill(Fit(None), self._seating.ready)

    def in_zone(self, pool: Pool, zone: str, pinned: bool) -> Fit:
        """`pinned` says that the gang has a node there already."""
        seating = self._seating
        hosts = [
            host
            for host in (*seating.ready, *seating.coming)
            if host.group == pool.name and zone in (host.domains(ZONE) or {zone})
        ]
        fit = self._fill(Fit(pool), hosts, pinned, limited=True)
        if fit.lacks and not self.suffices(fit):
            unlimited = self._fill(Fit(pool), hosts, pinned)
            fit.lacks = len(unlimited.new) if self.suffices(unlimited) else 0
            why = seating.why_no_more(pool, fit.lacks) if fit.lacks else None
            needs = f"would need {counted(fit.lacks, 'new node')}, and "
            fit.refusal = Why(why.reason, needs + why.message) if why else unlimited.refusal
        return fit

    def _fill(self, fit: Fit, hosts: Sequence[Host], pinned: bool = False, limited: bool = False) -> Fit:
        layout = self._seating.layout.fork()
        order = [
            host
            for host in hosts
            if host.name not in self._barred and any(host.holds(kind.needs.requests) for kind in self.kinds)
        ]
        # A young node is listed twice, under its present labels and its promised ones, and has only one room.
        rooms = {host.name: host.copy() for host in order}
        trial = {host: replace(host, free=rooms[host.name].free, ports=rooms[host.name].ports) for host in order}
        left = {kind: list(kind.pods) for kind in self.kinds}
        full: dict[Kind, int] = defaultdict(int)
        while True:
            seated = len(fit.seats)
            for kind, pods in left.items():
                while pods:
                    while full[kind] < len(order) and _is_shut(layout, pods[0], trial[order[full[kind]]]):
                        full[kind] += 1
                    able = self._in_one_zone(order[full[kind] :], fit, pinned)
                    host = next((each for each in able if layout.admits(pods[0], trial[each])), None)
                    if host is None and (host := self._next_node(kind, fit, pinned, limited)):
                        layout.topology.add_host(host)
                        if why := layout.why_not(pods[0], host):
                            fit.refusal, host = why, None
                        else:
                            fit.new.append(host)
                            order.append(host)
                            trial[host] = host.copy()
                    if host is None:
                        break
                    layout.place(pods[0], trial[host])
                    fit.seats.append((pods.pop(0), host))
            if seated == len(fit.seats) or not any(left.values()):
                return fit

    def _in_one_zone(self, hosts: Sequence[Host], fit: Fit, pinned: bool) -> Iterator[Host]:
        """A node whose zone EC2 has yet to pick will do only as the gang's one node."""
        first = fit.seats[0][1] if fit.seats else None
        for host in hosts:
            is_alone = host is first or not (first or pinned)
            if is_alone or not (_is_unsure(host) or (first and _is_unsure(first))):
                yield host

    def _next_node(self, kind: Kind, fit: Fit, pinned: bool, limited: bool) -> Host | None:
        if (pool := fit.pool) is None or self.futile:
            return None
        why = why_unsuited(kind, pool, self._seating)
        if not why or why.reason in _DEPEND_ON_FELLOWS:
            why = _SPANS_ZONES if _is_unsure(pool.blank) and (fit.seats or pinned) else None
            if not why and limited and (why := self._seating.why_no_more(pool, len(fit.new) + 1)):
                fit.lacks = len(fit.new) + 1
        fit.refusal = why or fit.refusal
        return None if why else pool.expected(f"{pool.name}#trial{len(fit.new)}", 0)


def _is_shut(layout: Layout, pod: Pod, host: Host) -> bool:
    """Whether the host refuses the pod wherever the other members go."""
    if not host.holds(pod.needs.requests):
        return True
    why = layout.why_not(pod, host)
    return why is not None and why.reason not in (*_DEPEND_ON_FELLOWS, "MayLandElsewhere")


def zones_for(pool: Pool, pins: Set[tuple[str, str]]) -> list[str]:
    """Those of its zones that a gang with members in these groups and zones may use."""
    return [zone for zone in pool.group.zones or ("",) if not pins or pins & {(pool.name, zone), ("", zone)}]


def _is_unsure(host: Host) -> bool:
    return len(host.variants) > 1 and len(host.domains(ZONE)) > 1


def _largest_first(kind: Kind) -> list[int]:
    requests = kind.needs.requests
    return [-device_count(requests), -requests.get(CPU, 0)]
