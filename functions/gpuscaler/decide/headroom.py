"""Room for pods that have not come yet. It is found after every real pod's, and gives way to them under the limit."""

from collections.abc import Iterator, Sequence, Set

from gpuscaler.decide.limits import ROUNDING
from gpuscaler.decide.members import Member, why_do_not_disrupt
from gpuscaler.decide.pools import Pool
from gpuscaler.decide.refusals import MOST_CORDONED
from gpuscaler.decide.seating import HEADROOM, Seating
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.group import Mode
from gpuscaler.model.plan import Finding, NodeState, Severity
from gpuscaler.model.pod import Needs
from gpuscaler.model.resources import device_count
from gpuscaler.model.why import Why
from gpuscaler.model.words import counted, some
from gpuscaler.schedule.fit import Host, real_host, why_too_small


def keep_headroom(seating: Seating) -> list[Finding]:
    view, findings = seating.view, []
    wanted = {pool: rooms for pool in view.pools if (rooms := [*_wanted(pool, seating)])}
    seating.given_up, yielding = _make_way(seating, list(wanted))
    for pool, rooms in wanted.items():
        hosts = [host for host in (*seating.ready, *seating.coming) if host.group == pool.name]
        hosts = [host for host in hosts if host.name not in seating.given_up]
        for needs, count in rooms:
            short, why = _keep(pool, needs, count, hosts, seating)
            if why:
                why = yielding if yielding and why.reason == yielding.reason else why
                message = f"group {pool.name} lacks headroom for {short} of {counted(count, 'pod')}: it {why.message}"
                findings.append(Finding(f"group/{pool.name}", Severity.WARNING, Why("HeadroomShort", message)))
    return findings


def _wanted(pool: Pool, seating: Seating) -> Iterator[tuple[Needs, int]]:
    """The largest first."""
    now = seating.view.snapshot.now
    rooms = [(each.size, each.pods) for each in pool.settings.headroom if each.pods and each.applies(now)]
    rooms.sort(key=lambda room: -device_count(room[0]))
    return ((Needs(Frozen(size)), count) for size, count in rooms)


def _keep(pool: Pool, needs: Needs, count: int, hosts: list[Host], seating: Seating) -> tuple[int, Why | None]:
    """Returns how many pods it has found no room for, and why."""
    for index in range(len(hosts) + count):
        if index == len(hosts):
            if why := _why_no_node(pool, needs, seating):
                return count, why
            hosts.append(seating.open(pool, HEADROOM))
        if taken := min(count, hosts[index].holds(needs.requests)):
            hosts[index].take(needs, taken)
            seating.held.setdefault(hosts[index].name, _kept_by(pool))
        if not (count := count - taken):
            break
    return count, None


def _kept_by(pool: Pool) -> Why:
    return Why("Headroom", f"the headroom of group {pool.name}")


def _why_no_node(pool: Pool, needs: Needs, seating: Seating) -> Why | None:
    """The message continues "the group ..."."""
    if not pool.is_ours:
        return pool.closed or Why("NotInScaleMode", f"is in {pool.group.mode} mode")
    if why := seating.why_no_more(pool):
        return why
    if small := why_too_small(needs.requests, pool.blank.free):
        return small[1]
    # Its next node would be no better than the empty ones that it has, and launching on would fill the group.
    cordoned = [each.name for each in pool.members if each.why.reason == "Cordoned" and not each.tenants]
    if len(cordoned) >= MOST_CORDONED:
        return Why("PredictionWrong", f"has {some(cordoned)} empty and cordoned")
    for member in pool.members:
        if member.idle and member.usable and member.node and member.instance.current:
            empty = real_host(member.node, (pod for pod in member.pods if pod.is_daemon))
            if small := why_too_small(needs.requests, empty.free):
                # Without it, the same launch would be made again.
                seating.held.setdefault(member.name, _kept_by(pool))
                return Why("PredictionWrong", f"launched {member.name}, which {small[1].message}")
    return None


def _make_way(seating: Seating, pools: Sequence[Pool]) -> tuple[set[str], Why | None]:
    """The empty nodes to let go, to come within `maxHourlyCost` or to pay for a pod that it blocks."""
    view = seating.view
    if not pools or (limit := next((each for each in seating.allowances if each.of is None), None)) is None:
        return set(), None
    needed = {report.node for report in seating.reports}
    counting = [member for member in view.members if member.group.mode is Mode.SCALE]
    prices = {each.name: each.price or 0 for each in counting}
    empty = [member for pool in pools if pool.is_ours for member in _able_to_go(pool, needed)]
    ending = sum(prices[each.name] for each in counting if each.instance.ending and each.instance.billed)
    excess, spare = limit.used - ending - limit.total, sum(prices[each.name] for each in empty)
    if wanted := min((price for price in seating.unaffordable if price + excess <= spare), default=0):
        limit.used, excess = limit.used + wanted, excess + wanted
    given_up = set()
    for member in sorted(empty, key=lambda each: (not each.purpose, -prices[each.name], each.name)):
        if excess > ROUNDING and prices[member.name]:
            given_up.add(member.name)
            excess -= prices[member.name]
    return given_up, Why("CostLimit", "gives way to a pod that maxHourlyCost blocks") if wanted else None


def _able_to_go(pool: Pool, needed: Set[str | None]) -> list[Member]:
    empty = [
        member
        for member in pool.members
        if member.condition in (NodeState.IDLE, NodeState.STARTING)
        and member.name not in needed
        and not why_do_not_disrupt(member.node, member.pods)
        and not member.protected_by_user
    ]
    return sorted(empty, key=lambda each: not each.purpose)[: max(0, pool.group.placed - pool.group.minimum)]
