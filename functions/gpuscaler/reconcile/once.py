"""One reconcile, unless one that began late enough has already finished."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from gpuscaler.aws.facts import refreshed_facts
from gpuscaler.decide.disruption.drain import TAINT_SEEN
from gpuscaler.decide.plan import decide
from gpuscaler.errors import LeaseError
from gpuscaler.model.actions import Action, Move, Step
from gpuscaler.model.plan import Plan
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import Finished, State
from gpuscaler.reconcile.act import act
from gpuscaler.reconcile.bursts import burst_went_on
from gpuscaler.reconcile.lease import HeldLease
from gpuscaler.reconcile.observe import observe
from gpuscaler.reconcile.recorder import Recorder
from gpuscaler.reconcile.system import System
from gpuscaler.reconcile.telling import tell
from gpuscaler.wire.fields import Json

PATIENCE = timedelta(seconds=3)
CLOCK_SKEW = timedelta(milliseconds=100)
"""Allowed between the queue's clock and ours. If it is ever more, the next tick makes up for it."""
CHORE_TIME = timedelta(milliseconds=500)
"""How long one reconcile may hold the lease for Events, and again for prices. The next goes on where it stopped."""
_MOST_PASSES = 3
_POLL_SECONDS = 0.1


def reconcile_since(
    system: System, queue: str, sent: datetime, news: Sequence[Json] = (), events: Sequence[Json] = ()
) -> Plan | None:
    """Returns once a reconcile that began after `sent` has finished: its plan, or None if it was someone else's.

    `news` are events that say something which the account may not show, so no other reconcile stands in for this one.
    `events` are all that woke it, for the recording.
    """
    clock = system.clock
    give_up = clock.now() + PATIENCE
    while True:
        seen = system.store.read()
        if not news and _covers(seen.state, queue, sent, clock.now()):
            return None
        try:
            lease = HeldLease(system.store, seen, clock)
            break
        except LeaseError:
            if clock.now() >= give_up:
                raise
            clock.sleep(_POLL_SECONDS)
    recorder = Recorder(system, events, lease.state.gist)
    try:
        plan = _reconcile(system, lease, queue, news, recorder)
    except Exception:
        lease.abandon()
        recorder.store()
        raise
    recorder.store()
    return plan


def _covers(state: State, queue: str, sent: datetime, now: datetime) -> bool:
    last = state.finished
    return last is not None and last.queue == queue and sent + CLOCK_SKEW < last.began <= now + CLOCK_SKEW


def _leads_straight_on(action: Action) -> bool:
    """The next step is due within seconds, and a node would be paid for until the next tick. A drain is not awaited."""
    return isinstance(action, Move) and action.step in (Step.TAINT, Step.STANDBY)


def _reconcile(system: System, lease: HeldLease, queue: str, news: Sequence[Json], recorder: Recorder) -> Plan:
    def for_a_while() -> Callable[[], bool]:
        lease.keep()
        enough = system.clock.now() + CHORE_TIME
        return lambda: system.clock.now() < enough

    def decided(snapshot: Snapshot) -> Plan:
        try:
            return decide(snapshot, system.settings)
        except Exception:
            recorder.note_crash(snapshot)
            raise

    plan = decided(snapshot := observe(system, lease.state, lease.keep, news))
    if burst_went_on(system, snapshot, plan, lease.keep):
        plan = decided(snapshot := observe(system, lease.state, lease.keep, news))
    recorder.note(snapshot, plan)
    act(system, lease, snapshot, plan)
    plans = [plan]
    while len(plans) < _MOST_PASSES and not system.settings.dry_run and any(map(_leads_straight_on, plans[-1].actions)):
        system.clock.sleep(TAINT_SEEN.total_seconds() + 1)
        snapshot = observe(system, lease.state, lease.keep)
        plans.append(decided(snapshot))
        recorder.note(snapshot, plans[-1])
        act(system, lease, snapshot, plans[-1])
    plan = replace(plan, actions=tuple(action for each in plans for action in each.actions))
    state, now = lease.state, snapshot.now
    lease.release(
        gist=recorder.gist,
        finished=Finished(began=now, queue=queue),
        intents={name: intent for name, intent in state.intents.items() if intent.until > now},
        told=tell(system, plan.notices, state.told, for_a_while()),
        facts=refreshed_facts(system.aws, snapshot.account.groups, state.facts, now, for_a_while()),
    )
    return plan
