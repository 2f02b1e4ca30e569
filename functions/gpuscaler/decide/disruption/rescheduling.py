"""Finding room elsewhere for the pods of a node that is to go."""

from collections.abc import Sequence, Set

from gpuscaler.decide.seating import Seating
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why


def reschedule_elsewhere(pods: Sequence[Pod], seating: Seating, going: Set[str]) -> Why | set[str]:
    """Take room for all of `pods` on nodes that stay, and return those nodes."""
    if not pods:
        return set()
    idle = {member.name for member in seating.view.members if member.idle}
    hosts = sorted((host for host in seating.ready if host.name not in going), key=lambda host: host.name in idle)
    trial = {host.name: host.copy() for host in hosts}
    moves = []
    for running in pods:
        pod = seating.layout.with_volumes(running)
        # Moving a device's work to an idle node would free one node by keeping another.
        able = (host for host in hosts if host.name not in idle or not running.uses_device)
        host = next(
            (host for host in able if isinstance(pod, Pod) and seating.layout.admits(pod, trial[host.name])), None
        )
        if host is None:
            return Why("FitsNowhereElse", f"{running.key}, which fits on no other node")
        # If the node is kept after all, this counts a pod twice, which can only keep more nodes.
        seating.layout.place(running, trial[host.name])
        moves.append((running, host))
    for running, host in moves:
        host.take(running.needs)
    return {host.name for _, host in moves}
