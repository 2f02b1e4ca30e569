"""Finding room elsewhere for the pods of a node that is to go."""

from collections.abc import Sequence, Set

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why


def reschedule_elsewhere(pods: Sequence[Pod], placement: Placement, going: Set[str]) -> Why | set[str]:
    """Take room for all of `pods` on nodes that stay, and return those nodes."""
    if not pods:
        return set()
    idle = {node_view.name for node_view in placement.view.nodes if node_view.idle}
    nodes = sorted((node for node in placement.ready if node.name not in going), key=lambda node: node.name in idle)
    trial = {node.name: node.copy() for node in nodes}
    moves = []
    for running in pods:
        pod = placement.scheduler_state.with_volumes(running)
        # Moving a device's work to an idle node would free one node by keeping another.
        able = (node for node in nodes if node.name not in idle or not running.uses_device)
        node = next(
            (node for node in able if isinstance(pod, Pod) and placement.scheduler_state.admits(pod, trial[node.name])),
            None,
        )
        if node is None:
            return Why(Reason.FITS_NOWHERE_ELSE, f"{running.key}, which fits on no other node")
        # If the node is kept after all, this counts a pod twice, which can only keep more nodes.
        placement.scheduler_state.place(running, trial[node.name])
        moves.append((running, node))
    for running, node in moves:
        node.take(running.requirements)
    return {node.name for _, node in moves}
