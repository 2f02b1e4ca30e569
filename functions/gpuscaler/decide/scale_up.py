"""A verdict for each pod without a node: room that exists first, then room on its way, then the cheapest new nodes."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from gpuscaler.decide.buying import as_launched, buy
from gpuscaler.decide.demand import Kind, is_waiting, kinds_of, why_ignored
from gpuscaler.decide.gang_seating import GangSeating
from gpuscaler.decide.gang_standing import Places
from gpuscaler.decide.gangs import Gang, gangs_of
from gpuscaler.decide.pools import Pool, View
from gpuscaler.decide.queues import held_back
from gpuscaler.decide.refusals import verdict_on_unserved
from gpuscaler.decide.releasing import Releases
from gpuscaler.decide.seating import Seating
from gpuscaler.decide.standoffs import why_refused
from gpuscaler.model.actions import Purpose
from gpuscaler.model.frozen import NOTHING
from gpuscaler.model.marks import HOSTNAME
from gpuscaler.model.plan import Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why
from gpuscaler.model.words import some
from gpuscaler.schedule.fit import Host, why_barred


class _Seated(NamedTuple):
    seating: Seating
    kinds: list[Kind]
    gangs: list[GangSeating]


def scale_up(view: View, doomed: Sequence[Pod] = (), futile: Mapping[str, Why] = NOTHING) -> tuple[Seating, Releases]:
    """`doomed` are pods that still have a node, and are about to lose it. None is launched for the `futile`."""
    seating, kinds, gangs = _seat_all(view, doomed, futile, (), hinted=True)
    opened = [pool for pool in view.pools if seating.room_in(pool) < pool.room]
    if len(opened) > 1 and any(kind.needs.spread for kind in kinds):
        # A zone that gets its first node changes the skew of pods that were seated before it was opened.
        seating, kinds, gangs = _seat_all(view, doomed, futile, opened, hinted=True)
    lowest = min((kind.priority for kind in kinds if len(kind.pods) < len(kind.places)), default=None)
    if view.snapshot.state.loads and lowest is not None and any(kind.pods and kind.priority > lowest for kind in kinds):
        # The scheduler will give a node to the higher priority, whoever it was launched for.
        fresh = _seat_all(view, doomed, futile, opened, hinted=False)
        if all(fresh.seating.room_in(pool) >= seating.room_in(pool) for pool in view.pools):
            seating, kinds, gangs = fresh
    for kind in kinds:
        if kind.pods:
            seating.report(kind.pods, *verdict_on_unserved(kind, seating))
    return seating, Releases(seating, [each.standing for each in gangs])


def _seat_all(
    view: View, doomed: Sequence[Pod], futile: Mapping[str, Why], opening: Sequence[Pool], hinted: bool
) -> _Seated:
    """Gangs that have nodes come first, and any other comes before the lone pods of its priority."""
    seating = Seating(view, futile)
    demand, refused, gangs = _demand(seating, doomed)
    beginning = []
    for gang in [gang for gang in gangs if not gang.go_on()]:
        if gang.standing.is_stalled:
            gang.begin()
        else:
            beginning.append(gang)
    rest = _on_ready(seating, kinds_of(demand, seating.layout.topology))
    refused += (pod for pod in rest if pod.key in futile)
    kinds = kinds_of((pod for pod in rest if pod.key not in futile), seating.layout.topology)
    for pool in opening:
        labels = {key: value for key, value in pool.blank.variants[pool.blank.likely].items() if key != HOSTNAME}
        seating.layout.topology.add_host(Host(f"{pool.name}#zone", (labels,), pool.blank.taints, {}))
    _hold_minimums(seating)
    _wait_or_give_up(seating, refused)
    if hinted:
        as_launched(seating, kinds)
    for rank, alike in groupby(beginning, key=lambda gang: gang.order[0]):
        buy(seating, [kind for kind in kinds if kind.priority > -rank])
        for gang in alike:
            gang.begin()
    buy(seating, kinds)
    return _Seated(seating, kinds, gangs)


def _demand(seating: Seating, doomed: Sequence[Pod]) -> tuple[list[Pod], list[Pod], list[GangSeating]]:
    """The lone pods to find room for, those that have had their one node, and the gangs. Others get their verdict."""
    cluster, demand, refused = seating.view.snapshot.cluster, [], []
    gangs: dict[Gang, list[Pod]] = {
        gang: []
        for gang in gangs_of(cluster.pods, cluster.pod_groups)
        if any(pod.wants_device(seating.view.declared) for pod in gang.members)
    }
    gang_of = {pod.key: gang for gang in gangs for pod in gang.members}
    # A batch scheduler marks only the members that it has found no room for.
    tried = {gang for gang in gangs if any(pod.unschedulable for pod in gang.members)}
    held = held_back(seating.view)
    ready = {host.name: host for host in seating.ready}
    for waiting in (*filter(is_waiting, cluster.pods), *doomed):
        gang = gang_of.get(waiting.key) if gang_of else None
        why = why_ignored(waiting, seating.view.declared)
        if why and not (why.reason == "NotTried" and gang in tried):
            seating.report([waiting], Verdict.IGNORED, why)
        elif held and waiting.key in held:
            seating.report([waiting], *held[waiting.key])
        elif waiting.resource_claims:
            message = f"it has the ResourceClaim {some(waiting.resource_claims)}, and claims are not modelled"
            seating.report([waiting], Verdict.BLOCKED, Why("ResourceClaim", message))
        elif isinstance(pod := seating.layout.with_volumes(waiting), Why):
            seating.report([waiting], Verdict.BLOCKED, pod)
        elif pod.nominated and not pod.node:
            if host := ready.get(pod.nominated):
                seating.layout.place(pod, host)
            why = Why("Preempting", f"waits for the pods that it preempts to leave {pod.nominated}")
            seating.report([pod], Verdict.WAIT, why, host)
        elif gang:
            gangs[gang].append(pod)
        elif seating.standoffs.has_had_its_launch(pod):
            refused.append(pod)
        else:
            demand.append(pod)
    if not gangs:
        return demand, refused, []
    places = Places.of(seating)
    seatings = [GangSeating(gang, pods, seating, places) for gang, pods in gangs.items()]
    return demand, refused, sorted(seatings, key=lambda gang: gang.order)


def _on_ready(seating: Seating, kinds: Sequence[Kind]) -> list[Pod]:
    """Seat pods in the scheduler's order, since it is about to do the same. Returns the rest."""
    devices = {name for kind in kinds for name in kind.needs.devices(seating.view.declared)}
    roomy = [host for host in reversed(seating.ready) if any(host.free.get(name, 0) > 0 for name in devices)]
    nodes = {node.name: node for node in seating.view.snapshot.cluster.nodes}
    open_to = {
        kind: [host for host in roomy if host.holds(kind.needs.requests) and not why_barred(kind.needs, host)]
        for kind in kinds
    }
    rest = []
    for _, pod, kind in sorted(
        (place, pod, each) for each in kinds for place, pod in zip(each.places, each.pods, strict=True)
    ):
        host = _last_to_admit(seating, pod, open_to[kind])
        if host is None or seating.standoffs.is_overdue(pod):
            rest.append(pod)
        else:
            seating.layout.place(pod, host)
            remark = seating.standoffs.remark(pod, nodes[host.name])
            seating.report([pod], Verdict.FITS, Why("RoomOnNode", f"fits on {host.name}, which is ready{remark}"), host)
    return rest


def _last_to_admit(seating: Seating, pod: Pod, hosts: list[Host]) -> Host | None:
    while hosts and not hosts[-1].holds(pod.needs.requests):
        hosts.pop()
    return next((host for host in reversed(hosts) if seating.layout.admits(pod, host)), None)


def _hold_minimums(seating: Seating) -> None:
    """A group at its minimum will replace an interrupted instance whatever we do, so its pods go there."""
    for pool in seating.view.pools:
        lost = sum(each.doom is Purpose.INTERRUPTED and each.instance.fills_a_place for each in pool.members)
        for index in range(
            min(lost, pool.group.minimum - pool.group.size + lost) if pool.shape and pool.is_ours else 0
        ):
            if seating.why_no_more(pool):
                seating.coming.append(pool.expected(f"{pool.name}#replacement{index}", index))
            else:
                seating.open(pool, "its minimum")


def _wait_or_give_up(seating: Seating, pods: Sequence[Pod]) -> None:
    for kind in kinds_of(pods, seating.layout.topology):
        for host in seating.coming:
            while kind.pods and seating.layout.admits(kind.pods[0], host):
                seating.seat(kind, 1, host)
        for pod in kind.pods:
            seating.report([pod], Verdict.BLOCKED, seating.futile.get(pod.key) or why_refused(pod))
