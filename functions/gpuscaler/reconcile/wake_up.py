"""Choose when to reconcile again between two ticks. The handler sends that wake-up as a delayed queue message.

The function sends to its own queue, and Lambda's detection of recursive loops is off. These limits take its place:
one wake-up is pending at a time, wake-ups are seconds apart, and they end soon after the ticks do.
"""

from datetime import datetime, timedelta

from gpuscaler.model.state import Finished

TICK = timedelta(minutes=1)
SHORTEST_DELAY = timedelta(seconds=5)
_TICK_REMEMBERED = 3 * TICK
"""A tick is not recorded when another reconcile stands in for its own, so the next is reckoned from an earlier one."""


def with_wake_up(finished: Finished, next_due: datetime | None, now: datetime) -> Finished:
    """Return `finished` with a new wake-up, unless one is pending or the next tick comes soon enough."""
    if not next_due or not finished.tick or not -TICK < now - finished.tick < _TICK_REMEMBERED:
        return finished
    if finished.wake_up and finished.began < finished.wake_up < now + TICK:
        return finished
    next_tick = now + TICK - max(now - finished.tick, timedelta()) % TICK
    wake_up = max(next_due, now + SHORTEST_DELAY)
    return finished.but(wake_up=wake_up) if wake_up < next_tick else finished
