"""The state of consolidation in one plan."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuscaler.decide.disruption.consolidation.sources import Source
from gpuscaler.decide.disruption.gate import Removal
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.model.actions import Grounds, Purpose
from gpuscaler.model.formatting import abbreviate, hourly
from gpuscaler.model.frozen import EMPTY
from gpuscaler.model.plan import Memory
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why


@dataclass(frozen=True)
class Consolidation:
    placement: Placement
    """The placement that it was given, with the launches for the move."""
    memory: Memory
    sources: tuple[Source, ...] = ()
    """The nodes that the move under way empties."""
    saving: float = 0
    """Dollars an hour."""
    closes: bool = False
    """Whether the sources are to be closed to new pods by now."""
    evict: tuple[Pod, ...] = ()
    waits_for: Why | None = None
    """What the next step waits for. This and the next two continue "it is kept by ..."."""
    cancelled: Why | None = None
    reserved: Mapping[str, Why] = EMPTY
    """The nodes that the pods are to move to."""

    @property
    def summary(self) -> str:
        return f"moving the pods of {abbreviate([source.name for source in self.sources])} saves {hourly(self.saving)}"

    def removal(self, source: Source) -> Removal:
        return Removal(
            source.node_view,
            Purpose.CONSOLIDATION,
            Why(Reason.CONSOLIDATION, f"remove {source.name} ({hourly(source.price)}), since {self.summary}"),
            Grounds(moving=frozenset(pod.key for pod in source.movers)),
            [pod for pod in self.evict if pod.node == source.name],
        )
