"""Why one pod has the verdict that it has, group by group; and the state of a node that is not ours."""

from gpuscaler.decide.placement.group_filters import why_group_cannot_run
from gpuscaler.decide.placement.nominations import valid_nominations
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import classify_pods, why_ignored
from gpuscaler.decide.scale_up.gangs.fit import GangFitter, zones_for
from gpuscaler.decide.scale_up.gangs.status import GangStatus, NodeIndex
from gpuscaler.decide.view.build import build_view
from gpuscaler.decide.view.gangs import gangs_of
from gpuscaler.decide.view.node_state import NodeClassifier
from gpuscaler.model.formatting import hourly
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import Group, Instance, Mode
from gpuscaler.model.node import Node
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.plan import NodeReport, Plan, PodReport, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import NVIDIA_GPU, PLAIN_DEVICE, is_accelerator
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.well_known import INSTANCE_TYPE
from gpuscaler.model.why import Why
from gpuscaler.predict.learning import accelerators


def by_group(waiting: Pod, report: PodReport, plan: Plan, snapshot: Snapshot, settings: Settings) -> dict[str, Why]:
    placement = Placement(build_view(snapshot, settings))
    if isinstance(pod := placement.scheduler_state.resolved(waiting), Why):
        return {}
    [kind] = classify_pods([pod], placement.scheduler_state.topology)
    unsuited = {group.name: why_group_cannot_run(kind, group, placement) for group in placement.view.groups}
    unsuited |= _why_not_its_gang(pod, placement)
    for group in placement.view.groups:
        for _ in range(plan.launches.get(group.name, 0)):
            placement.add_new_node(group)
    found = {}
    for group in sorted(
        placement.view.groups, key=lambda group: (group.name != report.group, group.price is None, group.price)
    ):
        if group.name == report.group and report.verdict is not Verdict.BLOCKED:
            why = Why(Reason.CHOSEN, f"takes it, at {hourly(group.price)} a node")
        elif unsuited[group.name] is None and group.asg.mode is not Mode.SCALE:
            why = Why(Reason.NOT_IN_SCALE_MODE, f"would fit it, but its mode is {group.asg.mode}")
        else:
            why = (
                unsuited[group.name]
                or placement.why_no_more(group)
                or Why(Reason.WOULD_FIT, f"would fit it, at {hourly(group.price)} a node")
            )
        found[group.name] = why
    return found


def _why_not_its_gang(pod: Pod, placement: Placement) -> dict[str, Why]:
    """Say why each group could not take the pod's whole gang."""
    view, cluster = placement.view, placement.view.snapshot.cluster
    gang = next(
        (
            gang
            for gang in gangs_of(cluster.pods, cluster.pod_groups)
            if pod.key in (member.key for member in gang.members)
        ),
        None,
    )
    if gang is None:
        return {}
    members = (
        placement.scheduler_state.resolved(member) for member in gang.waiting if not why_ignored(member, view.declared)
    )
    pending = [member for member in members if isinstance(member, Pod)]
    nominated = {key: nomination.node.name for key, nomination in valid_nominations(placement, pending).items()}
    pending = [member for member in pending if member.key not in nominated]
    status = GangStatus.of(gang, pending, nominated, view, NodeIndex.of(view))
    fitter = GangFitter(placement, status.pods, status.required, set(), to_come=status.to_come)
    pins, found = status.pins(), {}
    for group in (group for group in view.groups if group.can_resize and group.node_template):
        fits = [fitter.in_zone(group, zone, bool(pins)) for zone in zones_for(group, pins)]
        if not fits:
            found[group.name] = Why(Reason.MAY_LAND_ELSEWHERE, "is not where its gang has members already")
        elif not any(map(fitter.suffices, fits)) and fits[0].refusal:
            found[group.name] = fits[0].refusal
    return found


def diagnosis(node: Node, snapshot: Snapshot, settings: Settings) -> NodeReport | None:
    """Diagnose a node that is in none of our groups. Return None if it has no accelerator."""
    kind = snapshot.account.instance_types.get(node.labels.get(INSTANCE_TYPE, ""))
    shown = {name: count for name, count in node.capacity.items() if is_accelerator(name)}
    if kind and kind.maker in PLAIN_DEVICE:
        hardware = {PLAIN_DEVICE[kind.maker]: kind.devices}
    elif shown or any("10de.present" in key or key == f"{NVIDIA_GPU}.present" for key in node.labels):
        hardware = {}
    else:
        return None
    expected = FrozenDict(accelerators(shown) or hardware or {NVIDIA_GPU: 1})
    node_template = NodeTemplate(FrozenDict(hardware) or expected, (node.labels,), hardware=FrozenDict(hardware))
    instance = Instance(node.instance or node.name)
    return NodeClassifier(snapshot, settings).classify(Group("", 0, 0, 0), instance, node_template).report()
