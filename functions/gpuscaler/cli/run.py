"""Run the watchers, the queue, the tick and the reconcile handler in one process."""

import signal
import threading
from datetime import UTC, datetime

from gpuscaler.cli.live import live_clients
from gpuscaler.handlers.memory_queue import MemoryQueue
from gpuscaler.handlers.sqs_batch import handle_batch
from gpuscaler.handlers.watch_filters import watchers
from gpuscaler.log import logger
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.plan import Plan, Severity
from gpuscaler.model.settings import Settings
from gpuscaler.model.state import State
from gpuscaler.reconcile.observe import observe
from gpuscaler.reconcile.wake_up import TICK

_FOR_EVER = datetime.max.replace(tzinfo=UTC)
_POLL_SECONDS = 0.2


def run_until_interrupted(settings: Settings) -> None:
    stop = _stop_on_signal()
    clients = live_clients(settings)
    # A wrong kubeconfig or account should end the command now. Later failures are retried.
    clients.store.read()
    snapshot = observe(clients, State())
    groups = [group.name for group in snapshot.account.groups]
    logger.info(f"watching for unschedulable pods; opted-in groups: {abbreviate(groups, 10) or 'none yet'}")

    queue = MemoryQueue(clients.clock)
    for watcher in watchers(live_clients(settings), queue):
        threading.Thread(target=watcher.run, args=(_FOR_EVER,), daemon=True).start()
    next_tick, logged = clients.clock.now(), set[str]()
    while not stop:
        if clients.clock.now() >= next_tick:
            next_tick = clients.clock.now() + TICK
            queue.tick()
        queue.arrived.clear()
        if event := queue.receive():
            outcome = handle_batch(event, clients, queue)
            queue.settle(event, outcome.response())
            if plan := outcome.plan:
                logged = _log_new_findings(plan, logged)
        else:
            queue.arrived.wait(_POLL_SECONDS)
    logger.info("stopped")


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
        if why.text not in logged:
            logger.warning(why.text, extra={"reason": why.reason})
    return {why.text for why in whys}
