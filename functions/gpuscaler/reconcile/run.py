"""Run one reconcile, unless one that began after the messages were sent has already finished."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from gpuscaler.aws.prices_and_quotas import refreshed_facts
from gpuscaler.aws.reader import IncompleteAccountError
from gpuscaler.decide.disruption.drain import TAINT_SEEN
from gpuscaler.decide.pipeline import decide
from gpuscaler.decide.quiet import quiet_plan
from gpuscaler.errors import GpuscalerError, LeaseBusyError
from gpuscaler.kube.client import waiting_only_if
from gpuscaler.log import logger
from gpuscaler.model.actions import Action, InstanceStep, Step
from gpuscaler.model.frozen import EMPTY
from gpuscaler.model.plan import Memory, Plan
from gpuscaler.model.snapshot import Account, Snapshot
from gpuscaler.model.state import Finished, UnsentEvent
from gpuscaler.parsing.fields import Json
from gpuscaler.reconcile.act import act
from gpuscaler.reconcile.batching import LONGEST_WAIT, wait_for_more_pods
from gpuscaler.reconcile.capacity_requests import store_usage
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.deadline import Deadline
from gpuscaler.reconcile.dry_run import lift_left_taints
from gpuscaler.reconcile.events import post_action_events, post_events
from gpuscaler.reconcile.lease import HeldLease
from gpuscaler.reconcile.merging import covers, with_notices
from gpuscaler.reconcile.observe import Observer, observe
from gpuscaler.reconcile.outbox import announce_new, take_due
from gpuscaler.reconcile.quiet import first_decision
from gpuscaler.reconcile.recorder import Recorder
from gpuscaler.reconcile.urgency import is_drain
from gpuscaler.reconcile.usage_log import log_usage
from gpuscaler.reconcile.wake_up import with_wake_up

LEASE_WAIT = timedelta(seconds=3)
UPKEEP_TIME = timedelta(milliseconds=500)
"""How long one reconcile may hold the lease for Events, and again for prices. The next goes on where it stopped."""
_MAX_PASSES = 3
_POLL_SECONDS = 0.1


def reconcile_since(
    clients: Clients,
    queue: str,
    sent: datetime,
    notice_events: Sequence[Json] = (),
    events: Sequence[Json] = (),
    tick: datetime | None = None,
    wake_at: Callable[[datetime], None] = lambda _: None,
    notices: Mapping[str, datetime] = EMPTY,
    deadline: Deadline | None = None,
    routine: bool = False,
) -> Plan | None:
    """Reconcile and return the plan, or return None if another reconcile that began after `sent` has finished.

    `notice_events` hold facts that the account may not show. `notices` gives a key for each, and when it was sent:
    only a later reconcile that was given the same keys stands in for this one.
    `events` are all the messages of the batch, for the recording. `tick` is when the batch's tick was sent, if it has
    one. `wake_at` is called, once the lease is free, if another reconcile is due before the next tick.
    `routine` says that the batch holds only ticks and wake-ups.
    """
    clock = clients.clock
    give_up = clock.now() + LEASE_WAIT
    while True:
        seen = clients.store.read()._replace(reconciler=clients.reconciler_info)
        last = seen.state.finished
        # One that read only the watch cache may have missed the pod that a message tells of.
        if covers(last, queue, sent, notices, clock.now()) and (routine or not (last and last.cached)):
            return None
        try:
            lease = HeldLease(clients.store, seen, clock, deadline or Deadline(clock))
            break
        except LeaseBusyError:
            if clock.now() >= give_up:
                raise
            clock.sleep(_POLL_SECONDS)
    clients.failing_calls.calls = dict(lease.state.failing_calls)
    recorder = Recorder(clients, events, lease.state.plan_digest)
    outgoing: dict[str, UnsentEvent] = {}
    try:
        with waiting_only_if(lease.may_wait):
            plan, wake_up = _reconcile(clients, lease, queue, tick, notice_events, notices, recorder, routine)
            outgoing = take_due(clients, lease)
            lease.release()
    except Exception as error:
        with waiting_only_if(lease.may_wait):
            if isinstance(error, IncompleteAccountError):
                _drain_interrupted(clients, lease, error.account)
            with suppress(GpuscalerError):
                _post_action_events(clients, lease)
            outgoing |= take_due(clients, lease)
            lease.abandon(failing_calls=clients.failing_calls.recent())
        clients.publisher.publish(outgoing, lease.deadline)
        recorder.store()
        raise
    if wake_up:
        wake_at(wake_up)
    clients.publisher.publish(outgoing, lease.deadline)
    recorder.store()
    return plan


def _drain_interrupted(clients: Clients, lease: HeldLease, account: Account) -> None:
    """Taint and drain the nodes that EC2 is about to take, which cannot wait for another group's read to be retried."""
    if not account.interruption_notices or clients.settings.dry_run:
        return
    try:
        snapshot = Observer(clients, lease.state, lease.keep, account=account).whole()
        with lease.kept():
            plan = decide(snapshot, clients.settings)
        act(clients, lease, snapshot, replace(plan, actions=tuple(filter(is_drain, plan.actions)), memory=Memory()))
    except Exception:
        logger.exception("could not drain the interrupted nodes")


def _upkeep_timer(clients: Clients, lease: HeldLease) -> Callable[[], bool]:
    if not lease.deadline.allows(UPKEEP_TIME):
        return lambda: False
    lease.keep()
    enough = clients.clock.now() + UPKEEP_TIME
    return lambda: clients.clock.now() < enough


def _post_action_events(clients: Clients, lease: HeldLease) -> None:
    if lease.state.unposted:
        lease.stage(unposted=post_action_events(clients, lease.state.unposted, _upkeep_timer(clients, lease)))


def _needs_another_pass(action: Action) -> bool:
    """Return whether the action's next step is due within seconds, and so worth another pass. A drain's is not."""
    return isinstance(action, InstanceStep) and action.step in (Step.TAINT, Step.STANDBY)


def _reconcile(
    clients: Clients,
    lease: HeldLease,
    queue: str,
    tick: datetime | None,
    notice_events: Sequence[Json],
    notices: Collection[str],
    recorder: Recorder,
    routine: bool,
) -> tuple[Plan, datetime | None]:
    """Observe, decide, act and stage the state. Return the plan, and the time of a wake-up that is to be sent."""

    def acted(snapshot: Snapshot, plan: Plan) -> Plan:
        announce_new(clients, lease, snapshot, plan.bus_events)
        tried = act(clients, lease, snapshot, plan)
        _post_action_events(clients, lease)
        return tried

    def has_time_for_a_pass(after: timedelta) -> bool:
        return lease.deadline.allows(after + (clients.clock.now() - snapshot.now) * 1.5)

    def decided(snapshot: Snapshot) -> Plan:
        try:
            with lease.kept():
                return decide(snapshot, clients.settings)
        except Exception:
            recorder.note_crash(snapshot)
            raise

    snapshot, plan = first_decision(clients, lease, decided, notice_events, routine)
    if has_time_for_a_pass(LONGEST_WAIT) and wait_for_more_pods(clients, snapshot, plan, lease.keep):
        plan = decided(snapshot := observe(clients, lease.state, lease.keep, notice_events))
    if not snapshot.partial:
        lease.stage(quiet=quiet_plan(snapshot, plan))
    recorder.note(snapshot, plan)
    plans = [acted(snapshot, plan)]
    while (
        len(plans) < _MAX_PASSES
        and not clients.settings.dry_run
        and any(map(_needs_another_pass, plans[-1].actions))
        and has_time_for_a_pass(TAINT_SEEN)
    ):
        clients.clock.sleep(TAINT_SEEN.total_seconds() + 1)
        snapshot = observe(clients, lease.state, lease.keep)
        plans.append(decided(snapshot))
        recorder.note(snapshot, plans[-1])
        plans[-1] = acted(snapshot, plans[-1])
    actions = tuple(action for one_pass in plans for action in one_pass.actions)
    plan = replace(plan, actions=actions, next_due=plans[-1].next_due)
    store_usage(clients, snapshot, plans[-1])
    state, now = lease.state, snapshot.now
    posted_events = post_events(clients, plan.events, state.posted_events, _upkeep_timer(clients, lease))
    facts = refreshed_facts(clients.aws, snapshot.account.groups, state.facts, now, _upkeep_timer(clients, lease))
    last = state.finished if state.finished and state.finished.queue == queue else Finished(began=now, queue=queue)
    # A dry run does nothing of its plan, so what is due there would stay due for ever.
    next_due = lift_left_taints(clients, lease, snapshot, queue) if clients.settings.dry_run else plan.next_due
    finished = with_wake_up(
        last.but(began=now, requests_read=now, cached=routine and snapshot.partial, tick=tick or last.tick),
        next_due,
        clients.clock.now(),
    )
    lease.stage(
        plan_digest=recorder.plan_digest,
        finished=with_notices(finished, notices),
        failing_calls=clients.failing_calls.recent(),
        intents={name: intent for name, intent in state.intents.items() if intent.until > now},
        posted_events=posted_events,
        facts=facts,
    )
    log_usage(snapshot, plans[-1], clients.settings.cluster)
    return plan, finished.wake_up if finished.wake_up != last.wake_up else None
