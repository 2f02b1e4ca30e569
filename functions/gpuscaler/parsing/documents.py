"""Parses JSON and YAML text into dicts, lists and scalars."""

import json
import re
from collections import Counter
from typing import Any

from gpuscaler.errors import InputError
from gpuscaler.parsing.text import TOO_DEEP, repeated_key

JSON_START = re.compile(r'\{\s*("|\}|$)|\[')
_BETWEEN = re.compile(r"(?:\s|^---|^#[^\r\n]*)*+", re.MULTILINE)
_DECODER = json.JSONDecoder()


def documents(text: str, decoder: json.JSONDecoder = _DECODER, blank: str | None = None) -> list[Any]:
    """Return every JSON or YAML document in the text that is not empty."""
    found, position = [], 0
    while (start := _skip(text, position)) < len(text):
        if not JSON_START.match(text, start):
            from gpuscaler.parsing.yaml_events import YamlBuilder  # A cold start that meets only JSON is spared it.

            found += YamlBuilder(blank).build(text[position:], text.count("\n", 0, position))
            break
        value, position = json_at(text, start, decoder)
        found.append(value)
    return [value for value in found if value not in (None, blank)]


def document(text: str, decoder: json.JSONDecoder = _DECODER, blank: str | None = None) -> dict[str, Any]:
    """Return the one mapping that the text holds. Empty text gives an empty mapping."""
    found = documents(text, decoder, blank) or [{}]
    if len(found) > 1:
        repeated = set(found[0]) & set(found[1]) if all(isinstance(value, dict) for value in found) else None
        raise InputError(repeated_key(min(repeated)) if repeated else "it holds several documents")
    if not isinstance(found[0], dict):
        raise InputError("it is not a mapping of keys to values")
    return found[0]


def handwritten_document(text: str) -> dict[str, Any]:
    """Return the one mapping that the text holds, with "" for a value that is left out. Refuse a repeated key."""
    return document(text, json.JSONDecoder(object_pairs_hook=_with_unique_keys), blank="")


def json_at(text: str, start: int, decoder: json.JSONDecoder = _DECODER) -> tuple[Any, int]:
    """Return the JSON value that begins at `start`, and the position of its end."""
    try:
        return decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise InputError(_json_fault(text, error)) from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except ValueError:
        raise InputError("it holds a number with too many digits") from None


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise InputError(repeated_key(Counter(key for key, _ in pairs).most_common(1)[0][0]))
    return mapping


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN.match(text, position)
    return gap.end() if gap else position


def _json_fault(text: str, error: json.JSONDecodeError) -> str:
    if error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.\\+-]{0,6}\s*", text[error.pos : error.pos + 200]):
        return f"it is cut short (truncated): the JSON ends unfinished at line {error.lineno}"
    return f"it is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}"
