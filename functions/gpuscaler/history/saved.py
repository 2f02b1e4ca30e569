"""Find gpuscaler's lines in text: its own output, or what the AWS CLI, an export to S3 or Logs Insights saved of it."""

import csv
import io
import json
import re
from collections.abc import Iterator

from gpuscaler.errors import InputError
from gpuscaler.history.log import Log

MAX_LOG_BYTES = 256 * 2**20

_SERVICE = "gpuscaler"
_RECORD_END = re.compile(r"[\r\n](?=[^\s\]}])")
"""The lines of an indented JSON document, but for its first, begin with a space or a bracket."""
_OBJECT = re.compile(r'\{\s*"')
_MESSAGE_KEYS = ("message", "@message", "value")
_CSV_HEADER = re.compile(r'^(?:[^{\r\n]*?([,;\t]))?"?@?message"?(?:([,;\t])[^{\r\n]*)?\r?$', re.MULTILINE)
_MOST_FAULTS = 100
_DECODER = json.JSONDecoder()


def read_text(text: str, log: Log) -> None:
    if header := _CSV_HEADER.search(text[:2000]):
        rows = csv.reader(io.StringIO(text[header.end() :], newline=""), delimiter=header[1] or header[2] or ",")
        try:
            records = [cell for row in rows for cell in row]
        except csv.Error as error:
            raise InputError(f"it is not valid CSV: {error}") from None
    else:
        records = _RECORD_END.split(text)
    for record in records:
        read_record(record, log)


def read_record(record: str, log: Log) -> None:
    """Add the lines in one message or JSON document. Text around them, such as a stream's name, is ignored."""
    pending = list(_objects(record, log))
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict) and value.get("service") == _SERVICE:
            log.add(value)
        elif isinstance(value, dict):
            for key, inner in value.items():
                pending += _objects(inner, log) if key in _MESSAGE_KEYS and isinstance(inner, str) else [inner]


def _objects(text: str, log: Log) -> Iterator[object]:
    """Yield the JSON objects in the text. After one that is broken, go on at the next line."""
    place = faults = 0
    while found := _OBJECT.search(text, place):
        try:
            value, place = _DECODER.raw_decode(text, found.start())
        except (ValueError, RecursionError):
            log.damaged += 1
            if (faults := faults + 1) > _MOST_FAULTS:
                raise InputError(f"its JSON is broken in more than {_MOST_FAULTS} places; save it again") from None
            place = text.find("\n", found.start()) + 1 or len(text)
        else:
            yield value
