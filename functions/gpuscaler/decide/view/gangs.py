"""Which pods form gangs, and whether each gang has its minimum of pods bound."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from gpuscaler.model import well_known
from gpuscaler.model.pod import Pod
from gpuscaler.model.pod_groups import PodGroup
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why

MADE_TOGETHER = timedelta(minutes=1)
"""How long a controller may take to create a gang's pods."""


@dataclass(frozen=True, eq=False)
class Gang:
    """A set of pods that is useful only when `minimum` of them run at once."""

    key: str
    minimum: int
    members: tuple[Pod, ...]
    """The gang's pods that are neither finished nor being deleted."""
    succeeded: int
    binds_whole: bool
    """Whether its scheduler binds no member until it can bind the minimum."""
    fault: Why | None = None

    @property
    def bound(self) -> list[Pod]:
        return [pod for pod in self.members if pod.node]

    @property
    def waiting(self) -> list[Pod]:
        return [pod for pod in self.members if not pod.node]

    @property
    def is_whole(self) -> bool:
        return len(self.bound) + self.succeeded >= self.minimum


def gangs_of(pods: Iterable[Pod], pod_groups: Iterable[PodGroup]) -> list[Gang]:
    """Group pods into gangs.

    A minimum of one is not a gang, because Volcano gives every plain Deployment such a PodGroup.
    """
    minimums = {pod_group.key: pod_group.minimum for pod_group in pod_groups}
    found: dict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        if key := gang_key(pod):
            found[key].append(pod)
    gangs = (_gang(key, members, minimums) for key, members in sorted(found.items()))
    return [gang for gang in gangs if gang.minimum > 1 or gang.fault]


def gang_key(pod: Pod) -> str:
    """Return the namespace/name of the pod's gang, or an empty string."""
    name = (
        pod.annotations.get(well_known.GANG)
        or pod.labels.get(well_known.KUEUE_GROUP)
        or pod.annotations.get(well_known.KUEUE_GROUP)
    )
    return f"{pod.namespace}/{name}" if name else pod.pod_group


def _gang(key: str, pods: list[Pod], minimums: Mapping[str, int]) -> Gang:
    members = tuple(pod for pod in pods if not pod.finished and not pod.deleting)
    enforced = max((minimums.get(pod.pod_group, 0) for pod in members), default=0)
    is_pod_group = key in minimums and not any(well_known.GANG in pod.annotations for pod in members)
    sizes, fault = [enforced] if enforced > 1 or is_pod_group else [], None
    for pod in members:
        for name in (key for key in (well_known.GANG_SIZE, well_known.KUEUE_SIZE) if key in pod.annotations):
            size = pod.annotations[name].strip()
            if size.isascii() and size.isdecimal() and len(size) < 8 and int(size):
                sizes.append(int(size))
            else:
                fault = Why(Reason.BAD_GANG_SIZE, f"{name} is {size[:40]!r} on {pod.key}, and not a number such as 8")
    minimum = max(sizes, default=len(members))
    return Gang(key, minimum, members, _succeeded(pods, members, minimum), enforced >= minimum, fault)


def _succeeded(pods: Sequence[Pod], members: Sequence[Pod], minimum: int) -> int:
    """Count the pods that succeeded in the gang's current run.

    A pod of an earlier run under the same name is older and has another owner, or has no owner and is not needed to
    reach the minimum.
    """
    owners = {pod.owner for pod in members if pod.owner or len(members) < minimum}
    started_at = min((pod.created for pod in members if pod.created), default=None)
    return sum(
        pod.owner in owners or bool(started_at and pod.created and pod.created >= started_at - MADE_TOGETHER)
        for pod in pods
        if pod.phase == "Succeeded"
    )
