"""Reads a scenario's folder, and refuses what the models cannot use. docs/recordings.md has the format."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field, NonNegativeInt, PositiveInt, ValidationError, field_validator

from gpuscaler.aws.catalogue import bundled
from gpuscaler.aws.groups import parse_group
from gpuscaler.aws.replies import Replies, tags_of
from gpuscaler.errors import InputError
from gpuscaler.model.bus_event import DetailType
from gpuscaler.model.formatting import abbreviate, duration
from gpuscaler.model.settings import MAX_SETTINGS_BYTES, Settings, parse_settings
from gpuscaler.model.settings_base import FROM_FILE, Dollars, Duration
from gpuscaler.model.well_known import CLUSTER_TAG
from gpuscaler.offline.dump import ClusterDump, read_bytes
from gpuscaler.offline.outputs import AWS_LISTS
from gpuscaler.offline.recording import MARK, SUFFIX
from gpuscaler.parsing.documents import handwritten_document
from gpuscaler.parsing.text import decode
from gpuscaler.parsing.validation import first_error
from gpuscaler.sim.account import Disconnect
from gpuscaler.sim.api_server import COLLECTIONS
from gpuscaler.sim.kubelets import Behaviour, Machine, NodeCondition, Strict

FILE = "scenario.yaml"
MAX_BYTES = 2**20
MAX_DURATION = timedelta(days=7)
_RECORDING = "it is a recording, which a scenario cannot use; `gpuscaler scenario` turns it into one"


class _Filled(Strict):
    """A part of a scenario in which a key with no value would skip a step or a check."""

    @field_validator("*", mode="before")
    @classmethod
    def _has_value(cls, value: Any) -> Any:
        if value is None or value == "":
            raise ValueError("it has no value; give it one ({} for no nodes), or delete the key")
        return value


class Checks(_Filled):
    """What must hold at some moment. Counts are from the start until then."""

    launched: dict[str, int] | None = None
    nodes: dict[str, int] | None = None
    running: list[str] = []
    started: int | None = None
    says: list[Annotated[str, Field(min_length=1)]] = []
    dead_letters: int = 0
    events: dict[DetailType, NonNegativeInt] = {}
    """By detail type, how many events reach the bus."""
    evictions: NonNegativeInt | None = None
    outdated: NonNegativeInt | None = None
    """The instances in service of another version than their group launches."""
    closed: NonNegativeInt | None = None
    """The Nodes with the leaving taint."""
    max_closed: NonNegativeInt | None = None
    max_instances: NonNegativeInt | None = None
    min_ready: dict[str, PositiveInt] = {}
    """By a glob of pods, how many must become Ready. There are never fewer from then on."""


class NewVersion(_Filled):
    """A new version of some groups' launch templates, which they launch from then on."""

    groups: Annotated[list[str], Field(min_length=1)]
    data: dict[Literal["ImageId", "UserData", "BlockDeviceMappings", "MetadataOptions", "TagSpecifications"], Any]
    """The keys of LaunchTemplateData that change."""
    machine: Behaviour = Behaviour()
    """How its instances differ from their group's machine."""


class ScenarioStep(_Filled):
    at: Duration
    apply: str | None = None
    """A file of Kubernetes objects."""
    event: str | None = None
    """A file that is sent to the queue as it is. If it is a notice, EC2 confirms it."""
    delete: list[str] = []
    """Pods, as namespace/name. If a controller has replaced one, its replacement is deleted."""
    resize: dict[str, NonNegativeInt] = {}
    """Groups' desired sizes, set by hand."""
    new_version: NewVersion | None = None
    use_version: dict[str, PositiveInt] = {}
    """By group, the version of its launch template that it launches from now on."""
    reclaim: list[str] = []
    """Instances that EC2 takes."""
    fail: dict[str, str] = {}
    """By group, the message with which its launches fail from now on; empty for none."""
    fail_in: dict[str, dict[str, str]] = {}
    """By group and zone, the same for its launches in that zone."""
    disconnect: Disconnect | None = None
    """Where the next change of a desired size loses its connection."""
    deliver: dict[str, int] = {}
    """By group, how many launches succeed even so."""
    advertise: dict[str, dict[str, int]] = {}
    """By instance, the devices that it shows from now on."""
    conditions: dict[str, list[NodeCondition]] = {}
    """By instance, the conditions that its Node reports from now on."""
    nodes: dict[str, int] | None = None
    """By group, the nodes that must be in service at this moment."""
    expect: Checks | None = None


class Expected(Checks):
    max_cost: Dollars | None = None
    max_wait: Duration | None = None


class Scenario(Strict):
    version: Literal[1, "1"] = 1
    about: str = ""
    start: AwareDatetime = datetime(2026, 12, 1, 12, tzinfo=UTC)
    duration: Duration
    world: list[str]
    settings: Settings = Settings()
    machines: dict[str, Machine] = {}
    steps: list[ScenarioStep] = []
    expect: Expected = Expected()
    _shares_settings: bool = False
    """Whether the settings come from a file, which may also cover groups that this world lacks."""

    def under(self, settings: Settings) -> "Scenario":
        """Return the same scenario with the settings of another file."""
        other = self.model_copy(update={"settings": settings})
        other._shares_settings = True
        return other


def read_scenario(folder: Path) -> Scenario:
    """Read the folder's scenario.yaml, and the settings file that it names."""
    path = folder / FILE
    if not path.exists():
        raise InputError(
            f"{folder}: replay takes a folder with a {FILE}, or with recordings still packed as *{SUFFIX}; "
            "plan takes a single recording"
        )
    try:
        given = handwritten_document(decode(read_bytes(path, MAX_BYTES), MAX_BYTES))
        if (named := given.get("settings")) and isinstance(named, str):
            given["settings"] = {}
        scenario = Scenario.model_validate(given, context=FROM_FILE)
        if named and isinstance(named, str):
            scenario.settings = read_settings_file(folder / named)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ValidationError as error:
        raise InputError(f"{path}: {first_error(error)}") from None
    scenario._shares_settings = isinstance(named, str)
    if scenario.duration > MAX_DURATION:
        raise InputError(f"{path}: duration is past the limit of {MAX_DURATION.days * 24}h")
    for index, step in enumerate(scenario.steps):
        if step.at > scenario.duration:
            raise InputError(
                f"{path}: steps.{index} is at {duration(step.at)}, after the duration of "
                f"{duration(scenario.duration)}, so it would never run"
            )
    return scenario


def read_settings_file(path: Path) -> Settings:
    try:
        return parse_settings(read_bytes(path, MAX_SETTINGS_BYTES))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_world(paths: Sequence[Path]) -> ClusterDump:
    for path in paths:
        _require_usable(path, ClusterDump([path]))
    return ClusterDump(paths)


def read_objects(path: Path) -> ClusterDump:
    """Read the file of an `apply` step."""
    saved = ClusterDump([path])
    _require_usable(path, saved)
    if keys := [key for key in AWS_LISTS if saved.aws(key)]:
        raise InputError(f"{path}: apply takes Kubernetes objects, and this has {keys[0]}; list it under world")
    if not any(map(saved.objects, COLLECTIONS)):
        raise InputError(f"{path}: it makes no pod and has no object that gpuscaler reads, so it would change nothing")
    return saved


def read_event(path: Path) -> str:
    try:
        body = decode(read_bytes(path, MAX_BYTES), MAX_BYTES)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if f'"{MARK}"' in body:
        raise InputError(f"{path}: {_RECORDING}")
    return body


def _require_usable(path: Path, saved: ClusterDump) -> None:
    """Refuse a recording, and the manifest of a workload whose controller is not modelled."""
    if saved.recording:
        raise InputError(f"{path}: {_RECORDING}")
    for kind, item in saved.other_objects():
        if not item["metadata"].get("uid") and '"containers":' in json.dumps(item.get("spec")):
            raise InputError(
                f"{path}: nothing would create the pods of {kind} {item['metadata'].get('name')}; "
                "write them as Pods, or as a Deployment, ReplicaSet, StatefulSet or Job"
            )


def require_world(scenario: Scenario, saved: ClusterDump, path: Path) -> None:
    """Refuse a world that the models cannot run, or that lacks a group which the scenario names."""
    items = saved.aws("AutoScalingGroups")
    replies = Replies(
        templates=saved.aws("LaunchTemplateVersions"), images=saved.aws("Images"), node_groups=saved.aws("nodegroup")
    )
    groups = [parse_group(item, replies, {}) for item in items]
    for group in groups:
        if not group.types:
            raise InputError(f"{path}: world: group {group.name} cannot be modelled: {group.unknown_because}")
        if group.types[0] not in bundled().types:
            raise InputError(f"{path}: world: group {group.name} launches {group.types[0]}, of unknown hardware")
    clusters = sorted({tags_of(item).get(CLUSTER_TAG, "") for item in items} - {""})
    if (cluster := scenario.settings.cluster) and clusters and cluster not in clusters:
        raise InputError(
            f"{path}: the settings are for the cluster {cluster!r}, and the world's groups are tagged "
            f"{CLUSTER_TAG}={abbreviate(clusters)}; use that cluster's settings, or change the tags"
        )
    _require_groups(scenario, [group.name for group in groups], path)


def _require_groups(scenario: Scenario, groups: list[str], path: Path) -> None:
    """Refuse a scenario that names a group which its world does not have."""
    named: dict[str, Iterable[str] | None] = {
        "settings.groups": None if scenario._shares_settings else scenario.settings.unmatched(groups),
        "machines": scenario.machines,
        "expect.launched": scenario.expect.launched,
        "expect.nodes": scenario.expect.nodes,
    }
    for index, step in enumerate(scenario.steps):
        named |= {f"steps.{index}.{key}": getattr(step, key) for key in ("resize", "fail", "deliver", "nodes")}
        named[f"steps.{index}.failIn"] = step.fail_in
        named[f"steps.{index}.newVersion.groups"] = step.new_version.groups if step.new_version else None
        named[f"steps.{index}.useVersion"] = step.use_version
        named |= {f"steps.{index}.expect.{key}": getattr(step.expect, key, None) for key in ("launched", "nodes")}
    for place, names in named.items():
        for name in names or ():
            if name not in groups:
                raise InputError(
                    f"{path}: {place}: the world has no group {name!r}; it has {abbreviate(groups, 10) or 'none'}"
                )
