"""Whether one pod may run on one node, as kube-scheduler's filters decide it. Guards return why not, or None."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuscaler.model.constraints import Labels, Taint
from gpuscaler.model.marks import HOSTNAME
from gpuscaler.model.pod import Needs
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

    def holds(self, requests: Resources) -> int:
        """How many such pods there is room for."""
        return max(0, min(self.free.get(name, 0) // value for name, value in requests.items()))

    def take(self, requests: Resources, count: int = 1) -> None:
        for name, value in requests.items():
            self.free[name] = self.free.get(name, 0) - value * count


def expected_host(name: str, shape: Shape, group: str) -> Host:
    variants = [{HOSTNAME: name, **labels} for labels in shape.variants]
    return Host(name, variants, shape.taints, shape.room, group)


def why_barred(needs: Needs, host: Host) -> Why | None:
    """What keeps the pod off the node however much room it has. The message continues "the node ..."."""
    for labels in host.variants:
        if why := _why_unselected(needs, host.name, labels):
            if any(not _why_unselected(needs, host.name, other) for other in host.variants):
                return Why("MayLandElsewhere", f"may launch in a zone or as a type that {why.message}")
            return why
    for taint in host.taints:
        if taint.effect != "PreferNoSchedule" and not any(each.tolerates(taint) for each in needs.tolerations):
            return Why("TaintNotTolerated", f"has the taint {taint}, which the pod does not tolerate")
    return None


def why_too_small(requests: Resources, free: Resources) -> tuple[str, Why] | None:
    """The resource that is short, and by how much."""
    short = [name for name, value in requests.items() if value > free.get(name, 0)]
    if not short:
        return None
    if absent := [name for name in short if name not in free]:
        others = [name for name in free if is_accelerator(name)] if is_accelerator(absent[0]) else []
        return absent[0], Why(
            "ResourceNotOffered", f"offers no {absent[0]}" + (f", only {some(others)}" if others else "")
        )
    name = min(short, key=lambda name: not is_extended(name))
    offered, asked = rounded(name, max(0, free[name])), rounded(name, requests[name])
    if offered == asked:
        offered = f"just under {asked}"
    return name, Why("TooLarge", f"offers {offered} of {name} where the pod asks for {asked}")


def _why_unselected(needs: Needs, name: str, labels: Labels) -> Why | None:
    for requirement in needs.node_selector:
        if not requirement.matches(labels):
            has = f" (it has {labels[requirement.key]})" if requirement.key in labels else ""
            return Why("SelectorMismatch", f"lacks the label {requirement}{has}")
    terms = needs.node_affinity
    if terms is not None and not any(term.matches(name, labels) for term in terms):
        return Why("AffinityMismatch", f"does not match the node affinity {' or '.join(map(str, terms[:3]))}")
    return None
