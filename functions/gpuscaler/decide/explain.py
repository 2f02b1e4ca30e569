"""Why one pod has the verdict that it has, group by group; and the state of a node that is not ours."""

from gpuscaler.decide.demand import kinds_of, why_ignored
from gpuscaler.decide.gang_fit import Fitter, zones_for
from gpuscaler.decide.gang_standing import Places, Standing
from gpuscaler.decide.gangs import gang_key, gangs_of
from gpuscaler.decide.judging import Judge
from gpuscaler.decide.refusals import why_unsuited
from gpuscaler.decide.seating import Seating
from gpuscaler.decide.survey import survey
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.group import Group, Instance, Mode
from gpuscaler.model.marks import INSTANCE_TYPE
from gpuscaler.model.node import Node
from gpuscaler.model.plan import NodeReport, Plan, PodReport, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.resources import NVIDIA_GPU, PLAIN_DEVICE, is_accelerator
from gpuscaler.model.settings import Settings
from gpuscaler.model.shape import Shape
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why
from gpuscaler.model.words import hourly
from gpuscaler.predict.learning import accelerators


def by_group(waiting: Pod, report: PodReport, plan: Plan, snapshot: Snapshot, settings: Settings) -> dict[str, Why]:
    seating = Seating(survey(snapshot, settings))
    if isinstance(pod := seating.layout.with_volumes(waiting), Why) or pod.resource_claims:
        return {}
    [kind] = kinds_of([pod], seating.layout.topology)
    unsuited = {pool.name: why_unsuited(kind, pool, seating) for pool in seating.view.pools}
    unsuited |= _why_not_its_gang(pod, seating)
    for pool in seating.view.pools:
        for _ in range(plan.launches.get(pool.name, 0)):
            seating.open(pool)
    found = {}
    for pool in sorted(
        seating.view.pools, key=lambda pool: (pool.name != report.group, pool.price is None, pool.price)
    ):
        if pool.name == report.group and report.verdict is not Verdict.BLOCKED:
            why = Why("Chosen", f"takes it, at {hourly(pool.price)} a node")
        elif unsuited[pool.name] is None and pool.group.mode is not Mode.SCALE:
            why = Why("NotInScaleMode", f"would fit it, but its mode is {pool.group.mode}")
        else:
            why = (
                unsuited[pool.name]
                or seating.why_no_more(pool)
                or Why("WouldFit", f"would fit it, at {hourly(pool.price)} a node")
            )
        found[pool.name] = why
    return found


def _why_not_its_gang(pod: Pod, seating: Seating) -> dict[str, Why]:
    """By group, why it could not take the pod's whole gang."""
    view, cluster = seating.view, seating.view.snapshot.cluster
    gang = next((each for each in gangs_of(cluster.pods, cluster.pod_groups) if each.key == gang_key(pod)), None)
    if gang is None:
        return {}
    members = (seating.layout.with_volumes(each) for each in gang.waiting if not why_ignored(each, view.declared))
    standing = Standing(gang, [each for each in members if isinstance(each, Pod)], view, Places.of(seating))
    fitter, pins, found = Fitter(seating, standing.pods, standing.required, set()), standing.pins(), {}
    for pool in (each for each in view.pools if each.is_ours and each.shape):
        fits = [fitter.in_zone(pool, zone, bool(pins)) for zone in zones_for(pool, pins)]
        if not fits:
            found[pool.name] = Why("MayLandElsewhere", "is not where its gang has members already")
        elif not any(map(fitter.suffices, fits)) and fits[0].refusal:
            found[pool.name] = fits[0].refusal
    return found


def diagnosis(node: Node, snapshot: Snapshot, settings: Settings) -> NodeReport | None:
    """Of a node in no group of ours. None if it has no accelerator."""
    kind = snapshot.account.instance_types.get(node.labels.get(INSTANCE_TYPE, ""))
    shown = {name: count for name, count in node.capacity.items() if is_accelerator(name)}
    if kind and kind.maker in PLAIN_DEVICE:
        hardware = {PLAIN_DEVICE[kind.maker]: kind.devices}
    elif shown or any("10de.present" in key or key == f"{NVIDIA_GPU}.present" for key in node.labels):
        hardware = {}
    else:
        return None
    expected = Frozen(accelerators(shown) or hardware or {NVIDIA_GPU: 1})
    shape = Shape(Frozen(hardware) or expected, (node.labels,), hardware=Frozen(hardware))
    instance = Instance(node.instance or node.name)
    return Judge(snapshot, settings).member(Group("", 0, 0, 0), instance, shape).report()
