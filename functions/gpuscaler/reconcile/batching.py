"""Wait briefly so that pods which arrive together are planned together.

A controller creates pods over some seconds, and a plan for the first few would launch small nodes where large ones are
cheaper. A lone pod is never kept waiting.
"""

from collections.abc import Callable
from datetime import timedelta

from gpuscaler.kube import kinds
from gpuscaler.kube.client import UNBOUND
from gpuscaler.model.plan import Plan, Verdict
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.parsing.fields import get_map, get_str
from gpuscaler.reconcile.clients import Clients

_JUST_MADE = timedelta(seconds=2)
_POLL_SECONDS = 0.5
LONGEST_WAIT = timedelta(seconds=8)


def wait_for_more_pods(clients: Clients, snapshot: Snapshot, plan: Plan, keep_lease: Callable[[], None]) -> bool:
    """If several pods were just created, wait until no more come in their namespaces. Return whether any came."""
    launched_for = {pod.name for pod in plan.pods if pod.verdict is Verdict.LAUNCH}
    fresh = [
        pod
        for pod in snapshot.cluster.pods
        if pod.created and snapshot.now - pod.created < _JUST_MADE and pod.key in launched_for
    ]
    if len(fresh) < 2:
        return False
    namespaces = {pod.namespace for pod in fresh}
    seen = {pod.uid for pod in snapshot.cluster.pods}
    before, give_up = len(seen), clients.clock.now() + LONGEST_WAIT
    while clients.clock.now() < give_up:
        clients.clock.sleep(_POLL_SECONDS)
        keep_lease()
        waiting = [get_map(item, "metadata") for item in clients.kube.items(kinds.POD.path(), UNBOUND)]
        if not (
            new := {get_str(metadata, "uid") for metadata in waiting if get_str(metadata, "namespace") in namespaces}
            - seen
        ):
            break
        seen |= new
    return len(seen) > before
