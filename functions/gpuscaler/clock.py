"""The clock is passed in, so that the same code can run in virtual time."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def monotonic(self) -> float:
        """Return seconds from an arbitrary start, which no correction of the time of day changes."""
        return time.monotonic()

    def repeating(self, seconds: float, call: Callable[[], None]) -> AbstractContextManager[None]:
        """Make a call every so many seconds while the block runs. No call is under way once the block has ended."""
        return _repeating_in_a_thread(seconds, call)


@contextmanager
def _repeating_in_a_thread(seconds: float, call: Callable[[], None]) -> Iterator[None]:
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            call()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
