"""Reads saved kubectl and AWS CLI output, recognised by its content, with the parsers that live replies use."""

import base64
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from gpuscaler.aws.groups import build_account, opted_in
from gpuscaler.aws.replies import Replies
from gpuscaler.errors import InputError, UnavailableError
from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.kube.kinds import DRA, KINDS, POD, Resource, api_group_of
from gpuscaler.kube.manifests import WORKLOADS, is_applied, pods_of
from gpuscaler.kube.state_format import parse_state
from gpuscaler.kube.state_store import state_name
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Cluster, Snapshot, Unreadable
from gpuscaler.model.state import State
from gpuscaler.model.well_known import NAMESPACE
from gpuscaler.offline.outputs import AWS_LISTS, TOKEN, outputs
from gpuscaler.offline.recording import MARK, Recording, parse_recording
from gpuscaler.offline.spot_prices import spot_price, with_spot_prices
from gpuscaler.parsing.fields import Json, get_map, get_maps, get_str
from gpuscaler.parsing.text import MAX_DEPTH, TOO_DEEP, chunks, decode, one_line

MAX_FILE_BYTES = 1024 * 2**20
MAX_MANIFEST_PODS = 200_000

_KIND_NAMES = (*(kind.name for kind in KINDS), *WORKLOADS)
_SPELLINGS = {name.lower() + ending: name for name in _KIND_NAMES for ending in ("", "s")}
_FILTERED = "save the whole output, without --query, jq or jsonpath"
_NO_DRA = (
    "the files hold no DeviceClass or ResourceSlice; "
    f"add the output of kubectl get {','.join(kind.plural for kind in DRA)} -A -o json"
)
_NEEDED_KEYS = {
    "AutoScalingGroups": ("AutoScalingGroupName", "AvailabilityZones"),
    "Reservations": ("InstanceId", "LaunchTime"),
    "Activities": ("AutoScalingGroupName", "StartTime", "StatusCode"),
    "CapacityReservations": ("CapacityReservationId", "InstanceType", "State"),
    "InstanceRefreshes": ("AutoScalingGroupName", "Status"),
    "Images": ("ImageId", "Architecture"),
    "AvailabilityZones": ("ZoneName", "ZoneId"),
    "SpotPriceHistory": ("ProductDescription",),
    "nodegroup": ("nodegroupName",),
}
"""AWS gives these to every item, so an output in which no item has one was filtered."""
_LAST_KEYS = {
    "AutoScalingGroups": ("MinSize", "Tags"),
    "LaunchTemplateVersions": ("LaunchTemplateData", "VersionNumber"),
}
"""YAML that stops at the end of a line is still valid, so a cut shows only in what its last item lacks."""


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a file or a pipe until just past the limit, which is enough for `decode` to refuse it."""
    try:
        if path.is_file() and path.stat().st_size > limit:
            raise InputError(f"it is larger than the limit of {limit // 1024:,} KiB")
        with path.open("rb") as file:
            return file.read() if path.is_file() else b"".join(chunks(file, limit))
    except OSError as error:
        raise InputError(error.strerror or "it cannot be read") from None


class ClusterDump:
    """The Kubernetes objects, AWS replies and recording that a set of saved files holds."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._objects: dict[tuple[str, str, str, str], Json] = {}
        self._aws: dict[str, dict[str, Json]] = {key: {} for key in AWS_LISTS}
        self._lists_instances = False
        self._unreadable: list[Unreadable] = []
        self._manifest_pods = 0
        self.recording: Recording | None = None
        for path in paths:
            try:
                self.add_text(decode(read_bytes(path, MAX_FILE_BYTES), MAX_FILE_BYTES))
            except InputError as error:
                raise InputError(f"{path}: {one_line(str(error))}") from None
            except RecursionError:
                raise InputError(f"{path}: {TOO_DEEP}") from None
            except MemoryError:
                raise InputError(f"{path}: it is too large for the memory that this process may use") from None

    def add_text(self, content: str) -> None:
        is_empty = True
        for output in outputs(content):
            self.add(output)
            is_empty = False
        if is_empty:
            raise InputError("it is empty")

    def add(self, document: Any, depth: int = 0, following: Any = None) -> None:
        """Add one output. In an array, such as the pages of `--output yaml-stream`, `following` is the next element."""
        if isinstance(document, list) and depth < 2:
            for element, after in zip(document, [*document[1:], None], strict=False):
                self.add(element, depth + 1, after)
        elif not isinstance(document, dict):
            raise InputError(f"it is not the JSON or YAML output of kubectl or the AWS CLI; {_FILTERED}")
        elif MARK in document:
            if self.recording:
                raise InputError("it is a second recording; a plan is of one moment")
            self.recording = parse_recording(document)
        elif "AutoScalingGroupName" not in document and (keys := [key for key in AWS_LISTS if key in document]):
            for key in keys:
                _require_last_page(key, document, following)
                self._add_aws(key, document)
            if rest := {key: document[key] for key in document if key not in (*keys, TOKEN, "ResponseMetadata")}:
                self._add_kubernetes(rest, depth)
        else:
            self._add_kubernetes(document, depth)

    def _add_kubernetes(self, document: Json, depth: int) -> None:
        if "items" in document and get_str(document, "kind", "List").endswith("List"):
            self._add_list(document, depth)
        elif get_str(document, "kind") == "Status":
            raise InputError(f"it is an error from the API server: {get_str(document, 'message')}")
        elif get_str(document, "kind") and "metadata" in document:
            _require_whole(document)
            self._add_object(get_str(document, "kind"), document.get("apiVersion"), document)
        elif "apiVersion" in document and ("kind" not in document or document["kind"] in _KIND_NAMES):
            raise InputError("it is cut short (truncated): an object has no kind or no metadata")
        elif "apiVersion" not in document:
            shown = ", ".join(key for key in list(document)[:4] if key.isidentifier() and len(key) < 32)
            raise InputError(
                f"it is not output of kubectl or the AWS CLI that gpuscaler reads (its keys: {shown}); {_FILTERED}"
            )
        else:
            _require_spelling(get_str(document, "kind"))

    def objects(self, kind: Resource) -> list[Json]:
        api_group, name = kind.api_group, kind.name
        return [item for key, item in self._objects.items() if key[1] == name and key[0] == api_group]

    def other_objects(self) -> list[tuple[str, Json]]:
        """Return the objects that gpuscaler does not read, each with its kind."""
        known = {(kind.api_group, kind.name) for kind in KINDS}
        return [(key[1], item) for key, item in self._objects.items() if key[:2] not in known]

    def aws(self, key: str) -> list[Json]:
        return list(self._aws[key].values())

    def describe(self, replies: Replies) -> None:
        """Add the saved reservations, images and zones, to which groups refer."""
        replies.reservations = self.aws("CapacityReservations")
        replies.images, replies.zones = self.aws("Images"), self.aws("AvailabilityZones")

    def snapshot(self, settings: Settings, now: datetime) -> Snapshot:
        cluster = ClusterBuilder()
        for kind in KINDS:
            cluster.add(kind, self.objects(kind))
        if self.recording:
            # With manifests beside it, a recording answers "what would this have launched?"
            recorded = self.recording.snapshot
            recorded = replace(recorded, state=with_spot_prices(recorded.state, self.aws("SpotPriceHistory"), now))
            return replace(recorded, now=now, cluster=_with_manifests(recorded.cluster, cluster.build()))
        # A manifest may bring its own claim or template, which says nothing of what the cluster has.
        shows_dra = any(is_applied(item) or not kind.namespaced for kind in DRA for item in self.objects(kind))
        if not shows_dra and (cluster.has_dra_driver() or any(pod.names_dra for pod in cluster.parsed(POD))):
            cluster.go_without_dra(_NO_DRA)
        replies = Replies(
            groups=opted_in(self.aws("AutoScalingGroups"), settings.cluster),
            templates=self.aws("LaunchTemplateVersions"),
            instances=self.aws("Reservations"),
            lists_instances=self._lists_instances,
            node_groups=self.aws("nodegroup"),
            activities=self.aws("Activities"),
            refreshes=self.aws("InstanceRefreshes"),
        )
        self.describe(replies)
        stored = self._objects.get(("", "ConfigMap", NAMESPACE, state_name(settings.dry_run)))
        try:
            state = parse_state(stored, now) if stored else State()
        except UnavailableError as error:
            raise InputError(str(error)) from None
        built = cluster.build()
        built = replace(built, unreadable=(*built.unreadable, *self._unreadable))
        return Snapshot(
            now, built, build_account(replies, {}), with_spot_prices(state, self.aws("SpotPriceHistory"), now)
        )

    def _add_list(self, document: Json, depth: int) -> None:
        kind = get_str(document, "kind")
        if not kind:
            raise InputError("it is cut short (truncated): the list ends before its kind")
        if get_str(get_map(document, "metadata"), "continue"):
            raise InputError("it is cut short (truncated): it is one page of a longer list; save it with kubectl get")
        if depth > MAX_DEPTH or not isinstance(document["items"], list | None):
            raise InputError("its items are not a list of objects")
        for number, item in enumerate(document["items"] or (), 1):
            if isinstance(item, dict) and str(item.get("kind")).endswith("List") and "items" in item:
                self._add_list(item, depth + 1)
            elif isinstance(item, dict) and (item.get("kind") or kind != "List"):
                api_version = item.get("apiVersion") or (kind != "List" and document.get("apiVersion"))
                self._add_object(str(item.get("kind") or kind.removesuffix("List")), api_version, item)
            else:
                self._unreadable.append(Unreadable("List", f"item {number}", "it is not an object with a kind"))

    def _add_object(self, kind: str, api_version: object, item: Json) -> None:
        _require_spelling(kind)
        metadata = item.get("metadata")
        if not isinstance(metadata, dict):
            item, metadata = {**item, "metadata": {}}, {}
        name = str(metadata.get("name") or metadata.get("generateName") or f"?{len(self._objects)}")
        is_manifest = not metadata.get("uid") and (kind in WORKLOADS or (kind == "Pod" and not item.get("status")))
        try:
            for pod in pods_of(kind, item) if is_manifest else ():
                self._manifest_pods += 1
                if self._manifest_pods > MAX_MANIFEST_PODS:
                    raise InputError(f"the manifests make more than the limit of {MAX_MANIFEST_PODS:,} pods")
                self._keep(("", "Pod", str(metadata.get("namespace") or "default"), pod["metadata"]["name"]), pod)
        except InputError as error:
            raise InputError(f"{kind} {name}: {error}") from None
        if not is_manifest:
            self._keep((api_group_of(kind, api_version), kind, str(metadata.get("namespace") or "default"), name), item)

    def _keep(self, key: tuple[str, str, str, str], item: Json) -> None:
        other = self._objects.setdefault(key, item)
        if other is not item and other != item:
            self._objects[key] = max(other, item, key=_recency)

    def _add_aws(self, key: str, document: Json) -> None:
        items = [get_map(document, key)] if key == "nodegroup" else get_maps(document, key)
        if items and (lacking := [name for name in _LAST_KEYS.get(key, ()) if name not in items[-1]]):
            raise InputError(
                f"it is cut short (truncated) or filtered: the last of its {key} has no {lacking[0]}; {_FILTERED}"
            )
        if key == "Reservations":
            _require_keys(key, items, ("Instances",))
            self._lists_instances = True
            items = [instance for reservation in items for instance in get_maps(reservation, "Instances")]
        if key == "LaunchTemplateVersions":
            items = list(map(_with_encoded_user_data, items))
        if key == "AutoScalingGroups":
            _require_keys(key, [group for group in items if group.get("DesiredCapacity")], ("Instances",))
        _require_keys(key, items, _NEEDED_KEYS.get(key, ()))
        for item in items:
            if key == "SpotPriceHistory":
                spot_price(item)
            identity = repr([str(item.get(name))[:300] for name in AWS_LISTS[key]])
            other = self._aws[key].setdefault(identity, item)
            if other is not item and other != item:
                self._aws[key][identity] = max(other, item, key=_fullness)


def _with_manifests(recorded: Cluster, new: Cluster) -> Cluster:
    """Add to a recorded cluster the pods that it lacks, and what their claims refer to."""

    def joined(old: tuple[Any, ...], added: tuple[Any, ...], name: str = "key") -> tuple[Any, ...]:
        known = {getattr(each, name) for each in old}
        return old + tuple(each for each in added if getattr(each, name) not in known)

    return replace(
        recorded,
        pods=joined(recorded.pods, new.pods),
        device_classes=joined(recorded.device_classes, new.device_classes, "name"),
        resource_claims=joined(recorded.resource_claims, new.resource_claims),
        claim_templates=joined(new.claim_templates, recorded.claim_templates),
        unreadable=(*recorded.unreadable, *new.unreadable),
    )


def _with_encoded_user_data(version: Json) -> Json:
    """Turn `UserDataText`, in which a person can read and edit a template's user data, into EC2's `UserData`."""
    data = version.get("LaunchTemplateData")
    if not isinstance(data, dict) or "UserDataText" not in data:
        return version
    encoded = base64.b64encode(get_str(data, "UserDataText").encode(errors="replace")).decode()
    return {**version, "LaunchTemplateData": data | {"UserData": encoded}}


def _require_last_page(key: str, page: Json, following: Any) -> None:
    """Refuse a page of an AWS list unless it is the last, or the next page follows it.

    Activities and spot prices are exempt: they come newest first, and only the latest are needed.
    """
    if not page.get(TOKEN) or key in ("Activities", "SpotPriceHistory"):
        return
    if isinstance(following, dict) and key in following:
        # Templates and refreshes are listed for one owner at a time, so another owner's list is not the next page.
        owner = {"LaunchTemplateVersions": "LaunchTemplateId", "InstanceRefreshes": "AutoScalingGroupName"}.get(key)
        ends = [*get_maps(page, key)[-1:], *get_maps(following, key)[:1]]
        if not owner or len({get_str(item, owner) for item in ends}) < 2:
            return
    raise InputError(
        f"it is cut short (truncated): its {key} are one page of a longer list; "
        "leave out --max-items, --max-results and --no-paginate"
    )


def _require_keys(key: str, items: Sequence[Json], names: Iterable[str]) -> None:
    for name in names:
        if items and not any(name in item for item in items):
            raise InputError(f"its {key} have no {name}; {_FILTERED}")


@lru_cache(maxsize=256)
def _require_spelling(kind: str) -> None:
    if (spelling := _SPELLINGS.get(kind.strip().lower(), kind)) != kind:
        raise InputError(f"an object has the kind {kind!r}, which Kubernetes does not know; write {spelling}")


def _require_whole(item: Json) -> None:
    """Refuse a Pod or Node that is cut short. The API server gives both a spec and, last of all, a status."""
    if item["kind"] in ("Pod", "Node") and (not item.get("status") if is_applied(item) else "spec" not in item):
        raise InputError(f"it is cut short (truncated): a {item['kind']} in it has no spec or no status")


def _recency(item: Json) -> tuple[bool, int, bool, str]:
    """Rank copies of an object, the latest highest. Ties are broken, so that the order of the files never matters."""
    version = str(item["metadata"].get("resourceVersion", ""))
    bound = isinstance(spec := item.get("spec"), dict) and bool(spec.get("nodeName"))
    return is_applied(item), int(version) if version.isdecimal() and len(version) < 30 else 0, bound, _text(item)


def _fullness(item: Json) -> tuple[int, int, str]:
    """Rank copies of an AWS item, which are not dated, by capacity. The largest cannot cause a second launch."""
    desired = item.get("DesiredCapacity")
    return desired if isinstance(desired, int) else 0, len(_text(item)), _text(item)


def _text(item: Json) -> str:
    return json.dumps(item, sort_keys=True)
