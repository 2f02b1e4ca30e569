"""Finds the nodes of a failed canary whose pods are to go back to old nodes. Repair then drains them."""

from gpuscaler.decide.disruption.drift.canary import Canaries
from gpuscaler.decide.disruption.evidence import FAILING_AFTER
from gpuscaler.decide.disruption.room import make_room
from gpuscaler.decide.placement.placement import Placement
from gpuscaler.model.actions import Purpose
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why


def failed_canaries(canaries: Canaries, placement: Placement) -> dict[str, Why]:
    """Return by node why it is drained. The message continues "the node ...".

    A drain begins only if the failing pods fit on other nodes that are there, since a new node would fail them too.
    """
    view, failed = placement.view, list(canaries.failed_nodes())
    barred, none = {node_view.name for _, node_view, _ in failed}, {group.name: 0 for group in view.groups}
    found = {}
    for key, node_view, watched in failed:
        if node_view.purpose is not Purpose.REPAIR and not node_view.quarantined:
            failing = [pod for pod in watched if pod.unready_for(node_view.now) >= FAILING_AFTER]
            pods = [pod for pod in map(placement.scheduler_state.resolved, failing) if isinstance(pod, Pod)]
            if not pods or (room := make_room(placement, pods, barred, none)).refusal:
                continue
            if not all(map(placement.is_ready, room.targets.values())):
                continue
            placement = room.placement
        found[node_view.name] = Why(Reason.ROLLOUT_STOPPED, f"is the failed canary of {key}")
    return found
