"""Builds YAML documents from the events of libyaml's parser.

`yaml.load` is not used because it has no limit on depth or alias expansion, silently keeps only the last of two
outputs that were appended to one file, and reads 1.30 as 1.3 and 12:30 as 750.
"""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from gpuscaler.errors import InputError
from gpuscaler.parsing.text import MAX_DEPTH, TOO_DEEP

MAX_ALIASED_VALUES = 1_000_000

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_NO_KEY = object()


@dataclass(slots=True)
class _Open:
    """A mapping or a list whose end has not been reached."""

    value: Any
    anchor: str | None
    values_before: int
    key: Any = _NO_KEY
    merged: tuple[dict[str, Any], ...] = ()


class YamlBuilder:
    """Builds the documents of one YAML text, within the limits on depth and aliases."""

    def __init__(self) -> None:
        self._done: list[Any] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = self._aliased = 0

    def build(self, text: str) -> list[Any]:
        try:
            for event in yaml.parse(text, _Parser):
                self._take(event)
        except yaml.MarkedYAMLError as error:
            line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise InputError(f"it is cut short (truncated) or not valid YAML: {error.problem}{line}") from None
        except (yaml.YAMLError, UnicodeError):
            raise InputError("it holds characters that are not text") from None
        return self._done

    def _take(self, event: Any) -> None:
        if isinstance(event, yaml.ScalarEvent):
            self._values += 1
            is_key = bool(self._open) and self._open[-1].key is _NO_KEY and isinstance(self._open[-1].value, dict)
            self._place(event.value if is_key or not event.implicit[0] else _plain(event.value), event.anchor, 1, event)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) >= MAX_DEPTH:
                raise InputError(TOO_DEEP)
            self._open.append(
                _Open({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor, self._values)
            )
            self._values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = self._open.pop()
            for defaults in closed.merged:
                closed.value = defaults | closed.value
            self._place(closed.value, closed.anchor, self._values - closed.values_before, event)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise InputError(f"it is not valid YAML: an alias has no anchor at line {_line(event)}")
            value, size = self._anchors[event.anchor]
            self._values += size
            self._aliased += size
            if self._aliased > MAX_ALIASED_VALUES:
                raise InputError(f"its YAML aliases expand past the limit of {MAX_ALIASED_VALUES:,} values")
            self._place(value, None, size, event)

    def _place(self, value: Any, anchor: str | None, size: int, event: Any) -> None:
        if anchor:
            self._anchors[anchor] = value, size
        if not self._open:
            self._done.append(value)
            return
        parent = self._open[-1]
        if isinstance(parent.value, list):
            parent.value.append(value)
        elif parent.key is _NO_KEY:
            parent.key = self._checked_key(parent, value, event)
        else:
            sources = value if isinstance(value, list) else [value]
            if parent.key == "<<" and all(isinstance(source, dict) for source in sources):
                parent.merged += tuple(sources)
            else:
                parent.value[parent.key] = value
            parent.key = _NO_KEY

    def _checked_key(self, parent: _Open, key: Any, event: Any) -> str:
        if not isinstance(key, str):
            raise InputError(f"a YAML key is not text at line {_line(event)}; is this a template, not yet rendered?")
        if key in parent.value:
            if len(self._open) > 1:
                raise InputError(f"the key {key[:80]!r} appears twice at line {_line(event)}")
            # Output appended with >> has no separator: a repeated top-level key begins the next document.
            self._done.append(parent.value)
            parent.value = {}
        return key


def _plain(text: str) -> Any:
    """Convert an unquoted scalar. Fractions and dates stay text, so that their readers can parse them exactly."""
    if len(text) <= 5 and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return int(text) if _INTEGER.fullmatch(text) else text


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
