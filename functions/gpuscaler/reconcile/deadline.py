"""Tell how much work fits before Lambda ends the invocation."""

import math
from datetime import timedelta

from gpuscaler.clock import Clock
from gpuscaler.errors import DeadlineError

_MARGIN_SECONDS = 20
"""Time for one call that is under way to time out, and then to release the lease and return the messages."""


class Deadline:
    def __init__(self, clock: Clock, seconds: float = math.inf) -> None:
        self._clock = clock
        self._stop = clock.monotonic() + seconds - min(_MARGIN_SECONDS, seconds / 4)

    def allows(self, work: timedelta = timedelta()) -> bool:
        """Return whether work that takes this long would end in time."""
        return self._clock.monotonic() + work.total_seconds() < self._stop

    def check(self) -> None:
        if not self.allows():
            raise DeadlineError("the function is about to time out")
