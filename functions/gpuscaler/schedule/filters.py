"""Whether one pod may run on one node, as kube-scheduler's filters decide it.

Each filter returns why the pod may not, or None. The messages continue "the node ...".
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gpuscaler.model.constraints import HostPort, Labels, Taint
from gpuscaler.model.dra import NodeDevices
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.node import Node
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.pod import Pod, PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.resources import Resources, is_accelerator, is_extended, rounded
from gpuscaler.model.well_known import CORDON_TAINT, HOSTNAME, ZONE
from gpuscaler.model.why import Why
from gpuscaler.schedule.devices import allocation, free_counts


@dataclass(frozen=True, slots=True, eq=False)
class NodeInfo:
    """A node, existing or expected, with the room that it has before the plan places any pod on it."""

    name: str
    variants: Sequence[Labels]
    """The node's labels: several sets while EC2 has yet to pick its type or zone. A pod must match all of them."""
    taints: Sequence[Taint]
    free: Resources
    group: str | None = None
    ports: Sequence[HostPort] = ()
    daemons: Sequence[Pod] = ()
    """The DaemonSet pods that an expected node will have."""
    likely: int = 0
    """The index of the variant that the group's zone balancing points to. Only topology spread relies on it."""
    devices: NodeDevices | None = None

    @property
    def taken(self) -> frozenset[int]:
        return frozenset(self.devices.taken if self.devices else ())

    @property
    def has_instance(self) -> bool:
        """Tell a real node from one that EC2 has not delivered, whose made-up name has a character that none can."""
        return "#" not in self.name

    def holds(self, requests: Resources) -> int:
        return pods_that_fit(requests, self.free)

    def with_pods(self, pods: Iterable[Pod]) -> "NodeInfo":
        free, ports = dict(self.free), list(self.ports)
        for pod in pods:
            ports += pod.requirements.ports
            for name, value in pod.requirements.requests.items():
                free[name] = free.get(name, 0) - value
        # A pod's devices are taken by its claims' allocations, whatever it requests.
        free |= free_counts(self.devices, self.taken)
        return NodeInfo(
            self.name, self.variants, self.taints, free, self.group, ports, self.daemons, self.likely, self.devices
        )

    def domains(self, key: str) -> set[str]:
        return {labels[key] for labels in self.variants if key in labels}


def pods_that_fit(requests: Resources, free: Resources) -> int:
    most = 1 << 30
    for name, value in requests.items():
        if (count := free.get(name, 0) // value) < most:
            if count <= 0:
                return 0
            most = count
    return most


def existing_node_info(node: Node, pods: Iterable[Pod], group: str | None = None) -> NodeInfo:
    cordon = [Taint(CORDON_TAINT, "", "NoSchedule")] if node.cordoned else []
    taints = (*node.taints, *cordon)
    return NodeInfo(node.name, (node.labels,), taints, node.allocatable, group, devices=node.devices).with_pods(pods)


def expected_node_info(name: str, node_template: NodeTemplate, group: str, likely_zone: str = "") -> NodeInfo:
    variants = [{**labels, HOSTNAME: name} for labels in node_template.variants]
    ports = [port for pod in node_template.daemon_pods for port in pod.requirements.ports]
    likely = next((index for index, labels in enumerate(variants) if labels.get(ZONE) == likely_zone), 0)
    taints, room, daemons = node_template.taints, node_template.room, node_template.daemon_pods
    node = NodeInfo(name, variants, taints, room, group, ports, daemons, likely, node_template.devices)
    return node.with_pods(()) if node.devices else node


def why_constraints_fail(
    requirements: PodRequirements, node_info: NodeInfo, pod: str = "the pod", ports: Sequence[HostPort] | None = None
) -> Why | None:
    """Say what keeps the pod off the node, whatever else is placed there. `ports` replaces its own host ports."""
    if requirements.node_selector or requirements.node_affinity is not None or requirements.volumes:
        why = in_every_variant(
            node_info,
            lambda labels: (
                why_unselected(requirements, node_info.name, labels)
                or _why_out_of_reach(requirements, node_info.name, labels)
            ),
        )
        if why:
            return why
    for port in requirements.ports:
        if any(map(port.clashes_with, node_info.ports if ports is None else ports)):
            daemons = (pod for pod in node_info.daemons if any(map(port.clashes_with, pod.requirements.ports)))
            holder = next((f"a pod of DaemonSet {daemon.key}" for daemon in daemons), "a pod")
            return Why(Reason.HOST_PORT_TAKEN, f"has {holder} on host port {port.number} already")
    why = why_untolerated(requirements, node_info.taints, pod)
    return why or (_why_claims_fail(requirements, node_info) if requirements.device_claims else None)


def _why_claims_fail(requirements: PodRequirements, node_info: NodeInfo) -> Why | None:
    for claim in requirements.device_claims:
        if (terms := claim.nodes) is not None and not all(
            any(term.matches(node_info.name, labels) for term in terms) for labels in node_info.variants
        ):
            where = " or ".join(map(str, terms[:3]))
            return Why(
                Reason.CLAIM_ELSEWHERE, f"cannot use the ResourceClaim {claim.key}, which is allocated to {where}"
            )
    found = allocation(requirements, node_info.devices, node_info.taken)
    return found if isinstance(found, Why) else None


def in_every_variant(node_info: NodeInfo, guard: Callable[[Labels], Why | None]) -> Why | None:
    whys = [guard(labels) for labels in node_info.variants]
    why = next(filter(None, whys), None)
    if why and not all(whys):
        return Why(Reason.MAY_LAND_ELSEWHERE, f"may launch in a zone or as a type that {why.message}")
    return why


def why_too_small(requests: Resources, free: Resources) -> Why | None:
    """Say which resource is short, and by how much. The resource is the subject."""
    short = [name for name, value in requests.items() if value > free.get(name, 0)]
    if not short:
        return None
    if absent := [name for name in short if name not in free]:
        name = min(absent, key=lambda name: not is_accelerator(name))
        others = [other for other in free if is_accelerator(other)] if is_accelerator(name) else []
        return Why(
            Reason.RESOURCE_NOT_OFFERED,
            f"offers no {name}" + (f", only {abbreviate(others)}" if others else ""),
            subject=name,
        )
    name = min(short, key=lambda name: not is_extended(name))
    offered, asked = rounded(name, max(0, free[name])), rounded(name, requests[name])
    if offered == asked:
        offered = f"just under {asked}"
    return Why(Reason.TOO_LARGE, f"offers {offered} of {name} where the pod asks for {asked}", subject=name)


def why_unselected(requirements: PodRequirements, name: str, labels: Labels) -> Why | None:
    for requirement in requirements.node_selector:
        if not requirement.matches(labels):
            has = f" (it has {labels[requirement.key]})" if requirement.key in labels else ""
            return Why(Reason.SELECTOR_MISMATCH, f"lacks the label {requirement}{has}")
    terms = requirements.node_affinity
    if terms is not None and not any(term.matches(name, labels) for term in terms):
        return Why(Reason.AFFINITY_MISMATCH, f"does not match the node affinity {' or '.join(map(str, terms[:3]))}")
    return None


def why_untolerated(requirements: PodRequirements, taints: Iterable[Taint], pod: str = "the pod") -> Why | None:
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(
            toleration.tolerates(taint) for toleration in requirements.tolerations
        ):
            return Why(Reason.TAINT_NOT_TOLERATED, f"has the taint {taint}, which {pod} does not tolerate")
    return None


def _why_out_of_reach(requirements: PodRequirements, name: str, labels: Labels) -> Why | None:
    for terms in requirements.volumes:
        if not any(term.matches(name, labels) for term in terms):
            return Why(Reason.VOLUME_ELSEWHERE, f"cannot attach a volume that needs {' or '.join(map(str, terms[:3]))}")
    return None
