"""One decision as a file: what woke it, all that it depended on, and what it was.

The snapshot is written field by field, so renaming or dropping a field of the model needs a new VERSION and a
migration here. The recordings in events/ hold each released version to that.
"""

import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from pydantic import TypeAdapter, ValidationError

from gpuscaler.errors import InputError
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import Group
from gpuscaler.model.plan import Plan
from gpuscaler.model.plan_format import plan_document
from gpuscaler.model.settings import Settings, parse_settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.parsing.fields import Json, get_int, get_map, get_maps, get_str

MARK = "gpuscalerRecording"
VERSION = 1
SUFFIX = ".json.gz"

_PLAIN_SOURCES = ("aws.autoscaling", "aws.ec2", "aws.events", "aws.health")
_SECRET_TYPES = ("CloudTrail", "Lifecycle Action")
_READ_TAGS = ("gpuscaler:", "k8s.io/cluster-autoscaler/")


@dataclass(frozen=True)
class Recording:
    events: Sequence[Json]
    settings: Settings
    snapshot: Snapshot
    plan: Json
    """As `plan --output json` prints it."""

    @classmethod
    def of(cls, events: Sequence[Json], settings: Settings, snapshot: Snapshot, plan: Plan) -> "Recording":
        account = replace(snapshot.account, groups=tuple(map(_without_foreign_values, snapshot.account.groups)))
        snapshot = replace(snapshot, account=account)
        return cls([_without_secrets(each) for each in events], settings, snapshot, plan_document(plan))

    @property
    def name(self) -> str:
        """Names sort by time."""
        return f"{self.snapshot.now:%Y%m%dT%H%M%S.%fZ}{SUFFIX}"

    def document(self) -> dict[str, object]:
        return {
            MARK: VERSION,
            "events": list(self.events),
            "settings": json.loads(self.settings.as_json()),
            "snapshot": _adapter().dump_python(self.snapshot, mode="json", by_alias=True, exclude_defaults=True),
            "plan": self.plan,
        }

    def packed(self) -> bytes:
        return gzip.compress(json.dumps(self.document(), separators=(",", ":")).encode(), compresslevel=6, mtime=0)


def parse_recording(document: Json) -> Recording:
    if (version := get_int(document, MARK, None)) != VERSION:
        raise InputError(f"it is a recording of format version {version}, which needs a later gpuscaler")
    try:
        snapshot = _adapter().validate_python(get_map(document, "snapshot"))
        settings = parse_settings(json.dumps(get_map(document, "settings")).encode())
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"the recording is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    return Recording(get_maps(document, "events"), settings, snapshot, get_map(document, "plan"))


def _without_foreign_values(group: Group) -> Group:
    """Other tools' tags can hold anything, and matter only in that a group has room for so many."""
    tags = {key: value if key.startswith(_READ_TAGS) else "" for key, value in group.tags.items()}
    return replace(group, tags=FrozenDict(tags))


def _without_secrets(event: Json) -> Json:
    """A pod, an exporter's copy of its annotations, CloudTrail's copy of a request and a hook can all hold them."""
    if event.get("source") in _PLAIN_SOURCES and not any(
        each in get_str(event, "detail-type") for each in _SECRET_TYPES
    ):
        return event
    about = get_map(event, "involvedObject") or get_map(event, "regarding") or get_map(event, "metadata")
    kept = {key: event[key] for key in ("gpuscaler", "kind", "count", "names", "reason", "detail-type") if key in event}
    return kept | ({"about": f"{get_str(about, 'namespace')}/{get_str(about, 'name')}"} if about else {})


@cache
def _adapter() -> TypeAdapter[Snapshot]:
    return TypeAdapter(Snapshot)
