"""The small phrases that messages share, and durations in both directions."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PIECE = r"([0-9]{1,6}(?:\.[0-9]{1,9})?)(h|ms|m|s)"
DURATION_PATTERN = f"0|(?:{_PIECE}){{1,4}}"
MAX_MESSAGE = 2000


def parse_duration(text: str) -> timedelta:
    if not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(f"{text[:40]!r} is not a duration such as 90s, 5m or 1h30m")
    return timedelta(seconds=sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PIECE, text)))


def duration(span: timedelta) -> str:
    minutes, seconds = divmod(max(0, int(span.total_seconds())), 60)
    pieces = zip((*divmod(minutes, 60), seconds), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in pieces if number) or "0s"


def long_duration(span: timedelta) -> str:
    """Write a span to the minute, or from two days on in days."""
    return f"{span.days} days" if span.days >= 2 else duration(span - span % timedelta(minutes=1))


def pluralize(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def abbreviate(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def shortened(message: str) -> str:
    """Cut the middle out of a message that is too long. Its start names the subject, and its end the remedy."""
    half = MAX_MESSAGE // 2 - 2
    return message if len(message) <= MAX_MESSAGE else f"{message[:half]}...{message[-half:]}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}"


def hourly(price: float | None) -> str:
    return "an unknown price" if price is None else f"${price:.3f}".removesuffix("0") + "/h"


def amount(devices: float) -> str:
    return f"{devices:.2f}".rstrip("0").removesuffix(".")


def devices_in_use(held: float, devices: int) -> str:
    return f"{amount(held)} of {pluralize(devices, 'GPU')} in use"


def clock_time(time: datetime, now: datetime) -> str:
    return time.strftime("%H:%M UTC" if time.date() == now.date() else "%Y-%m-%d %H:%M UTC")
