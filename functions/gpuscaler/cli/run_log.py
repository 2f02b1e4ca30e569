"""The log for people: a timeline for `run`, and plain warnings for the other commands."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from gpuscaler.log import logger
from gpuscaler.parsing.text import one_line


class TimelineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        what = getattr(record, "event", None) or getattr(record, "action", "")
        if record.levelno >= logging.WARNING:
            what = record.levelname.lower()
        time = datetime.fromtimestamp(record.created, UTC)
        line = f"{time:%m-%d %H:%M:%S}Z  {what:15}  {one_line(record.getMessage(), 1000)}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


def log_as_timeline() -> None:
    """Write the log as a timeline from now on, without each reconcile's line of usage."""
    logger.registered_handler.setFormatter(TimelineFormatter())
    logger.registered_handler.addFilter(lambda record: not hasattr(record, "usage"))


class PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"gpuscaler: {one_line(record.getMessage(), 1000)}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


@contextmanager
def plain_log() -> Iterator[None]:
    """Write the log as a command writes its own warnings, while the command runs."""
    handler = logger.registered_handler
    before = handler.formatter
    handler.setFormatter(PlainFormatter())
    try:
        yield
    finally:
        handler.setFormatter(before)
