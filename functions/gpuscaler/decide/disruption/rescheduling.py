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
    idle = {node_view.name for node_view in placement.view.node_views if node_view.idle}
    node_infos = sorted(
        (node_info for node_info in placement.ready if node_info.name not in going),
        key=lambda node_info: node_info.name in idle,
    )
    trial = {node_info.name: node_info.copy() for node_info in node_infos}
    moves = []
    for running in pods:
        pod = placement.scheduler_state.with_volumes(running)
        # Moving a device's work to an idle node would free one node by keeping another.
        able = (node_info for node_info in node_infos if node_info.name not in idle or not running.uses_device)
        node_info = next(
            (
                node_info
                for node_info in able
                if isinstance(pod, Pod) and placement.scheduler_state.admits(pod, trial[node_info.name])
            ),
            None,
        )
        if node_info is None:
            return Why(Reason.FITS_NOWHERE_ELSE, f"{running.key}, which fits on no other node")
        # If the node is kept after all, this counts a pod twice, which can only keep more nodes.
        placement.scheduler_state.place(running, trial[node_info.name])
        moves.append((running, node_info))
    for running, node_info in moves:
        node_info.take(running.requirements)
    return {node_info.name for _, node_info in moves}
