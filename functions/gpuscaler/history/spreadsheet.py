"""Write a history as CSV, in which a spreadsheet takes no name for a formula, a number, a date or a truth value."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from gpuscaler.history.report import History
from gpuscaler.model.usage_line import OTHERS, UNALLOCATED
from gpuscaler.parsing.fields import rfc3339
from gpuscaler.parsing.text import one_line

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_CONVERTED = re.compile(rf"[^a-z].*|true|false|(?:{_MONTH})[a-z]*[-./, ]*[0-9][-./,: 0-9]*", re.IGNORECASE)


def totals_csv(history: History) -> str:
    period = (rfc3339(history.since), rfc3339(history.until), round(history.covered_hours, 4))
    return _csv(
        ("namespace", "cost_usd", "gpu_hours", "since", "until", "covered_hours"),
        (
            (
                name if name in (UNALLOCATED, OTHERS) else as_text(name),
                round(total.cost, 4),
                round(total.gpu_hours, 4),
                *period,
            )
            for name, total in history.totals.items()
        ),
    )


def timeline_csv(history: History) -> str:
    return _csv(
        ("time", "what", "reason", "group", "instance", "node", "pods", "message", "hourly_price_usd", "times"),
        (
            (
                rfc3339(entry.timestamp),
                *map(as_text, (entry.what, entry.reason, entry.group, entry.instance, entry.node)),
                *map(as_text, (" ".join(entry.pods), entry.message)),
                entry.hourly_price,
                happening.times,
            )
            for happening in history.timeline
            for entry in (happening.entry,)
        ),
    )


def as_text(value: str) -> str:
    """Put an apostrophe before text that a spreadsheet would convert. Quotation marks do not keep it from that."""
    line = one_line(value, 20_000)
    return f"'{line}" if _CONVERTED.fullmatch(line) else line


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows((header, *rows))
    return text.getvalue()
