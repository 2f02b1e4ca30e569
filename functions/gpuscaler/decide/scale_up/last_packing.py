"""Gives the nodes on their way the pods that the state says they were launched for."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.decide.placement.pod_classes import PodClass
from gpuscaler.schedule.filters import NodeInfo


def reuse_last_packing(placement: Placement, pod_classes: Sequence[PodClass]) -> bool:
    """Give the nodes on their way the pods that they were launched for, since packing those anew might not succeed.

    Return False if a node's pods are no longer all pending, as when the scheduler has put one elsewhere.
    """
    by_digest: dict[str, list[PodClass]] = defaultdict(list)
    for pod_class in pod_classes:
        by_digest[pod_class.digest].append(pod_class)
    left = Counter({digest: sum(len(pod_class.pods) for pod_class in alike) for digest, alike in by_digest.items()})
    as_packed = sorted(pod_classes, key=lambda pod_class: (-pod_class.priority, not pod_class.has_topology_constraints))
    order = {pod_class.digest: position for position, pod_class in enumerate(as_packed)}
    slots: list[tuple[NodeInfo, str]] = []
    is_whole = True
    for group, planned in placement.view.snapshot.state.planned_pods.items():
        unused = [
            node for node in reversed(placement.upcoming) if node.group == group and node.name not in placement.reserved
        ]
        for entry in planned:
            for _ in range(min(entry.nodes, len(unused))):
                if all(left[digest] >= count for digest, count in entry.pods.items()):
                    left.subtract(entry.pods)
                    node = unused.pop()
                    # Which devices are left for a claim depends on the claims before it.
                    slots += [
                        (node, digest) for digest in sorted(Counter(entry.pods).elements(), key=order.__getitem__)
                    ]
                else:
                    is_whole = False

    def fill(node: NodeInfo, digest: str) -> bool:
        for pod_class in by_digest[digest]:
            if pod_class.pods and placement.scheduler_state.admits(pod_class.pods[0], node):
                placement.assign(pod_class.take(1), node, digest=digest)
                return True
        return False

    # Topology spread admits a pod to one zone only once the other zones have caught up.
    while len(slots) > len(slots := [slot for slot in slots if not fill(*slot)]):
        pass
    return is_whole
