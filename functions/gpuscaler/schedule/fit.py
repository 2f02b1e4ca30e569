"""Whether one pod may run on one node, as kube-scheduler's filters decide it.

Guards return why not, or None. Their messages continue "the node ...".
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from gpuscaler.model.constraints import HostPort, Labels, Taint
from gpuscaler.model.marks import CORDON_TAINT, HOSTNAME, ZONE
from gpuscaler.model.node import Node
from gpuscaler.model.pod import Needs, Pod
from gpuscaler.model.resources import Resources, is_accelerator, is_extended, rounded
from gpuscaler.model.shape import Shape
from gpuscaler.model.why import Why
from gpuscaler.model.words import some


@dataclass(slots=True, eq=False)
class Host:
    """A node, real or expected, and the room left on it."""

    name: str
    variants: Sequence[Labels]
    """Its labels; several sets while EC2 has yet to pick its type or zone. A pod must suit them all."""
    taints: Sequence[Taint]
    free: dict[str, int]
    group: str | None = None
    ports: list[HostPort] = field(default_factory=list)
    daemons: Sequence[Pod] = ()
    """The DaemonSet pods that an expected node will have."""
    likely: int = 0
    """The variant that its group's balancing of zones points to. Only a spread relies on it."""

    @property
    def has_instance(self) -> bool:
        """A node that EC2 has not delivered goes by a made-up name, with a character that no real one can have."""
        return "#" not in self.name

    def holds(self, requests: Resources) -> int:
        """How many such pods there is room for."""
        most, free = 1 << 30, self.free
        for name, value in requests.items():
            if (count := free.get(name, 0) // value) < most:
                if count <= 0:
                    return 0
                most = count
        return most

    def take(self, needs: Needs, count: int = 1) -> None:
        for name, value in needs.requests.items():
            self.free[name] = self.free.get(name, 0) - value * count
        self.ports += needs.ports

    def copy(self) -> "Host":
        return replace(self, free=dict(self.free), ports=list(self.ports))

    def domains(self, key: str) -> set[str]:
        return {labels[key] for labels in self.variants if key in labels}


def real_host(node: Node, pods: Iterable[Pod], group: str | None = None) -> Host:
    cordon = [Taint(CORDON_TAINT, "", "NoSchedule")] if node.cordoned else []
    host = Host(node.name, (node.labels,), (*node.taints, *cordon), dict(node.allocatable), group)
    for pod in pods:
        host.take(pod.needs)
    return host


def expected_host(name: str, shape: Shape, group: str, likely_zone: str = "") -> Host:
    variants = [{**labels, HOSTNAME: name} for labels in shape.variants]
    ports = [port for pod in shape.daemon_pods for port in pod.needs.ports]
    likely = next((index for index, labels in enumerate(variants) if labels.get(ZONE) == likely_zone), 0)
    return Host(name, variants, shape.taints, shape.room, group, ports, shape.daemon_pods, likely)


def why_barred(needs: Needs, host: Host) -> Why | None:
    """What keeps the pod off the node however much room it has."""
    if needs.node_selector or needs.node_affinity is not None or needs.volumes:
        why = in_every_variant(
            host, lambda labels: why_unselected(needs, host.name, labels) or _why_out_of_reach(needs, host.name, labels)
        )
        if why:
            return why
    for port in needs.ports:
        if any(map(port.clashes_with, host.ports)):
            return Why("HostPortTaken", f"has a pod on host port {port.number} already")
    return why_untolerated(needs, host.taints)


def in_every_variant(host: Host, guard: Callable[[Labels], Why | None]) -> Why | None:
    whys = [guard(labels) for labels in host.variants]
    why = next(filter(None, whys), None)
    if why and not all(whys):
        return Why("MayLandElsewhere", f"may launch in a zone or as a type that {why.message}")
    return why


def why_too_small(requests: Resources, free: Resources) -> tuple[str, Why] | None:
    """The resource that is short, and by how much."""
    short = [name for name, value in requests.items() if value > free.get(name, 0)]
    if not short:
        return None
    if absent := [name for name in short if name not in free]:
        name = min(absent, key=lambda name: not is_accelerator(name))
        others = [each for each in free if is_accelerator(each)] if is_accelerator(name) else []
        return name, Why("ResourceNotOffered", f"offers no {name}" + (f", only {some(others)}" if others else ""))
    name = min(short, key=lambda name: not is_extended(name))
    offered, asked = rounded(name, max(0, free[name])), rounded(name, requests[name])
    if offered == asked:
        offered = f"just under {asked}"
    return name, Why("TooLarge", f"offers {offered} of {name} where the pod asks for {asked}")


def why_unselected(needs: Needs, name: str, labels: Labels) -> Why | None:
    for requirement in needs.node_selector:
        if not requirement.matches(labels):
            has = f" (it has {labels[requirement.key]})" if requirement.key in labels else ""
            return Why("SelectorMismatch", f"lacks the label {requirement}{has}")
    terms = needs.node_affinity
    if terms is not None and not any(term.matches(name, labels) for term in terms):
        return Why("AffinityMismatch", f"does not match the node affinity {' or '.join(map(str, terms[:3]))}")
    return None


def why_untolerated(needs: Needs, taints: Iterable[Taint]) -> Why | None:
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(each.tolerates(taint) for each in needs.tolerations):
            return Why("TaintNotTolerated", f"has the taint {taint}, which the pod does not tolerate")
    return None


def _why_out_of_reach(needs: Needs, name: str, labels: Labels) -> Why | None:
    for terms in needs.volumes:
        if not any(term.matches(name, labels) for term in terms):
            return Why("VolumeElsewhere", f"cannot attach a volume that needs {' or '.join(map(str, terms[:3]))}")
    return None
