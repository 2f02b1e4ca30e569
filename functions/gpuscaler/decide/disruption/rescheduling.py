"""Finds room elsewhere for the pods of a node that is to be removed."""

from collections.abc import Sequence, Set

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo


def reschedule_elsewhere(pods: Sequence[Pod], room: Placement, going: Set[str]) -> Why | list[tuple[Pod, NodeInfo]]:
    """Return a ready node for each pod, none of them in `going`, or why a pod has none."""
    if not pods:
        return []
    idle = {node.name for node in room.view.nodes if node.idle}
    nodes = sorted((node for node in room.ready if node.name not in going), key=lambda node: node.name in idle)
    trial, moves = room.scheduler_state.fork(), []
    for running in pods:
        pod = trial.with_volumes(running)
        # Moving work to an idle node would free one node by keeping another.
        able = (node for node in nodes if node.name not in idle or not running.uses_device)
        if (node := next((node for node in able if isinstance(pod, Pod) and trial.admits(pod, node)), None)) is None:
            return Why(Reason.FITS_NOWHERE_ELSE, f"{running.key}, which fits on no other node")
        trial.place(running, node)
        moves.append((running, node))
    return moves
