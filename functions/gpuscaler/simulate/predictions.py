"""Predictions that last for a run. They would otherwise take a quarter of its time."""

from collections.abc import Mapping, Set

from gpuscaler.model.group import Group
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import ObservedNode
from gpuscaler.predict.daemons import LiveDaemons
from gpuscaler.predict.node_template import Prediction, predict
from gpuscaler.predict.topology_labels import TopologyLabels


class Predictions:
    """A predictor for the trace's world, which has no DaemonSets and whose templates, tags and settings are fixed."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Mapping[str, ObservedNode], Set[str], Prediction]] = {}

    def __call__(
        self,
        group: Group,
        snapshot: Snapshot,
        observed_nodes: Mapping[str, ObservedNode],
        daemons: LiveDaemons,
        topology: TopologyLabels,
        own_nodes: Set[str],
        startup_taints: Set[str],
        karpenter_labels: bool,
    ) -> Prediction:
        """Predict the group's next node again only if what was learned from its nodes has changed."""
        last = self._last.get(group.name)
        if last and last[:2] == (observed_nodes, startup_taints):
            prediction = last[2]
        else:
            prediction = predict(
                group, snapshot, observed_nodes, daemons, topology, own_nodes, startup_taints, karpenter_labels
            )
        self._last[group.name] = observed_nodes, startup_taints, prediction
        return prediction
