"""Run the watchers, the queue, the tick and the reconcile handler in one process."""

import signal
import threading
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gpuscaler.cli import live
from gpuscaler.cli.deployed import last_reconciler
from gpuscaler.cli.identity import account_of
from gpuscaler.cli.inputs import read_settings
from gpuscaler.cli.run_queue import HOW_TO_MAKE_ONE, WarningQueue, check_queue
from gpuscaler.errors import GpuscalerError, UnavailableError
from gpuscaler.handlers.memory_queue import MemoryQueue
from gpuscaler.handlers.sqs_batch import LOGGED_FINDINGS, handle_batch
from gpuscaler.handlers.watch_filters import watchers
from gpuscaler.kube.reconciler_info import format_info
from gpuscaler.log import logger
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.group import Mode
from gpuscaler.model.plan import Plan, Severity
from gpuscaler.model.state import State
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.observe import observe
from gpuscaler.reconcile.wake_up import TICK

_FOR_EVER = datetime.max.replace(tzinfo=UTC)
_POLL_SECONDS = 0.2


def run_until_interrupted(config: Path | None, stack: str | None, queue_url: str | None) -> None:
    stop = _stop_on_signal()
    clients, located = _connect(config, stack)
    if queue_url is not None:
        check_queue(clients.aws, queue_url, located.stacks)
    # A wrong kubeconfig or account should end the command now. Later failures are retried.
    clients.store.read()
    snapshot = observe(clients, State())
    groups = [group.name for group in snapshot.account.groups]
    logger.info(f"watching for unschedulable pods; opted-in groups: {abbreviate(groups, 10) or 'none yet'}")

    queue = MemoryQueue(clients.clock)
    for watcher in watchers(live.live_clients(clients.settings)[0], queue):
        threading.Thread(target=watcher.run, args=(_FOR_EVER,), daemon=True).start()
    warnings = WarningQueue(clients.aws, queue_url, queue) if queue_url else None
    if warnings:
        logger.info(f"taking EC2's warnings from {queue_url}")
        threading.Thread(target=warnings.poll_for_ever, daemon=True).start()
    with clients.publisher.in_background(live.live_clients(clients.settings)[0].store):
        _reconcile_until(stop, clients, queue, warnings)
    logger.info("stopped")


def _reconcile_until(stop: list[int], clients: Clients, queue: MemoryQueue, warnings: WarningQueue | None) -> None:
    next_tick, logged, checked = clients.clock.now(), set[str](), set[str]()
    while not stop:
        if clients.clock.now() >= next_tick:
            next_tick = clients.clock.now() + TICK
            queue.tick()
        queue.arrived.clear()
        batches = [
            (source, event) for source in (warnings, queue) if source is not None and (event := source.receive())
        ]
        for source, event in batches:
            outcome = handle_batch(event, clients, source)
            source.settle(event, outcome.response())
            if plan := outcome.plan:
                logged = _log_new_findings(plan, logged)
                if not warnings:
                    checked = _warn_of_new_spot_groups(clients, plan, checked)
        if not batches:
            queue.arrived.wait(_POLL_SECONDS)


def _warn_of_new_spot_groups(clients: Clients, plan: Plan, checked: set[str]) -> set[str]:
    """Say that spot groups get no warnings, once for each. Return the scaled groups that have been looked at."""
    new = {group.name for group in plan.groups if group.mode is Mode.SCALE} - checked
    try:
        groups = observe(clients, State()).account.groups if new else ()
    except GpuscalerError:
        return checked
    if spot := [group.name for group in groups if group.name in new and (group.spot or group.mixes_markets)]:
        logger.warning(
            f"run has no queue for EC2's warnings, so the spot nodes of {abbreviate(spot)} are not drained before EC2 "
            f"takes them. Give it one with --queue URL; {HOW_TO_MAKE_ONE}"
        )
    return checked | new


def _connect(config: Path | None, stack: str | None) -> tuple[Clients, live.Located]:
    """Connect with the file's settings, or else the stack's. What an earlier `run` stored is not taken over."""
    given = read_settings(config)
    clients, server = live.live_clients(given)
    last = last_reconciler(clients.kube, clients.clock)
    located = live.locate(clients.aws, given, stack, server, last if last and last.info.runs_in == "stack" else None)
    settings, account = live.choose_settings(config, given, located, logger.warning), ""
    with suppress(UnavailableError):
        account = account_of(clients.aws)
    info = format_info(settings, "run", account, clients.aws.session.region_name or "")
    return replace(clients, settings=settings, reconciler_info=info), located


def _stop_on_signal() -> list[int]:
    """Return a list that SIGINT and SIGTERM are added to.

    The first signal lets the current reconcile finish and release its lease. A second one ends the process.
    """
    received: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, note)
    return received


def _log_new_findings(plan: Plan, logged: set[str]) -> set[str]:
    """Log the warnings and errors that the last plan did not have. Return the text of all of them."""
    whys = [finding.why for finding in plan.findings if finding.severity is not Severity.INFO]
    for why in whys:
        if why.text not in logged and why.reason not in LOGGED_FINDINGS:
            logger.warning(why.text, extra={"reason": why.reason})
    return {why.text for why in whys}
