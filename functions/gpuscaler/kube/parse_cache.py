"""Remember parsed objects from one read to the next. An object at one resource version cannot change."""

from collections.abc import Callable
from typing import Any, TypeVar

from gpuscaler.parsing.fields import Json, get_map, get_str

Parsed = TypeVar("Parsed")


class ParseCache:
    """Holds the objects of the current read and of the one before it, and so never grows with time."""

    def __init__(self) -> None:
        self._earlier: dict[tuple[str, str], Any] = {}
        self._current: dict[tuple[str, str], Any] = {}

    def begin_read(self) -> None:
        self._earlier, self._current = self._current, {}

    def parsed(self, parse: Callable[[Json], Parsed], item: Json) -> Parsed:
        metadata = get_map(item, "metadata")
        key = get_str(metadata, "uid"), get_str(metadata, "resourceVersion")
        if not all(key):
            return parse(item)
        found: Parsed = self._earlier.get(key) or parse(item)
        self._current[key] = found
        return found
