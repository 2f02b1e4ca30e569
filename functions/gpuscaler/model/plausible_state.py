"""Find the entries of the state that no reconcile can have written: those of a hand edit, or of a wrong clock."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from gpuscaler.model.state import (
    INTENT_LIFE,
    Backoff,
    Fact,
    GangRecord,
    Intent,
    LaunchHistory,
    Lease,
    ObservedNode,
    State,
    Stored,
    price_key,
    zones_key,
)

CLOCK_DIFFERENCE = timedelta(minutes=5)
"""How far another writer's clock may be ahead of ours."""
LONGEST_WAIT: Mapping[tuple[type, str], timedelta] = {
    (Lease, "until"): timedelta(minutes=5),
    (Intent, "until"): INTENT_LIFE,
    (Backoff, "until"): timedelta(hours=8),
    (LaunchHistory, "until"): timedelta(hours=8),
    (Fact, "next_check"): timedelta(hours=24),
}
"""How far ahead each field can be set. Every other time is in the past, or less than a minute ahead."""
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
_MAX_NUMBER = 10**9
"""No count, price or quota is larger."""


def plausible_state(state: State, now: datetime) -> State:
    """Return the state without its impossible entries."""
    latest, changes = now + CLOCK_DIFFERENCE, dict[str, object]()
    for name in State.model_fields:
        value = getattr(state, name)
        if isinstance(value, dict):
            kept = {key: entry for key, entry in value.items() if _is_possible(entry, latest) and _suits(key, entry)}
            if len(kept) < len(value):
                changes[name] = kept
        elif not _is_possible(value, latest):
            changes[name] = None
    return state.but(**changes) if changes else state


def _is_possible(value: object, latest: datetime) -> bool:
    """Return whether every number and time in the value is in range, and its fields agree with one another."""
    match value:
        case str() | None:
            return True
        case datetime():
            return _EARLIEST <= value <= latest
        case int() | float():
            return 0 <= value <= _MAX_NUMBER
        case dict():
            return all(_is_possible(item, latest) for item in value.values())
        case tuple() | list():
            return all(_is_possible(item, latest) for item in value)
        case ObservedNode():
            return all(0 <= quantity < 2**63 for quantity in value.allocatable.values())
        case Stored():
            return _is_consistent(value) and all(
                _is_possible(field, latest + LONGEST_WAIT.get((type(value), name), timedelta()))
                for name, field in vars(value).items()
            )
    return False


def _is_consistent(value: Stored) -> bool:
    match value:
        case GangRecord():
            return value.failed_at is None or value.strikes > 0
        case Intent():
            return value.unsure is None or value.unsure >= value.size
        case Backoff():
            return value.at <= value.until
    return True


def _suits(key: str, entry: object) -> bool:
    """Return whether a fact's value is of the kind that its key names."""
    if not isinstance(entry, Fact) or entry.value is None:
        return True
    if key.startswith(price_key("")):
        return isinstance(entry.value, float) and entry.value > 0
    return isinstance(entry.value, list) == key.startswith(zones_key(""))
