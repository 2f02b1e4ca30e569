"""Where today's code, or other settings, decide a recorded moment differently."""

import json
from collections.abc import Iterator
from pathlib import Path

from gpuscaler.decide.plan import decide
from gpuscaler.errors import InputError
from gpuscaler.model.plan_format import plan_document
from gpuscaler.model.settings import Settings
from gpuscaler.reconcile.recording import SUFFIX, Recording
from gpuscaler.reconcile.saved import Saved
from gpuscaler.wire.fields import Json, parts, text

_COMPARED = {
    "actions": ("kind", "group", "count", "instance", "node", "pod", "step", "evict", "set", "delete"),
    "pods": ("name", "verdict", "group"),
    "nodes": ("instance", "state"),
}
"""Messages are not compared: better words are no different decision."""


def recordings_in(folder: Path) -> Iterator[Recording]:
    for path in sorted(folder.glob(f"*{SUFFIX}")):
        if (recording := Saved([path]).recording) is None:
            raise InputError(f"{path}: it is not a recording")
        yield recording


def differences(recording: Recording, settings: Settings | None = None) -> list[tuple[str, str]]:
    """Pairs of "then" or "now", and a message."""
    then, now = (
        _rows(recording.plan),
        _rows(json.loads(json.dumps(plan_document(decide(recording.snapshot, settings or recording.settings))))),
    )
    return [("then", then[key]) for key in then if key not in now] + [
        ("now", now[key]) for key in now if key not in then
    ]


def _rows(plan: Json) -> dict[str, str]:
    return {
        json.dumps([section, *(row.get(key) for key in keys)], sort_keys=True): text(row, "message")
        for section, keys in _COMPARED.items()
        for row in parts(plan, section)
    }
