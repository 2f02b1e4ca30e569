"""Stores one decision as a file: the events that triggered it, its settings and snapshot, and its plan.

The snapshot is written field by field, so renaming or dropping a field of the model needs a new VERSION and a
migration here. The recordings in events/ test that every released version still opens.
"""

import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from pydantic import TypeAdapter, ValidationError

from gpuscaler.errors import InputError
from gpuscaler.model.addons import DaemonSet
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import Group
from gpuscaler.model.plan import Plan
from gpuscaler.model.plan_format import plan_document
from gpuscaler.model.plausible_state import plausible_state
from gpuscaler.model.pod import Pod
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Cluster, Snapshot
from gpuscaler.parsing.fields import Json, get_int, get_map, get_maps, get_str
from gpuscaler.parsing.validation import first_error
from gpuscaler.release import release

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
    """The plan as `plan --output json` prints it."""
    release: str = ""
    """The release that made the plan. Those before 0.2.0 left no name."""

    @classmethod
    def of(cls, events: Sequence[Json], settings: Settings, snapshot: Snapshot, plan: Plan) -> "Recording":
        """Build a recording, leaving out tag values and event bodies that could hold secrets."""
        account = replace(snapshot.account, groups=tuple(map(_without_foreign_values, snapshot.account.groups)))
        snapshot = replace(snapshot, account=account, cluster=_without_unused_claims(snapshot.cluster))
        return cls([_without_secrets(event) for event in events], settings, snapshot, plan_document(plan), release())

    @property
    def name(self) -> str:
        """Return the file name, which sorts by time."""
        return f"{self.snapshot.now:%Y%m%dT%H%M%S.%fZ}{SUFFIX}"

    def document(self) -> dict[str, object]:
        return {
            MARK: VERSION,
            "release": self.release,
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
        settings = Settings.model_validate(get_map(document, "settings"))
    except ValidationError as error:
        raise InputError(f"the recording is damaged at {first_error(error)}") from None
    snapshot = replace(snapshot, state=plausible_state(snapshot.state, snapshot.now))
    events, plan = get_maps(document, "events"), get_map(document, "plan")
    return Recording(events, settings, snapshot, plan, get_str(document, "release"))


def _without_unused_claims(cluster: Cluster) -> Cluster:
    """Drop the ResourceClaims and templates that no pod or DaemonSet names. The nodes say what is taken."""
    users: list[Pod | DaemonSet] = [*cluster.pods, *cluster.daemon_sets]
    named = {
        f"{user.namespace}/{name}"
        for user in users
        for source in user.claim_sources
        for name in (source.claim, source.template)
    }
    return replace(
        cluster,
        resource_claims=tuple(claim for claim in cluster.resource_claims if claim.key in named),
        claim_templates=tuple(template for template in cluster.claim_templates if template.key in named),
    )


def _without_foreign_values(group: Group) -> Group:
    """Blank the values of other tools' tags. They can hold secrets, and only their number affects a decision."""
    tags = {key: value if key.startswith(_READ_TAGS) else "" for key, value in group.tags.items()}
    return replace(group, tags=FrozenDict(tags))


def _without_secrets(event: Json) -> Json:
    """Reduce an event to what identifies it, unless it is a plain AWS event.

    A pod, an exporter's copy of its annotations, a CloudTrail request and a lifecycle hook can all hold secrets.
    """
    if event.get("source") in _PLAIN_SOURCES and not any(
        secret_type in get_str(event, "detail-type") for secret_type in _SECRET_TYPES
    ):
        return event
    about = get_map(event, "involvedObject") or get_map(event, "regarding") or get_map(event, "metadata")
    kept = {key: event[key] for key in ("gpuscaler", "kind", "count", "names", "reason", "detail-type") if key in event}
    return kept | ({"about": f"{get_str(about, 'namespace')}/{get_str(about, 'name')}"} if about else {})


@cache
def _adapter() -> TypeAdapter[Snapshot]:
    return TypeAdapter(Snapshot)
