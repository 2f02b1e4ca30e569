"""One reconcile, unless one that began late enough has already finished."""

from datetime import datetime, timedelta

from gpuscaler.aws.prices import refreshed_prices
from gpuscaler.decide.plan import decide
from gpuscaler.errors import LeaseError
from gpuscaler.model.plan import Plan
from gpuscaler.model.state import Finished, State
from gpuscaler.reconcile.act import act
from gpuscaler.reconcile.lease import HeldLease
from gpuscaler.reconcile.observe import observe
from gpuscaler.reconcile.system import System

PATIENCE = timedelta(seconds=3)
CLOCK_SKEW = timedelta(milliseconds=100)
"""Allowed between the queue's clock and ours. If it is ever more, the next tick makes up for it."""
HOUSEKEEPING = timedelta(milliseconds=500)
"""How long one reconcile may hold the lease to refresh prices. The next one goes on where it stopped."""
_POLL_SECONDS = 0.1


def reconcile_since(system: System, queue: str, sent: datetime) -> Plan | None:
    """Returns once a reconcile that began after `sent` has finished: its plan, or None if it was someone else's."""
    clock = system.clock
    give_up = clock.now() + PATIENCE
    while True:
        seen = system.store.read()
        if _covers(seen.state, queue, sent, clock.now()):
            return None
        try:
            lease = HeldLease(system.store, seen, clock)
            break
        except LeaseError:
            if clock.now() >= give_up:
                raise
            clock.sleep(_POLL_SECONDS)
    try:
        return _reconcile(system, lease, queue)
    except Exception:
        lease.abandon()
        raise


def _covers(state: State, queue: str, sent: datetime, now: datetime) -> bool:
    last = state.finished
    return last is not None and last.queue == queue and sent + CLOCK_SKEW < last.began <= now + CLOCK_SKEW


def _reconcile(system: System, lease: HeldLease, queue: str) -> Plan:
    snapshot = observe(system, lease.state, lease.keep)
    plan = decide(snapshot, system.settings)
    act(system, lease, snapshot, plan)
    lease.keep()
    enough = system.clock.now() + HOUSEKEEPING
    lease.release(
        finished=Finished(began=snapshot.now, queue=queue),
        intents={name: intent for name, intent in lease.state.intents.items() if intent.until > snapshot.now},
        loads=dict(plan.loads),
        learned=dict(plan.learned),
        prices=refreshed_prices(
            system.aws, snapshot.account.groups, lease.state.prices, snapshot.now, lambda: system.clock.now() < enough
        ),
    )
    return plan
