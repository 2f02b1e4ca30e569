"""Builds YAML documents from the events of libyaml's parser.

`yaml.load` is not used because it has no limit on depth or alias expansion, silently keeps only the last of two
outputs that were appended to one file, and reads 1.30 as 1.3 and 12:30 as 750.
"""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from gpuscaler.errors import InputError
from gpuscaler.parsing.text import MAX_DEPTH, TOO_DEEP, repeated_key

MAX_ALIASED_VALUES = 1_000_000
_CHARACTERS_A_VALUE = 32
"""Long text counts as several values."""

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"~": None, "null": None, "true": True, "false": False}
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
    """Builds the documents of one file, within the limits on depth and aliases."""

    def __init__(self, blank: str | None = None) -> None:
        """`blank` stands for a value that was left out, so that a caller can tell it from a `null`."""
        self._blank = blank
        self._done: list[Any] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = self._aliased = self._lines_before = 0

    def build(self, text: str, lines_before: int = 0) -> list[Any]:
        """Return the documents in a part of the file, which follows `lines_before` lines."""
        self._done, self._lines_before = [], lines_before
        try:
            for event in yaml.parse(text, _Parser):
                self._take(event)
        except yaml.MarkedYAMLError as error:
            raise InputError(self._syntax_fault(text, error)) from None
        except (yaml.YAMLError, UnicodeError):
            raise InputError("it holds characters that are not text") from None
        return self._done

    def _syntax_fault(self, text: str, error: yaml.MarkedYAMLError) -> str:
        """Describe a syntax error without quoting the text, which may hold a secret."""
        mark, opening = error.problem_mark, error.context_mark
        if mark is None:
            return "it is not valid YAML"
        line, rest = self._line(mark), text[mark.index :]
        if opening and not rest and text.startswith(("'", '"'), opening.index):
            return f"the quote at line {self._line(opening)} is never closed, or the file is cut short (truncated)"
        if rest.startswith("\t"):
            return f"line {line} is indented with a tab, and YAML allows only spaces"
        if rest.startswith("```"):
            return f"line {line} is a Markdown fence; delete it"
        fault = "not valid YAML" if rest.strip() else "cut short (truncated) or not valid YAML"
        return f"it is {fault}: {error.problem} at line {line}"

    def _line(self, mark: Any) -> int:
        return self._lines_before + int(mark.line) + 1

    def _take(self, event: Any) -> None:
        if isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // _CHARACTERS_A_VALUE
            self._values += size
            is_key = bool(self._open) and self._open[-1].key is _NO_KEY and isinstance(self._open[-1].value, dict)
            is_text = is_key or not event.implicit[0]
            value = event.value if is_text else _plain(event.value) if event.value else self._blank
            self._place(value, event.anchor, size, event)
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
                raise InputError(f"it is not valid YAML: an alias has no anchor at line {self._line(event.start_mark)}")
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
                earlier = {key: inner for source in parent.merged for key, inner in source.items()}
                if any(earlier.get(key, inner) != inner for source in sources for key, inner in source.items()):
                    raise InputError(
                        f"{repeated_key('<<')} with different values at line {self._line(event.start_mark)}"
                    )
                parent.merged += tuple(sources)
            else:
                parent.value[parent.key] = value
            parent.key = _NO_KEY

    def _checked_key(self, parent: _Open, key: Any, event: Any) -> str:
        if not isinstance(key, str):
            raise InputError(
                f"a YAML key is not text at line {self._line(event.start_mark)}; is this a template, not yet rendered?"
            )
        if key in parent.value:
            if len(self._open) > 1:
                raise InputError(f"{repeated_key(key)} at line {self._line(event.start_mark)}")
            # Output appended with >> has no separator: a repeated top-level key begins the next document.
            self._done.append(parent.value)
            parent.value = {}
        return key


def _plain(text: str) -> Any:
    """Convert an unquoted scalar. Fractions and dates stay text, so that their readers can parse them exactly."""
    if len(text) <= 5 and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return int(text) if _INTEGER.fullmatch(text) else text
