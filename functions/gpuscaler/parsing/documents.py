"""Parses JSON and YAML text into dicts, lists and scalars."""

import json
import re
from typing import Any

from gpuscaler.errors import InputError
from gpuscaler.parsing.text import TOO_DEEP

_JSON_START = re.compile(r'\{\s*("|\}|$)|\[')
_BETWEEN = re.compile(r"(?:\s|^---|^#.*)*+", re.MULTILINE)


def documents(text: str) -> list[Any]:
    """Return every JSON or YAML document in the text that is not empty."""
    found, decoder, position = [], json.JSONDecoder(), 0
    while (start := _skip(text, position)) < len(text):
        if not _JSON_START.match(text, start):
            from gpuscaler.parsing.yaml_events import YamlBuilder  # A cold start that meets only JSON is spared it.

            found += YamlBuilder().build("\n" * text.count("\n", 0, position) + text[position:])
            break
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(_json_fault(text, error)) from None
        except RecursionError:
            raise InputError(TOO_DEEP) from None
        except ValueError:
            raise InputError("it holds a number with too many digits") from None
        found.append(value)
    return [value for value in found if value is not None]


def document(text: str) -> dict[str, Any]:
    """Return the one mapping that the text holds. Empty text gives an empty mapping."""
    found = documents(text) or [{}]
    if len(found) > 1:
        repeated = set(found[0]) & set(found[1]) if all(isinstance(value, dict) for value in found) else None
        raise InputError(f"the key {min(repeated)!r} appears twice" if repeated else "it holds several documents")
    if not isinstance(found[0], dict):
        raise InputError("it is not a mapping of keys to values")
    return found[0]


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN.match(text, position)
    return gap.end() if gap else position


def _json_fault(text: str, error: json.JSONDecodeError) -> str:
    if error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.\\+-]{0,6}\s*", text[error.pos : error.pos + 200]):
        return f"it is cut short (truncated): the JSON ends unfinished at line {error.lineno}"
    return f"it is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}"
