"""What each way of removing a node is given, and what it returns."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from gpuscaler.decide.disruption.consolidation.move import Consolidation
from gpuscaler.decide.disruption.drift.rollout import Rollout
from gpuscaler.decide.disruption.gate import Gate, Kept
from gpuscaler.decide.scale_up.run import ScaleUp
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model.actions import Action
from gpuscaler.model.plan import Finding
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why


@dataclass(frozen=True)
class Interruption:
    """An instance that EC2 will take."""

    node_view: NodeView
    movers: tuple[Pod, ...]
    """The pods that may leave the node now."""
    blocker: Why | None = None
    """What keeps the other pods there until the last hour."""


@dataclass(frozen=True)
class DisruptionContext:
    view: ClusterView
    growth: ScaleUp
    interruptions: Mapping[str, Interruption]
    """The interruptions, by instance id."""
    rollout: Rollout
    consolidation: Consolidation


Outcome: TypeAlias = Action | Finding | Kept
Method: TypeAlias = Callable[[DisruptionContext, Gate], Iterator[Outcome]]
"""Builds a Removal for each node that is to go, asks `gate.why_refused`, and yields `gate.grant` or a Kept."""
