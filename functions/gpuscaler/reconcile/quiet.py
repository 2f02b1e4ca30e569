"""Decide from a partial read where that shows that there is nothing to do, and from a whole one otherwise."""

from collections.abc import Callable, Sequence

from gpuscaler.decide.quiet import is_recent, is_still_quiet
from gpuscaler.model.plan import Plan
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.parsing.fields import Json
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.lease import HeldLease
from gpuscaler.reconcile.observe import Observer


def first_decision(
    clients: Clients, lease: HeldLease, decide: Callable[[Snapshot], Plan], notice_events: Sequence[Json], routine: bool
) -> tuple[Snapshot, Plan]:
    """Observe and decide. `routine` says that only ticks and wake-ups asked for it, and no news of a pod."""
    observer, quiet = Observer(clients, lease.state, lease.keep, notice_events), lease.state.quiet
    if quiet and is_recent(quiet, observer.now) and (snapshot := observer.partial(quiet.demand, cached=routine)):
        plan = decide(snapshot)
        if is_still_quiet(quiet, snapshot, plan):
            return snapshot, plan
    snapshot = observer.whole()
    return snapshot, decide(snapshot)
