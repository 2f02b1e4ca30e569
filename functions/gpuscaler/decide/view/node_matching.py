"""Match instances to Nodes. Finding no Node does not always prove that an instance never joined."""

from collections import defaultdict
from collections.abc import Iterable, Set
from datetime import UTC, datetime, timedelta

from gpuscaler.model.formatting import abbreviate, duration
from gpuscaler.model.group import Group, Instance
from gpuscaler.model.node import Node
from gpuscaler.model.resources import may_be_device
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.well_known import CLUSTER_TAG

RECENT = timedelta(hours=1)
"""An instance that never joins is removed at its deadline. One that is found this long after was not watched."""
_SLACK = timedelta(minutes=5)
_OWNER_TAG = "kubernetes.io/cluster/"
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class NodeMatcher:
    """Finds an instance's Node by instance id, or else by name or address."""

    def __init__(self, snapshot: Snapshot, cluster: str | None, declared: Set[str]) -> None:
        self._snapshot, self._cluster = snapshot, cluster
        self._by_name: dict[str, list[Node]] = defaultdict(list)
        for node in snapshot.cluster.nodes:
            # A cluster with no cloud provider gives its nodes no instance id.
            names = {node.name, node.internal_ip, *node.other_addresses}
            names |= {name.partition(".")[0] for name in names if name.startswith(("i-", "ip-"))}
            for name in {node.instance} if node.instance else names:
                self._by_name[name].append(node)
        instances = [instance for group in snapshot.account.groups for instance in group.instances]
        matched = {node.name for instance in instances for node in self._candidates(instance)}
        self._unclaimed = [node for node in snapshot.cluster.nodes if not node.instance and node.name not in matched]
        self._has_demand = any(not pod.node and pod.wants_device(declared) for pod in snapshot.cluster.pods)

    def node_of(self, instance: Instance) -> Node | None:
        """Return the instance's Node.

        A Ready one is preferred, because an instance that rejoins under a new name leaves a dead Node behind.
        """
        return max(self._candidates(instance), key=lambda node: (node.ready, node.created or _LONG_AGO), default=None)

    def why_in_doubt(self, group: Group, instance: Instance, timeout: timedelta) -> str | None:
        """Return why an instance that is past its deadline may be running work that we cannot see."""
        candidates = self._candidates(instance)
        if len(live := sorted(node.name for node in candidates if node.ready)) > 1:
            return f"matches several Nodes that are Ready ({abbreviate(live)})"
        if live:
            return None
        if (node := self.node_of(instance)) is not None:
            twins = self._up_since(_ready_changed(node))
            return f"has a Node that is not Ready, and may have come back as {abbreviate(twins)}" if twins else None
        equipped = [node.name for node in self._unclaimed if node.ready and any(map(may_be_device, node.capacity))]
        # If gpuscaler saw the instance launch, an older Node cannot belong to it.
        saw_launch = (
            group.name in self._snapshot.state.launched
            and self._snapshot.now - (instance.launched or _LONG_AGO) < timeout + RECENT
        )
        if names := sorted({*([] if saw_launch else equipped), *self._up_since(instance.launched)}):
            return (
                f"matches no Node, but may be {abbreviate(names)}, which names no instance. Set its kubelet's "
                "providerID"
            )
        if any(unreadable.kind == "Node" and not unreadable.host for unreadable in self._snapshot.cluster.unreadable):
            return "matches no Node, but a Node cannot be read"
        if cause := self._why_wrong_cluster(group, timeout):
            return f"matches no Node, nor does the rest of its group, and {cause}. Check the kubeconfig and the tags"
        return None

    def _why_wrong_cluster(self, group: Group, timeout: timedelta) -> str | None:
        if any(self._candidates(instance) for instance in group.instances):
            return None
        now, serving = self._snapshot.now, [instance for instance in group.instances if instance.fills_a_place]
        oldest = now - min((instance.launched or now for instance in serving), default=now)
        if oldest > timeout + RECENT:
            return f"one has run for {duration(oldest)}"
        if group.name in self._snapshot.state.launched:
            return None
        named = sorted(key.removeprefix(_OWNER_TAG) for key in group.tags if key.startswith(_OWNER_TAG))
        if named and (self._cluster or group.tags.get(CLUSTER_TAG)) not in named:
            return f"the group is tagged for the cluster {abbreviate(named)}"
        return None if self._has_demand or len(serving) < 2 else "no pod here asked for them"

    def _candidates(self, instance: Instance) -> list[Node]:
        names = (instance.id, instance.private_dns, instance.private_dns.partition(".")[0], instance.private_ip)
        found = {node.name: node for node in self._named((*names, *instance.other_addresses))}
        return [node for node in found.values() if node.instance or not _died_before(node, instance)]

    def _named(self, names: Iterable[str]) -> Iterable[Node]:
        return (node for name in names if name for node in self._by_name.get(name, ()))

    def _up_since(self, time: datetime | None) -> list[str]:
        """Return the unclaimed Nodes that registered or turned Ready around this time or later."""
        came_up = {
            node.name: max(filter(None, (node.created, _ready_changed(node) if node.ready else None)), default=None)
            for node in self._unclaimed
        }
        return [name for name, at in came_up.items() if not at or not time or at > time - _SLACK]


def recent_launches(snapshot: Snapshot, groups: Iterable[str]) -> dict[str, datetime]:
    """Return when each group was last launched in, while its new instances may still have to join."""
    earlier = {name: at for name, at in snapshot.state.launched.items() if snapshot.now - at < 2 * RECENT}
    return earlier | dict.fromkeys(groups, snapshot.now)


def _ready_changed(node: Node) -> datetime | None:
    return condition.since if (condition := node.condition("Ready")) else None


def _died_before(node: Node, instance: Instance) -> bool:
    """Return whether the Node belongs to an earlier instance that had the same address."""
    changed = _ready_changed(node)
    return not node.ready and bool(changed and instance.launched and changed < instance.launched)
