"""Seats for pods on nodes that are on their way, and on the cheapest new ones."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from gpuscaler.decide.demand import Kind
from gpuscaler.decide.pools import Pool
from gpuscaler.decide.refusals import why_unsuited
from gpuscaler.decide.seating import Seating
from gpuscaler.model.marks import HOSTNAME
from gpuscaler.schedule.fit import Host
from gpuscaler.schedule.pack import pack
from gpuscaler.schedule.problem import Bin, Item, Limit

_UNKNOWN_PRICE = 10_000.0
_COOLING = 1_000.0
_LEAST_PRICE = 0.0001
"""Even a prepaid node is not launched where one on its way will do."""


def as_launched(seating: Seating, kinds: Sequence[Kind]) -> None:
    """Give nodes on their way the pods that they were launched for. Packing them anew might not succeed."""
    by_digest: dict[str, list[Kind]] = defaultdict(list)
    for kind in kinds:
        by_digest[kind.digest].append(kind)
    left = Counter({digest: sum(len(kind.pods) for kind in alike) for digest, alike in by_digest.items()})
    seats: list[tuple[Host, str]] = []
    for group, loads in seating.view.snapshot.state.loads.items():
        unused = [host for host in reversed(seating.coming) if host.group == group and host.name not in seating.held]
        for load in loads:
            for _ in range(min(load.nodes, len(unused))):
                if all(left[digest] >= count for digest, count in load.pods.items()):
                    left.subtract(load.pods)
                    host = unused.pop()
                    seats += [(host, digest) for digest in Counter(load.pods).elements()]

    def takes(host: Host, digest: str) -> bool:
        kind = next(
            (kind for kind in by_digest[digest] if kind.pods and seating.layout.admits(kind.pods[0], host)), None
        )
        if kind:
            seating.seat(kind, 1, host)
        return kind is not None

    # A spread admits a pod to one zone only once the others have caught up.
    while len(seats) > len(seats := [seat for seat in seats if not takes(*seat)]):
        pass


def buy(seating: Seating, kinds: Sequence[Kind]) -> None:
    """Kinds are in queue order. Those whose place depends on each other go one by one; the rest are packed together."""
    free: list[Kind] = []
    for priority in dict.fromkeys(kind.priority for kind in kinds):
        tier = [kind for kind in kinds if kind.priority == priority]
        if entangled := [kind for kind in tier if kind.entangled]:
            _together(seating, free)
            _one_by_one(seating, entangled)
            free = []
        free += [kind for kind in tier if not kind.entangled]
    _together(seating, free)


def rank_price(pool: Pool) -> float:
    """What one more node counts for in the choice between groups."""
    if pool.group.reservation:
        return _LEAST_PRICE
    return _UNKNOWN_PRICE if pool.price is None else max(pool.price, _LEAST_PRICE) + _COOLING * pool.cooling


def _open_pools(seating: Seating) -> list[Pool]:
    return [pool for pool in seating.view.pools if not seating.why_no_more(pool)]


def _together(seating: Seating, kinds: Sequence[Kind]) -> None:
    if not (kinds := [kind for kind in kinds if kind.pods]):
        return
    layout, names = seating.layout, sorted({name for kind in kinds for name in kind.needs.requests})
    alike: dict[tuple[tuple[int, ...], frozenset[Kind]], list[Host]] = defaultdict(list)
    for host in seating.coming:
        if suited := frozenset(kind for kind in kinds if layout.admits(kind.pods[0], host)):
            alike[tuple(max(0, host.free.get(name, 0)) for name in names), suited].append(host)
    bins = [Bin(free, 0, len(hosts)) for (free, _), hosts in alike.items()]
    takes = [suited for _, suited in alike]
    pools = _open_pools(seating)
    for pool in pools:
        bins.append(Bin(tuple(pool.blank.free.get(name, 0) for name in names), rank_price(pool), seating.room_in(pool)))
        takes.append(frozenset(kind for kind in kinds if not why_unsuited(kind, pool, seating)))
    items = [
        Item(
            size=tuple(kind.needs.requests.get(name, 0) for name in names),
            count=len(kind.pods),
            bins=frozenset(index for index, suited in enumerate(takes) if kind in suited),
            priority=kind.priority,
            queue=tuple(kind.places[-len(kind.pods) :]),
        )
        for kind in kinds
    ]
    limits = [
        Limit(each.left, (0,) * len(alike) + tuple(each.costs.get(pool.name, 0) for pool in pools))
        for each in seating.allowances
    ]
    waiting = list(alike.values())
    for fill in sorted(pack(items, bins, limits)):
        for _ in range(fill.times):
            host = waiting[fill.bin].pop() if fill.bin < len(waiting) else seating.open(pools[fill.bin - len(waiting)])
            for index, count in fill.contents:
                seating.seat(kinds[index], count, host)


def _one_by_one(seating: Seating, kinds: Sequence[Kind]) -> None:
    """Until a whole round seats nobody: one pod's seat may be what another was waiting for."""
    seated = True
    while seated:
        seated = False
        for kind in kinds:
            hosts = list(seating.coming)
            while kind.pods and (host := _first_to_admit(seating, kind, hosts) or _open_for(seating, kind, hosts)):
                seating.seat(kind, 1, host)
                seated = True


def _first_to_admit(seating: Seating, kind: Kind, hosts: list[Host]) -> Host | None:
    """Drops the hosts that can never admit this kind again."""
    index = 0
    while index < len(hosts):
        why = seating.layout.why_not(kind.pods[0], hosts[index])
        if why is None:
            return hosts[index]
        if why.reason in ("TopologySpread", "PodAffinity", "MayLandElsewhere"):
            index += 1
        else:
            del hosts[index]
    return None


def _open_for(seating: Seating, kind: Kind, hosts: list[Host]) -> Host | None:
    needs, pools = kind.needs, [pool for pool in _open_pools(seating) if not why_unsuited(kind, pool, seating)]
    alone = bool(needs.ports) or any(
        kind.identity and seating.layout.topology.matches(term, kind.identity) for term in needs.anti_affinity
    )
    together = any(term.key == HOSTNAME for term in needs.affinity)
    domains = max(
        (
            len({*(each for pool in pools for each in pool.blank.domains(spread.term.key))})
            for spread in needs.spread
            if spread.term.key != HOSTNAME
        ),
        default=1,
    )
    to_a_node = [spread.max_skew for spread in needs.spread if spread.term.key == HOSTNAME]
    share = 1 if alone else min([-(-len(kind.pods) // max(1, domains)), *to_a_node])

    def merit(pool: Pool) -> tuple[int, float, float]:
        served = min(share, pool.blank.holds(needs.requests))
        return -served if together else 0, rank_price(pool) / served, rank_price(pool)

    if not pools:
        return None
    hosts.append(seating.open(min(pools, key=merit)))
    return hosts[-1]
