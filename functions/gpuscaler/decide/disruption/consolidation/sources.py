"""Which nodes consolidation may empty. Each message continues "it is kept by ..."."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuscaler.decide.disruption.drain import may_come_back
from gpuscaler.decide.disruption.evidence import is_replica, is_safe_to_evict, why_not_evictable
from gpuscaler.decide.disruption.gate import why_system_pod
from gpuscaler.decide.disruption.pdbs import PdbTracker
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.node import NodeView, why_do_not_disrupt
from gpuscaler.decide.view.work import job_key
from gpuscaler.model.actions import Purpose
from gpuscaler.model.formatting import duration
from gpuscaler.model.gpu_labels import GPU_SHARING, NOT_SHARED
from gpuscaler.model.pod import DEFAULT_SCHEDULER, Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.settings import Consolidate
from gpuscaler.model.well_known import HOSTNAME, LEAVING_TAINT
from gpuscaler.model.why import Why

MIN_AGE = timedelta(minutes=10)
"""Most pods that are younger end soon by themselves."""


@dataclass(frozen=True, eq=False)
class Source:
    """A paid node, all of whose pods may be moved."""

    node_view: NodeView
    price: float
    movers: tuple[Pod, ...]
    """The pods with a device, with their volumes' node affinities."""
    others: tuple[Pod, ...]
    """The pods with no device. They are evicted last, so that they take no room from the movers."""

    @property
    def name(self) -> str:
        return self.node_view.name

    @property
    def avoids_spot(self) -> bool:
        node_view = self.node_view
        is_spot = node_view.instance.spot
        if is_spot is None:
            is_spot = node_view.asg.spot and not node_view.asg.mixes_markets
        return not is_spot and not all(pod.asks_for_spot for pod in self.movers)

    @property
    def avoids_sharing(self) -> bool:
        """Whether its pods have whole GPUs. A share of one goes by the same name, and may not hold them."""
        return self.node_view.labels.get(GPU_SHARING) == NOT_SHARED


class Unready:
    """Keeps a replica while its controller lacks another, whether or not a PodDisruptionBudget asks it.

    That one may have been moved by an earlier move, and a StatefulSet recreates no pod until those before it are Ready.
    """

    def __init__(self, view: ClusterView) -> None:
        self._by_controller = {
            (pod.namespace, pod.owner): pod
            for pod in view.snapshot.cluster.pods
            if is_replica(pod) and not pod.finished and (_keeps_name(pod) if pod.deleting else not pod.ready)
        }

    def why_waits(self, pod: Pod) -> Why | None:
        other = self._by_controller.get((pod.namespace, pod.owner))
        return Why(Reason.REPLACEMENT_STARTING, f"{other.key}, which is not Ready yet") if other else None


def _keeps_name(pod: Pod) -> bool:
    """Tell whether the pod's replacement comes only once it has gone."""
    return pod.owner is not None and pod.owner.kind == "StatefulSet"


def as_source(node_view: NodeView, level: Consolidate, room: Placement, pdbs: PdbTracker) -> Source | Why:
    if level == "annotated":
        return Why(Reason.IN_USE, "the setting consolidate, which is annotated")
    if not node_view.works or node_view.interruption or node_view.purpose not in (None, Purpose.CONSOLIDATION):
        other = node_view.purpose if node_view.works else "cordoned" if node_view.cordoned else node_view.condition
        return Why(Reason.REMOVING, f"a change in its state: {node_view.name} is {node_view.interruption or other}")
    if node_view.unreadable:
        return Why(Reason.UNREADABLE, "an object that cannot be read")
    if not node_view.price or node_view.instance.reservation:
        return Why(Reason.NO_SAVING, "its price, which is prepaid or unknown")
    movers, others = [], []
    for tenant in (pod for pod in node_view.tenants if not pod.deleting):
        if why := _why_stays(tenant, level, room) or why_system_pod(tenant, pdbs):
            return why
        if claim := room.scheduler_state.shared_claim(tenant, node_view.pods):
            return Why(Reason.IN_USE, f"{tenant.key}, which shares the ReadWriteOnce claim {claim} with another pod")
        if isinstance(pod := room.scheduler_state.resolved(tenant), Why):
            return pod.prefixed(f"{tenant.key}, since ")
        if room.view.work.includes(tenant):
            movers.append(pod)
        else:
            others.append(tenant)
    return why_do_not_disrupt(node_view.node, node_view.pods, node_view.now) or Source(
        node_view, node_view.price, tuple(movers), tuple(others)
    )


def age(pod: Pod, now: datetime) -> timedelta:
    """Return how long the pod has been Ready."""
    return now - (pod.ready_changed or pod.bound_at(now))


def _why_stays(pod: Pod, level: Consolidate, room: Placement) -> Why | None:
    view = room.view
    if may_come_back(pod, Purpose.CONSOLIDATION):
        return Why(Reason.IN_USE, f"{pod.key}, which tolerates {LEAVING_TAINT} and may come back")
    if not view.work.includes(pod):
        return None if pod.is_expendable else why_not_evictable(pod)
    if job_key(pod):
        return Why(Reason.IN_USE, f"{pod.key}, a member of {job_key(pod)}")
    if not is_replica(pod) and (why := why_not_evictable(pod)):
        return why
    if not (is_replica(pod) or is_safe_to_evict(pod) or level == "all"):
        return Why(Reason.IN_USE, f"{pod.key}, a pod of a Job")
    if not pod.wants_device(view.declared) or pod.scheduler != DEFAULT_SCHEDULER:
        return Why(Reason.IN_USE, f"{pod.key}, whose next node cannot be foreseen")
    if not _keeps_name(pod) and (key := _repels_its_replacement(pod, room)):
        return Why(Reason.IN_USE, f"{pod.key}, which would keep its replacement out of its {key} while it terminates")
    if pod.phase != "Running" or (pod.ready_changed and not pod.ready):
        return Why(Reason.IN_USE, f"{pod.key}, which is not Ready")
    if age(pod, view.snapshot.now) < MIN_AGE:
        return Why(Reason.IN_USE, f"{pod.key}, which has run for less than {duration(MIN_AGE)}")
    return None


def _repels_its_replacement(pod: Pod, room: Placement) -> str | None:
    """Return a topology key, wider than a node, under which the pod has anti-affinity to its own kind."""
    topology = room.scheduler_state.topology
    wide = (term for term in pod.requirements.anti_affinity if term.key != HOSTNAME)
    return next((term.key for term in wide if (own := topology.identity(pod)) and topology.matches(term, own)), None)
