"""Tell whether a finished reconcile has already done what some messages ask for."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from gpuscaler.model.state import Finished

CLOCK_SKEW = timedelta(milliseconds=100)
"""The difference allowed between the queue's clock and ours. If it is ever more, the next tick makes up for it."""
_NOTICES_REMEMBERED = timedelta(minutes=15)
_MAX_NOTICES = 200


def covers(last: Finished | None, queue: str, sent: datetime, notices: Mapping[str, datetime], now: datetime) -> bool:
    """Return whether a reconcile began after `sent`, and each notice was given to one that began after it was sent."""

    def is_later(began: datetime | None, than: datetime) -> bool:
        return began is not None and than + CLOCK_SKEW < began <= now + CLOCK_SKEW

    if last is None or last.queue != queue:
        return False
    return is_later(last.began, sent) and all(is_later(last.notices.get(key), at) for key, at in notices.items())


def with_notices(finished: Finished, keys: Collection[str]) -> Finished:
    """Return `finished` with the notices that its reconcile was given, and the latest of the earlier ones."""
    earlier = [
        (key, began)
        for key, began in finished.notices.items()
        if key not in keys and abs(finished.began - began) < _NOTICES_REMEMBERED
    ]
    latest = sorted([*earlier, *((key, finished.began) for key in keys)], key=lambda notice: notice[1])
    return finished.but(notices=dict(latest[-_MAX_NOTICES:]))
