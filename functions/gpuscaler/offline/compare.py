"""Finds where today's code, or other settings, decide a recorded snapshot differently."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuscaler.decide.pipeline import decide
from gpuscaler.errors import InputError
from gpuscaler.model.plan_format import plan_document
from gpuscaler.model.settings import Settings
from gpuscaler.offline.dump import ClusterDump
from gpuscaler.offline.recording import SUFFIX, Recording
from gpuscaler.parsing.fields import Json, get_maps, get_str

_SUBJECTS = {"pods": ("name", "verdict", "group"), "nodes": ("instance", "state")}
_WORDS = ("reason", "message")
"""These fields are not compared, because a reworded message is not a different decision."""


def recordings_in(folder: Path) -> Iterator[Recording]:
    for path in sorted(folder.glob(f"[!.]*{SUFFIX}")):
        if (recording := ClusterDump([path]).recording) is None:
            raise InputError(f"{path}: it is not a recording")
        yield recording


def differences(recording: Recording, settings: Settings | None = None) -> list[tuple[str, str]]:
    """Decide the recording again. Return ("then", message) or ("now", message) for each row that only one plan has."""
    plan = plan_document(decide(recording.snapshot, settings or recording.settings))
    then, now = _rows(recording.plan, plan), _rows(plan, recording.plan)
    gone, new = [then[key] for key in then if key not in now], [now[key] for key in now if key not in then]
    return [("then", said) for said in _told_apart(gone, new)] + [("now", said) for said in _told_apart(new, gone)]


def _rows(plan: Json, other: Json) -> dict[str, Json]:
    """Index the plan's rows by their compared fields, leaving out any field that the other plan's actions lack."""
    shared = {get_str(action, "kind"): action.keys() for action in get_maps(other, "actions")}
    rows: dict[str, Json] = {}
    for section in ("actions", *_SUBJECTS):
        for row in get_maps(plan, section):
            keys = _SUBJECTS.get(section) or [key for key in shared.get(get_str(row, "kind"), row) if key in row]
            facts = {key: row.get(key) for key in keys if key not in _WORDS}
            rows[json.dumps([section, facts], sort_keys=True)] = facts | {"message": get_str(row, "message")}
    return rows


def _told_apart(rows: Sequence[Json], others: Sequence[Json]) -> Iterator[str]:
    """Yield each row's message, with the fields that differ if the other plan has a row with the same message."""
    twins = {other["message"]: other for other in others}
    for row in rows:
        twin = twins.get(row["message"], row)
        values = {key: json.dumps(value, sort_keys=True) for key, value in row.items()}
        apart = [
            f"{key}: {value}" for key, value in values.items() if value != json.dumps(twin.get(key), sort_keys=True)
        ]
        yield f"{row['message']} ({', '.join(apart)})" if apart else row["message"]
