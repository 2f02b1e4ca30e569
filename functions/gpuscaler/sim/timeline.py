"""Virtual time, what is due in it, and the record of what happened."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from gpuscaler.clock import Clock

CALL_TIME = timedelta(milliseconds=10)


class Killed(BaseException):
    """The function's process has ended. Nothing catches it, so no clean-up runs."""


class Entry(NamedTuple):
    at: datetime
    actor: str
    text: str


@dataclass(eq=False)
class _Repeat:
    due: datetime
    period: timedelta
    call: Callable[[], None]


class Timeline(Clock):
    def __init__(self, start: datetime) -> None:
        self.start = self._now = start
        self.entries: list[Entry] = []
        self.calls: list[str] = []
        """Every call that gpuscaler made to either API."""
        self.faults: list[Callable[[str, str], None]] = []
        """Each hook is called with "before" or "after" and the name of the call, and may raise."""
        self._due: list[tuple[datetime, int, Callable[[], object]]] = []
        self._repeats: list[_Repeat] = []
        self._order = itertools.count()

    def now(self) -> datetime:
        return self._now

    def sleep(self, seconds: float) -> None:
        end = self._now + timedelta(seconds=seconds)
        while due := [repeat for repeat in self._repeats if repeat.due <= end]:
            repeat = min(due, key=lambda repeat: repeat.due)
            self.skip_to(repeat.due)
            repeat.due = self._now + repeat.period
            repeat.call()
        self.skip_to(end)

    def monotonic(self) -> float:
        return (self._now - self.start).total_seconds()

    @contextmanager
    def repeating(self, seconds: float, call: Callable[[], None]) -> Iterator[None]:
        """Make the calls from within `sleep`, so that no thread is needed and every run is the same."""
        period = timedelta(seconds=seconds)
        self._repeats.append(repeat := _Repeat(self._now + period, period, call))
        try:
            yield
        finally:
            self._repeats.remove(repeat)

    def skip_to(self, time: datetime) -> None:
        self._now = max(self._now, time)

    def note(self, actor: str, text: str) -> None:
        self.entries.append(Entry(self._now, actor, text))

    def after(self, delay: timedelta, action: Callable[[], object]) -> None:
        heapq.heappush(self._due, (self._now + delay, next(self._order), action))

    def next_due(self) -> datetime | None:
        return self._due[0][0] if self._due else None

    def run_due(self) -> None:
        while self._due and self._due[0][0] <= self._now:
            heapq.heappop(self._due)[2]()

    @contextmanager
    def call(self, name: str) -> Iterator[None]:
        self._now += CALL_TIME
        for fault in list(self.faults):
            fault("before", name)
        self.calls.append(name)
        yield
        for fault in list(self.faults):
            fault("after", name)
