"""Keep to AWS's time, since the times of messages, notices and instances all come from AWS's clocks."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, Self

from botocore.hooks import BaseEventHooks

from gpuscaler.clock import Clock

_DATE_LAG = timedelta(seconds=2)
"""A Date header is rounded down to the second, and a server may reuse it for another."""
_LARGEST_SKEW = timedelta(minutes=15)
"""AWS accepts no signature from a clock that is further off, so a time that is further off is itself wrong."""


class AwsClock(Clock):
    """The local clock, moved only when a time from AWS proves it wrong."""

    def __init__(self, events: BaseEventHooks) -> None:
        self.local = Clock()
        self._offset, self._is_checked = timedelta(), False
        events.register("before-parameter-build", self._note_call)
        events.register("after-call", self._note_reply)

    def correcting(self, local: Clock) -> Self:
        if local is not self:
            self.local = local
        return self

    def now(self) -> datetime:
        return self.local.now() + self._offset

    def sleep(self, seconds: float) -> None:
        self.local.sleep(seconds)

    def monotonic(self) -> float:
        return self.local.monotonic()

    def repeating(self, seconds: float, call: Callable[[], None]) -> AbstractContextManager[None]:
        return self.local.repeating(seconds, call)

    def check_once(self, call_aws: Callable[[], object]) -> None:
        """Call AWS once in a process, so that the clock is right before the first decision."""
        if not self._is_checked:
            call_aws()
            self._is_checked = True

    def not_before(self, past: datetime) -> None:
        """Move the clock forward to a time that AWS has already reached."""
        if self._offset < (offset := past - self.local.now()) < _LARGEST_SKEW:
            self._offset = offset

    def _note_call(self, context: dict[str, Any], **_: Any) -> None:
        context["called_at"] = self.local.now()

    def _note_reply(self, parsed: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
        """Check the clock against a reply's date, which lies between the call and now. An error may be a proxy's."""
        if "Error" in parsed:
            return
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            date = parsedate_to_datetime(parsed["ResponseMetadata"]["HTTPHeaders"]["date"])
            is_fast = context["called_at"] + self._offset > date + _DATE_LAG
            if is_fast and (offset := date - self.local.now()) > -_LARGEST_SKEW:
                self._offset = offset
            self.not_before(date)
