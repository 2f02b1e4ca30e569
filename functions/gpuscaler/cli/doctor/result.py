"""The outcome of one check."""

from enum import StrEnum
from typing import NamedTuple


class Health(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    UNKNOWN = "unknown"


class Result(NamedTuple):
    health: Health
    message: str
    fix: str = ""
