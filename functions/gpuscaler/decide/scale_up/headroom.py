"""Room for pods that have not come yet. It is found after every real pod's, and gives way to them under the limit."""

from collections.abc import Iterator, Sequence, Set

from gpuscaler.decide.placement.group_filters import MAX_CORDONED
from gpuscaler.decide.placement.limits import ROUNDING
from gpuscaler.decide.placement.placement import HEADROOM, Placement
from gpuscaler.decide.view.cluster import GroupView
from gpuscaler.decide.view.node import NodeView, why_do_not_disrupt
from gpuscaler.model.formatting import abbreviate, pluralize
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import Mode
from gpuscaler.model.plan import Finding, NodeState, Severity
from gpuscaler.model.pod import PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import device_count
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo, existing_node_info, why_too_small


def keep_headroom(placement: Placement) -> list[Finding]:
    view, findings = placement.view, []
    wanted = {group: rooms for group in view.groups if (rooms := [*_wanted(group, placement)])}
    placement.given_up, yielding = _make_way(placement, list(wanted))
    for group, rooms in wanted.items():
        nodes = [node for node in (*placement.ready, *placement.upcoming) if node.group == group.name]
        nodes = [node for node in nodes if node.name not in placement.given_up]
        for requirements, count in rooms:
            short, why = _keep(group, requirements, count, nodes, placement)
            if why:
                why = yielding if yielding and why.reason == yielding.reason else why
                message = (
                    f"group {group.name} lacks headroom for {short} of {pluralize(count, 'pod')}: it {why.message}"
                )
                findings.append(Finding(f"group/{group.name}", Severity.WARNING, Why(Reason.HEADROOM_SHORT, message)))
    return findings


def _wanted(group: GroupView, placement: Placement) -> Iterator[tuple[PodRequirements, int]]:
    """The largest first."""
    now = placement.view.snapshot.now
    rooms = [(each.size, each.pods) for each in group.settings.headroom if each.pods and each.applies(now)]
    rooms.sort(key=lambda room: -device_count(room[0]))
    return ((PodRequirements(FrozenDict(size)), count) for size, count in rooms)


def _keep(
    group: GroupView, requirements: PodRequirements, count: int, nodes: list[NodeInfo], placement: Placement
) -> tuple[int, Why | None]:
    """Returns how many pods it has found no room for, and why."""
    for index in range(len(nodes) + count):
        if index == len(nodes):
            if why := _why_no_node(group, requirements, placement):
                return count, why
            nodes.append(placement.add_new_node(group, HEADROOM))
        if taken := min(count, nodes[index].holds(requirements.requests)):
            nodes[index].take(requirements, taken)
            placement.held.setdefault(nodes[index].name, _kept_by(group))
        if not (count := count - taken):
            break
    return count, None


def _kept_by(group: GroupView) -> Why:
    return Why(Reason.HEADROOM, f"the headroom of group {group.name}")


def _why_no_node(group: GroupView, requirements: PodRequirements, placement: Placement) -> Why | None:
    """The message continues "the group ..."."""
    if not group.can_resize:
        return group.launch_blocker or Why(Reason.NOT_IN_SCALE_MODE, f"is in {group.asg.mode} mode")
    if why := placement.why_no_more(group):
        return why
    if small := why_too_small(requirements.requests, group.template_node.free):
        return small
    # Its next node would be no better than the empty ones that it has, and launching on would fill the group.
    cordoned = [each.name for each in group.nodes if each.why.reason is Reason.CORDONED and not each.tenants]
    if len(cordoned) >= MAX_CORDONED:
        return Why(Reason.PREDICTION_WRONG, f"has {abbreviate(cordoned)} empty and cordoned")
    for node_view in group.nodes:
        if node_view.idle and node_view.usable and node_view.node and node_view.instance.current:
            empty = existing_node_info(node_view.node, (pod for pod in node_view.pods if pod.is_daemon))
            if small := why_too_small(requirements.requests, empty.free):
                # Without it, the same launch would be made again.
                placement.held.setdefault(node_view.name, _kept_by(group))
                return Why(Reason.PREDICTION_WRONG, f"launched {node_view.name}, which {small.message}")
    return None


def _make_way(placement: Placement, groups: Sequence[GroupView]) -> tuple[set[str], Why | None]:
    """The empty nodes to let go, to come within `maxHourlyCost` or to pay for a pod that it blocks."""
    view = placement.view
    if not groups or (limit := next((each for each in placement.shared_limits if each.of is None), None)) is None:
        return set(), None
    needed = {report.node for report in placement.reports}
    counting = [node_view for node_view in view.nodes if node_view.asg.mode is Mode.SCALE]
    prices = {each.name: each.price or 0 for each in counting}
    empty = [node_view for group in groups if group.can_resize for node_view in _able_to_go(group, needed)]
    ending = sum(prices[each.name] for each in counting if each.instance.ending and each.instance.billed)
    excess, spare = limit.used - ending - limit.total, sum(prices[each.name] for each in empty)
    if wanted := min((price for price in placement.unaffordable if price + excess <= spare), default=0):
        limit.used, excess = limit.used + wanted, excess + wanted
    given_up = set()
    for node_view in sorted(empty, key=lambda each: (not each.purpose, -prices[each.name], each.name)):
        if excess > ROUNDING and prices[node_view.name]:
            given_up.add(node_view.name)
            excess -= prices[node_view.name]
    return given_up, Why(Reason.COST_LIMIT, "gives way to a pod that maxHourlyCost blocks") if wanted else None


def _able_to_go(group: GroupView, needed: Set[str | None]) -> list[NodeView]:
    empty = [
        node_view
        for node_view in group.nodes
        if node_view.condition in (NodeState.IDLE, NodeState.STARTING)
        and node_view.name not in needed
        and not why_do_not_disrupt(node_view.node, node_view.pods)
        and not node_view.protected_by_user
    ]
    return sorted(empty, key=lambda each: not each.purpose)[: max(0, group.asg.placed - group.asg.minimum)]
