"""The log of `run` as a timeline for people: one line for each thing that happened."""

import logging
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
