"""The reason that every action, verdict, state and refusal carries."""

from typing import NamedTuple


class Why(NamedTuple):
    reason: str
    """A stable code for scripts; docs/reasons.md lists them."""
    message: str
