"""Turn the state into the text of its ConfigMap, and back. An odd or enormous entry costs only itself."""

import json
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from gpuscaler.errors import InputError, UnavailableError
from gpuscaler.log import logger
from gpuscaler.model.plausible_state import plausible_state
from gpuscaler.model.state import State
from gpuscaler.parsing.documents import document
from gpuscaler.parsing.fields import Json, get_int, get_map, get_str

KEY = "state.json"
MAX_BYTES = 512 * 1024
_LARGE_ENTRY = MAX_BYTES // 16
_BY_IMPORTANCE = (
    *("paused", "resumedAt"),
    *("protected", "starts", "finished", "gist", "launched", "records", "backoffs", "failingCalls", "leaving", "facts"),
    *("requests", "trials", "surge", "move", "searchedAt", "failedMoves"),
    *("announced", "departures"),
    *(
        "launchCounts",
        "gangs",
        "standoffs",
        "failedActions",
        "marks",
        "learned",
        "told",
        "quiet",
        "deferredAt",
        "loads",
        "intents",
    ),
    *("moved", "inShortage", "failedNodes"),
    *("unsent", "unposted"),
)
"""The order in which entries get room, after the lease and the current intents. Unknown keys come last."""
_EMPTY: Json = {str(field.alias): field.default for field in State.model_fields.values()} | {"protected": []}
"""The stored form of an empty state."""


def parse_state(config_map: Json, now: datetime) -> State:
    """Parse the state ConfigMap, leaving out each entry that is malformed or impossible.

    A later release's format is refused, since writing it back would destroy it.
    """
    try:
        fields = document(get_str(get_map(config_map, "data"), KEY))
    except InputError:
        logger.warning("the state ConfigMap is damaged; starting from an empty one")
        return State()
    with suppress(InputError):
        if (version := get_int(fields, "version", 1)) > 1:
            raise UnavailableError(f"the state ConfigMap has format version {version}, which needs a later gpuscaler")
    whole = _validated(fields)
    state = plausible_state(whole or _validated(_well_formed(fields)) or State(), now)
    if state is not whole:
        logger.warning("the state ConfigMap has malformed or impossible entries, which are dropped")
    return state


def format_state(state: State, now: datetime) -> str:
    """Return the state as JSON of at most MAX_BYTES, leaving out the least important entries that do not fit."""
    text = state.model_dump_json(by_alias=True)
    if len(text.encode()) <= MAX_BYTES:
        return text
    fields = json.loads(text)
    current = {name: fields["intents"].pop(name) for name, intent in state.intents.items() if intent.until > now}
    kept = json.loads(to_json(_EMPTY)) | {"lease": fields.pop("lease"), "intents": current}
    room = MAX_BYTES - len(to_json(kept))
    parts = [(key, part, len(to_json({key: part} if key not in _EMPTY else part))) for key, part in _parts(fields)]
    ranks = {key: rank for rank, key in enumerate(_BY_IMPORTANCE)}
    for key, part, size in sorted(parts, key=lambda item: (item[2] > _LARGE_ENTRY, ranks.get(item[0], len(ranks)))):
        if size <= room:
            room -= size
            _merge(kept, key, part)
    logger.warning(f"the state is over {MAX_BYTES // 1024} KiB, so its least important entries are not stored")
    return to_json(kept).decode()


def _validated(fields: Json) -> State | None:
    try:
        return State.model_validate_json(json.dumps(fields), strict=True)
    except (ValidationError, RecursionError):
        return None


def _well_formed(fields: Json) -> Json:
    kept: dict[str, Any] = {}
    for key, part in _parts(fields):
        if _validated({key: part}):
            _merge(kept, key, part)
    return kept


def _parts(fields: Json) -> list[tuple[str, Any]]:
    """Split the state into what can be dropped by itself: a map or list of one entry, or any other key's value.

    Short keys come first, so the gangs with the longest names are the first to get no room.
    """
    parts: list[tuple[str, Any]] = []
    for key, value in fields.items():
        if not _is_collection(key, value):
            parts.append((key, value))
        elif isinstance(value, dict):
            parts += [(key, {name: value[name]}) for name in sorted(value, key=len)]
        else:
            parts += [(key, [item]) for item in value]
    return parts


def _merge(fields: dict[str, Any], key: str, part: Any) -> None:
    if key not in fields or not _is_collection(key, part):
        fields[key] = part
    elif isinstance(part, dict):
        fields[key].update(part)
    else:
        fields[key].extend(part)


def _is_collection(key: str, value: Any) -> bool:
    return isinstance(value, dict | list) and type(value) is type(_EMPTY.get(key))
