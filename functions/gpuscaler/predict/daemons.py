"""Predict the resources that DaemonSet pods will request on a new node."""

from collections import defaultdict
from collections.abc import Iterable, Set

from gpuscaler.model.pod import Pod, PodRequirements
from gpuscaler.model.resources import Resources, total
from gpuscaler.predict.draft import NodeDraft


class LiveDaemons:
    """The requests of running DaemonSet pods, which a LimitRange, a webhook or a VPA may have changed."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._nodes: dict[str, dict[Resources, set[str]]] = defaultdict(lambda: defaultdict(set))
        for pod in pods:
            if pod.node and pod.owner and pod.owner.kind in ("DaemonSet", "Node") and not pod.finished:
                name = pod.name.removesuffix(f"-{pod.node}") if pod.owner.kind == "Node" else pod.owner.name
                self._nodes[f"{pod.namespace}/{name}"][pod.requirements.requests].add(pod.node)

    def share(self, node: NodeDraft, own_nodes: Set[str]) -> dict[str, int]:
        """Return the total requests of the node's DaemonSet and static pods.

        `own_nodes` names the group's nodes, whose pods are the best evidence.
        """
        known = {daemon.key: daemon for daemon in node.cluster.daemon_sets}
        # Static pods, and the pods of a DaemonSet that a dump leaves out.
        shares: list[Resources] = [self._live(key, own_nodes) for key in self._nodes if key not in known]
        shares += [
            self._requests(key, daemon_set.requirements, own_nodes)
            for key, daemon_set in known.items()
            if not node.why_not(daemon_set)
        ]
        return total(shares)

    def _requests(self, key: str, template: PodRequirements, own_nodes: Set[str]) -> Resources:
        return self._live(key, own_nodes) or self._live(key, None) or template.requests

    def _live(self, key: str, own_nodes: Set[str] | None) -> dict[str, int]:
        seen = [
            observed
            for observed, nodes in self._nodes.get(key, {}).items()
            if own_nodes is None or not nodes.isdisjoint(own_nodes)
        ]
        return {name: max(observed.get(name, 0) for observed in seen) for requests in seen for name in requests}
