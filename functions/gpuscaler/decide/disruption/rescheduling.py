"""Finds room elsewhere for the pods of a node that is to be removed."""

from collections.abc import Sequence, Set

from gpuscaler.decide.placement.placement import Placement
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo


def reschedule_elsewhere(
    pods: Sequence[Pod], room: Placement, going: Set[str], coming: Sequence[NodeInfo] = ()
) -> Why | list[tuple[Pod, NodeInfo]]:
    """Return for each pod a ready node that is not `going`, or else one that is `coming`; or why a pod has none."""
    if room.view.snapshot.partial:
        pods = [pod for pod in pods if not _may_fit_unseen(pod, room)]
    if not pods:
        return []
    idle = {node.name for node in room.view.nodes if node.idle}
    nodes = sorted((node for node in room.ready if node.name not in going), key=lambda node: node.name in idle)
    trial, moves = room.scheduler_state.fork(), []
    for running in pods:
        if isinstance(pod := trial.resolved(running), Why):
            return Why(Reason.FITS_NOWHERE_ELSE, f"{running.key}, since {pod.message}")
        # Moving work to an idle node would free one node by keeping another.
        able = (node for node in (*nodes, *coming) if node.name not in idle or not running.uses_device)
        if (node := next((node for node in able if trial.admits(pod, node)), None)) is None:
            return Why(Reason.FITS_NOWHERE_ELSE, f"{running.key}, which fits on no other node")
        trial.place(pod, node)
        moves.append((pod, node))
    return moves


def _may_fit_unseen(pod: Pod, room: Placement) -> bool:
    """Tell whether the pods of other nodes decide if this one can move. The removal then leads to a whole read."""
    state, ours = room.scheduler_state, {node.name for node in room.view.nodes}
    others = (state.nodes[node.name] for node in room.view.snapshot.cluster.nodes if node.name not in ours)
    return bool(pod.requirements.terms) or any(state.admits(pod, node) for node in others)
